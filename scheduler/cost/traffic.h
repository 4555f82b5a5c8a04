// A kernel's compulsory memory traffic.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

struct BytesMoved {
  int64_t read = 0;
  int64_t written = 0;

  BytesMoved operator+(const BytesMoved& other) const { return {read + other.read, written + other.written}; }
};

// An element that is read twice counts once.
BytesMoved bytes_moved(const Domain& domain, const Tile& tile);
BytesMoved bytes_moved(const Launch& launch);

}  // namespace fusewright
