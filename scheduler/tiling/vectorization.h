// Rewrites indices in terms of a tile's vectors, and proves the vector width and alignment of each access.
#pragma once

#include <optional>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// In a *tiled* index, the coordinate along dimension d is width * slot_variable(d) + element_variable(d). The
// slot variable numbers the vectors of the whole dimension, not just those of one thread.
constexpr int slot_variable(int dim) { return 2 * dim; }
constexpr int element_variable(int dim) { return 2 * dim + 1; }
// With alignment peeling: the length of the prologue, which comes before dimension 0's first vector.
inline constexpr int kPrologueVariable = 2 * kMaxDimensions;
// With alignment peeling: the coordinate of an element of the prologue or the tail.
inline constexpr int kPeeledVariable = kPrologueVariable + 1;

// Main is all of a row or, with alignment peeling, its aligned vectors. Peeled is the prologue and tail.
enum class Part : uint8_t { Main, Peeled };

// How one access is vectorized.
struct AccessForm {
  Index offset;       // tiled; of the vector's first element
  int dim = -1;       // along which the vector lies; -1 for a scalar access
  int alignment = 1;  // in bytes, at most the size of the vector
};

// The offset of a row's start in the largest aligned access that is contiguous along dimension 0. Peeling
// aligns this access.
std::optional<Index> find_row_start(const Domain& domain);

// Whether a kernel may load a tensor's elements beyond those that it needs: nothing may be writing those.
bool may_overread(const Domain& domain, int tensor);

// Depends only on the tile's vector widths and `peels`.
class Vectorizer {
 public:
  Vectorizer(const Domain& domain, const Tile& tile);

  Index tiled(const Index& index, Part part = Part::Main) const;
  // The instruction's own index. An IsNegative needs only the sign, so its index drops the element variable
  // where the sign is the same for a whole vector.
  Index tiled(const Instruction& instruction, Part part = Part::Main) const;
  // The dimensions along which a tiled index varies within a vector.
  DimSet element_dims(const Index& tiled) const;
  int elements(DimSet dims) const;  // the product of their vector widths
  // As element_dims(), for an instruction's value.
  DimSet varying_dims(InstructionId id) const { return varying_[id]; }
  // As element_dims(), for the loaded indices of a gather or a scatter.
  DimSet data_dims(const Instruction& access) const;
  // Returns (factor, residue): the offset is always residue modulo factor. A constant has a factor of 0.
  std::pair<int64_t, int64_t> congruence(const Index& offset) const;
  AccessForm form(const Instruction& access, Part part = Part::Main) const;
  // With peeling: the tiled find_row_start(). The prologue pads it to a multiple of the vector width.
  const Index& row_start() const { return row_start_; }
  // The length of the prologue: a constant, or kPrologueVariable.
  const Index& prologue() const { return prologue_; }

 private:
  void find_varying();

  const Domain& domain_;
  Shape widths_;
  Indices coordinates_;
  Index row_start_;
  Index prologue_;
  std::vector<DimSet> varying_;  // by instruction
};

}  // namespace fusewright
