#pragma once

#include "python/extension/arrays.h"
#include "runtime/errors.h"
#include "runtime/executor.h"

namespace fusewright::python {

// Executor::prepare, without the GIL and in view of fusewright/_progress.py. The caller holds the GIL.
std::shared_ptr<const Program> prepare_watched(Executor& executor, const Signature& signature, void* stream,
                                               const Library& library);

// Raises what the library would for a tensor that does not fit.
[[noreturn]] void raise_as_own(const OutOfDeviceMemory& error, const Library& library);

}  // namespace fusewright::python
