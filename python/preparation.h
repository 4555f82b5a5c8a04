#pragma once

#include "runtime/executor.h"

namespace fusewright::python {

// Executor::prepare, without the GIL and in view of fusewright/_activity.py. The caller holds the GIL.
std::shared_ptr<const Program> prepare_watched(Executor& executor, const Signature& signature, void* stream);

}  // namespace fusewright::python
