#pragma once

#include <pybind11/pybind11.h>

namespace fusewright::python {

// Adds DType, Value and Fusion, which is held by std::shared_ptr.
void bind_definition(pybind11::module_& module);

}  // namespace fusewright::python
