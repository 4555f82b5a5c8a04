// A kernel's compulsory memory traffic, for reports.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

struct BytesMoved {
  int64_t read = 0;
  int64_t written = 0;
};

// An element that is read twice counts once.
BytesMoved bytes_moved(const Launch& launch);

}  // namespace fusewright
