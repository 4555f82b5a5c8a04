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
void bind_dlpack(pybind11::module_& module);
void bind_toolchain(pybind11::module_& module);
void bind_executor(pybind11::module_& module);
void bind_prepared_call(pybind11::module_& module);
void bind_cuda_graph_key(pybind11::module_& module);
void bind_overlap(pybind11::module_& module);

}  // namespace fusewright::python
