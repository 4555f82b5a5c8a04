// The parts of the extension module `_core`.
#pragma once

#include <pybind11/pybind11.h>

namespace fusewright::python {

// Sets the Python exception that stands for the C++ exception being handled.
void raise_current_exception();

}  // namespace fusewright::python
