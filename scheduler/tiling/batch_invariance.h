// Batch invariance: a row's result must not depend on the other rows. The split of the summed dimension fixes
// the order of the additions, so it is derived only from the number of terms and from whether they lie along
// the last axis.
#pragma once

#include <optional>

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// The only split that dimension 0 may have.
struct FixedSplit {
  Split split;
  bool streams = false;     // the serial loop is on dimension 0
  bool is_possible = true;  // the sums agree on the split, and are partial exactly if `split.grid` > 1
};

// Nothing if the domain leaves the order free.
std::optional<FixedSplit> fixed_split(const Domain& domain, const Device& device);

}  // namespace fusewright
