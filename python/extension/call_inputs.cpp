#include "python/extension/call_inputs.h"

#include <cstring>

#include "ir/support/error.h"

namespace py = pybind11;

namespace fusewright::python {
namespace {

using Kind = InputDeclaration::Kind;

bool is_list_or_tuple(PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); }

uint64_t bits_of_number(py::object number, DType type, int position) {
  if (!PyLong_Check(number.ptr()) && !(PyFloat_Check(number.ptr()) && is_floating(type))) {
    number = arrays_function("plain_number")(number, Label{position}.str(), is_floating(type));
  }
  if (is_floating(type)) {
    const double real = PyFloat_AsDouble(number.ptr());
    if (real != -1.0 || PyErr_Occurred() == nullptr) return Scalar::real(real).bits(type);
    PyErr_Clear();
  } else if (type == DType::UInt64) {
    const uint64_t bits = PyLong_AsUnsignedLongLong(number.ptr());
    if (PyErr_Occurred() == nullptr) return bits;
    PyErr_Clear();
  } else {
    int overflow = 0;
    const Scalar whole = Scalar::integer(PyLong_AsLongLongAndOverflow(number.ptr(), &overflow));
    if (overflow == 0 && whole.converted(type) == whole) return whole.bits(type);
  }
  fail(ErrorKind::Value, "input ", position, " must fit ", name_of(type), ", but is ",
       std::string(py::str(number)));
}

Objects gather_inputs(py::handle inputs, std::span<const InputDeclaration> declarations, bool flatten,
                      std::pmr::memory_resource& memory) {
  if (!is_list_or_tuple(inputs.ptr())) {
    fail(ErrorKind::Type, "inputs must be a list or a tuple, but is of type ",
         Py_TYPE(inputs.ptr())->tp_name);
  }
  Objects objects(&memory);
  objects.reserve(declarations.size());
  for (PyObject* item : items_of(inputs.ptr())) {
    const bool is_object =
        objects.size() < declarations.size() && declarations[objects.size()].kind == Kind::Object;
    if (flatten && !is_object && is_list_or_tuple(item)) {
      for (PyObject* inner : items_of(item)) objects.push_back(py::reinterpret_borrow<py::object>(inner));
    } else {
      objects.push_back(py::reinterpret_borrow<py::object>(item));
    }
  }
  check_input_count(declarations.size(), objects.size());
  return objects;
}

}  // namespace

CallInputs::CallInputs(py::handle given, std::span<const InputDeclaration> declarations, bool flatten,
                       Reading reading, std::pmr::memory_resource& memory)
    : objects(gather_inputs(given, declarations, flatten, memory)),
      operands(objects.size(), &memory),
      memory_(memory) {
  const py::object spaces = reading == Reading::LayoutsOnly ? py::dict() : py::object();
  for (int position = 0; position < length(objects); ++position) {
    const InputDeclaration& declared = declarations[position];
    Operand& operand = operands[position];
    operand.handle.id = position;
    operand.dtype = declared.dtype;
    // `fuse` gives a Python float where PyTorch's tracing has a host tensor.
    const bool is_float = declared.kind == Kind::HostTensor && declared.dtype == DType::Float64 &&
                          PyFloat_CheckExact(objects[position].ptr());
    if (declared.kind == Kind::Number || is_float) {
      operand.handle.data = keep(bits_of_number(objects[position], declared.dtype, position));
    } else if (declared.kind != Kind::Object) {
      read_array(position, declared, reading, spaces);
    }
  }
}

void CallInputs::read_array(int position, const InputDeclaration& declared, Reading reading,
                            py::handle spaces) {
  const Label label{position};
  py::object& object = objects[position];
  Library& found = Library::of(object, label);
  if (reading == Reading::HostCopies) object = found.python().attr("host_copy")(object, label.str());
  Array array = reading == Reading::LayoutsOnly
                    ? found.read_layout(object, label, py::reinterpret_borrow<py::dict>(spaces), memory_)
                    : found.read(object, label, memory_);
  if (declared.written && reading == Reading::InPlace && (!array.object.is(object) || !array.writable)) {
    fail(ErrorKind::Value, label.str(), " is overwritten, so it must be writable, but is ",
         array.writable ? "a lazy view or a scalar" : "read-only");
  }
  if (reading != Reading::LayoutsOnly && declared.kind == Kind::Tensor) {
    check_same_device_and_library(position, found, array.device);
  } else if (reading != Reading::LayoutsOnly) {
    if (array.device != kHostDevice) {
      fail(ErrorKind::Value, label.str(), " must be on the cpu, but is on ", device_text(array.device));
    }
    if (library == nullptr) library = &found;
    // A written input may share its memory, and its value is that from before the call.
    uint64_t bits = 0;
    if (array.sizes.empty()) std::memcpy(&bits, array.data, size_of(array.dtype));
    array.data = keep(bits);
  }
  operands[position] = {{static_cast<size_t>(position), array.data}, array.dtype, array.sizes, array.strides};
  object = std::move(array.object);
}

void CallInputs::check_same_device_and_library(int position, Library& found, int found_device) {
  if (first_tensor < 0) {
    first_tensor = position;
    library = &found;
    device = found_device;
  } else if (found_device != device) {
    fail(ErrorKind::Value, "input ", position, " must be on ", device_text(device), ", as input ",
         first_tensor, " is, but is on ", device_text(found_device));
  } else if (&found != library) {
    fail(ErrorKind::Type, "input ", position, " must be a ", library->name(), ", as input ", first_tensor,
         " is, but is a ", found.name());
  }
}

void* CallInputs::keep(uint64_t bits) {
  return std::pmr::polymorphic_allocator<>(&memory_).new_object<uint64_t>(bits);
}

}  // namespace fusewright::python
