// Batch invariance: the order in which floats are summed follows from the number of terms, and from whether
// they lie along the last axis.
#pragma once

#include <optional>

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// The only way to spread dimension 0.
struct FixedSplit {
  Split split;
  bool streams = false;
  bool is_possible = true;  // not if the domain shares out a sum that one block must finish, or the reverse
};

// Nothing if the domain leaves the order free.
std::optional<FixedSplit> fixed_split(const Domain& domain, const Device& device);

}  // namespace fusewright
