// The ways to lay a domain on vectors. The search for a tile starts from each.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/cost/pass_summary.h"
#include "scheduler/tiling/batch_invariance.h"

namespace fusewright {

struct VectorChoice {
  Tile tile;  // has its vector widths, `peels` and `relays`
  std::vector<AccessShape> shapes;
};

struct VectorRules {
  bool prefers_vectors = true;  // dimension 0 goes without only if it must
  std::optional<FixedSplit> fixed;
  bool may_stage = true;
};

std::vector<VectorChoice> vector_choices(const Domain& domain, const VectorRules& rules);

// For each dimension, a vector's width and whether the ends are ragged.
using WidthOptions = std::vector<std::pair<int, bool>>;
WidthOptions width_options(const Domain& domain, int dim, bool prefers_vectors);

}  // namespace fusewright
