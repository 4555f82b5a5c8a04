// Indices as a tile's threads see them, and the vector width that is proven for each access.
#pragma once

#include <optional>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// In a tiled index, the coordinate along dimension d is vector * slot_variable(d) + element_variable(d).
constexpr int slot_variable(int dim) { return 2 * dim; }
constexpr int element_variable(int dim) { return 2 * dim + 1; }
// With ragged ends, dimension 0's vectors start after this many elements...
inline constexpr int kPrologueVariable = 2 * kMaxDimensions;
// ...and this is the coordinate of an element before the first vector or after the last.
inline constexpr int kPeeledVariable = kPrologueVariable + 1;

enum class Part : uint8_t { Body, Ends };

struct AccessForm {
  Index offset;       // tiled; of the vector's first element
  int dim = -1;       // along which the vector lies; -1 for single elements
  int alignment = 1;  // in bytes, at most the vector's own
};

// The offset of a row's start in the largest aligned access that is contiguous along dimension 0.
std::optional<Index> find_row_start(const Domain& domain);

// Reads the tile's vector widths and `peels` alone.
class Vectors {
 public:
  Vectors(const Domain& domain, const Tile& tile);

  Index tiled(const Index& index, Part part = Part::Body) const;
  AccessForm form(const Instruction& access, Part part = Part::Body) const;
  // With ragged ends: the head is the least number that makes this, tiled, a multiple of the vector.
  const Index& row_start() const { return row_start_; }
  // A constant, or the head's variable.
  const Index& head() const { return head_; }

 private:
  const Domain& domain_;
  Shape widths_;
  Indices coordinates_;
  Index row_start_;
  Index head_;
};

}  // namespace fusewright
