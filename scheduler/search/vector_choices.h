// The outermost choice of the tile search: vector widths, alignment peeling, patches and staging.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/tiling/access_patterns.h"
#include "scheduler/tiling/batch_invariance.h"

namespace fusewright {

struct VectorChoice {
  Tile tile;  // only the vector widths, `peels`, `staged` and `patched` are set
  std::vector<AccessPattern> patterns;
};

struct VectorRules {
  bool prefers_vectors = true;  // dimension 0 is scalar only if it has no wider option
  std::optional<FixedSplit> fixed;
  bool may_stage = true;
  bool tries_every_width = false;  // of dimension 0; for segmented reductions, which have few legal tiles
  bool may_patch = true;           // patches take more parameters than a horizontal fusion allows for
  bool is_last_resort = false;     // no likely tile fits; a window sum then gets no vectors, to save time
};

std::vector<VectorChoice> vector_choices(const Domain& domain, const VectorRules& rules);

// The options for one dimension: a vector width, and whether it needs peeling.
using WidthOptions = std::vector<std::pair<int, bool>>;
WidthOptions width_options(const Domain& domain, int dim, bool prefers_vectors);

}  // namespace fusewright
