// The parts of the extension module `_core`.
#pragma once

#include <pybind11/pybind11.h>

namespace fusewright::python {

void bind_plans(pybind11::module_& module);
void bind_dlpack(pybind11::module_& module);
// NVRTC, the driver, the disk cache and the counts.
void bind_services(pybind11::module_& module);
void bind_executor(pybind11::module_& module);
void bind_prepared_call(pybind11::module_& module);
void bind_replay_key(pybind11::module_& module);

// Sets the Python exception that stands for the C++ exception being handled.
void raise_current_exception();

}  // namespace fusewright::python
