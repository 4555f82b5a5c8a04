// Runs fusions inside XLA's programs, through its foreign function interface.
#pragma once

#include "ir/definition/fusion.h"
#include "runtime/executor.h"

namespace fusewright::python {

// Gives the key by which a custom call names the fusion. Equal fusions get one key, and an entry lasts as
// long as the process, since XLA's programs may. `inputs` gives the values of the numbers that set a shape.
// The call takes every other input as a buffer, and gives the outputs row-major.
int64_t register_with_xla(const Fusion& fusion, const ExecutorOptions& options,
                          std::span<const InputFacts> inputs);

}  // namespace fusewright::python
