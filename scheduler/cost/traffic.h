#pragma once

#include "scheduler/plan.h"

namespace fusewright {

struct BytesMoved {
  int64_t read = 0;
  int64_t written = 0;
};

// The least that a kernel moves: an element that it reads twice counts once.
BytesMoved bytes_moved(const Launch& launch);

}  // namespace fusewright
