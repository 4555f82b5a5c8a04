#include "python/extension/module.h"

#include <cstring>

#include "ir/support/error.h"

namespace py = pybind11;

namespace fusewright::python {
namespace {

PyObject* internal_error = nullptr;

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Value: return PyExc_ValueError;
    case ErrorKind::Type: return PyExc_TypeError;
    case ErrorKind::Index: return PyExc_IndexError;
    case ErrorKind::Data:
    case ErrorKind::Environment: return PyExc_RuntimeError;
    case ErrorKind::Internal: break;
  }
  return internal_error;
}

// Paths and compilers' logs need not be UTF-8.
void raise(PyObject* type, const char* message) {
  const auto decoded = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "replace"));
  if (decoded) PyErr_SetObject(type, decoded.ptr());
}

void bind_errors(py::module_& module) {
  internal_error = PyErr_NewExceptionWithDoc("fusewright.InternalError", "A fault in Fusewright itself.",
                                             PyExc_RuntimeError, nullptr);
  module.attr("InternalError") = py::handle(internal_error);
  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise(exception_type(error.kind()), error.what());
    } catch (const std::logic_error& error) {
      raise(internal_error, error.what());
    }
  });
}

}  // namespace
}  // namespace fusewright::python

PYBIND11_MODULE(_core, module) {
  using namespace fusewright::python;
  bind_errors(module);
  bind_definition(module);
  bind_plans(module);
  bind_cost_model(module);
  bind_xla(module);
  bind_toolchain(module);
  bind_prepared_call(module);
  bind_executor(module);
  bind_cuda_graph_key(module);
  bind_overlap(module);
  bind_call_reader(module);
}
