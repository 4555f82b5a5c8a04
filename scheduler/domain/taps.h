// Finds stencils. Loads of one tensor at nearby positions are its *taps*, and the distance between the
// outermost ones is the *halo*: what a tile must load beyond its own elements.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"

namespace fusewright {

// For each tensor with several taps: its halo along each variable of the instructions' indices, which have
// these extents. Empty for any other tensor.
std::vector<Shape> find_halos(const Domain& domain, const Shape& extents);

// Likewise for the loads of window sums (windows.h), by dimension.
Shape halo_of_windows(const Domain& domain);

}  // namespace fusewright
