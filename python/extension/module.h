// The parts of the extension module `_core`.
#pragma once

#include <pybind11/pybind11.h>

#include "python/extension/gil.h"

namespace fusewright::python {

// For a function that runs without the GIL.
using Unlocked = pybind11::call_guard<WithoutGil>;

// DType, Value and Fusion, which is held by std::shared_ptr.
void bind_definition(pybind11::module_& module);
void bind_plans(pybind11::module_& module);
void bind_cost_model(pybind11::module_& module);
void bind_xla(pybind11::module_& module);
void bind_toolchain(pybind11::module_& module);
void bind_executor(pybind11::module_& module);
void bind_prepared_call(pybind11::module_& module);
void bind_cuda_graph_key(pybind11::module_& module);
void bind_overlap(pybind11::module_& module);
void bind_call_reader(pybind11::module_& module);

// The C++ object of an instance of a final class, without pybind11's dispatch. Null before __init__ has run.
template <class T>
T* constructed(PyObject* self) {
  auto* const instance = reinterpret_cast<pybind11::detail::instance*>(self);
  if (!instance->simple_layout) return nullptr;
  const pybind11::detail::value_and_holder held = instance->get_value_and_holder();
  return held.holder_constructed() ? held.value_ptr<T>() : nullptr;
}

}  // namespace fusewright::python
