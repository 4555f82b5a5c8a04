// Maps DLPack's element types to ours.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "ir/dtype.h"

namespace fusewright::python {

// Empty for a type that no fusion takes.
std::optional<DType> dtype_from(DLDataType type);

}  // namespace fusewright::python
