// Maps a tile onto threads: declares each thread's coordinates in the domain, and builds the loops over its
// own elements, the indices that use them, and the bounds checks.
//
// Along dimension d a thread holds `unroll` vectors. Its *slot* `u<d>` picks one of them, and `v<d>` picks an
// element of that vector. `i<d>` is the coordinate of the first slot, counted in vectors.
// Here a *step* is one iteration of the serial loop. An array has an *entry* for each point of unrolled
// loops.
//
// With alignment peeling, a row's aligned vectors start after a `prologue` of single elements. A thread takes
// at most one element of the prologue or of the tail, whose coordinate is `peeled`.
#pragma once

#include <functional>

#include "codegen/loop_ir.h"
#include "codegen/lowering/parameters.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {

// A set of the loop variables `u<d>` and `v<d>`, one bit for each.
using LoopSet = unsigned;
constexpr LoopSet slot_level(int dim) { return dim_bit(slot_variable(dim)); }
constexpr LoopSet element_level(int dim) { return dim < 0 ? 0 : dim_bit(element_variable(dim)); }
inline constexpr LoopSet kAllSlots = 0x55;
inline constexpr LoopSet kAllElements = 0xaa;

// A nest of unrolled loops over a thread's elements: either those in vectors, or the peeled ones.
struct Nest {
  LoopSet levels = 0;
  Part part = Part::Main;

  Nest only(LoopSet kept) const { return {levels & kept, part}; }
  auto operator<=>(const Nest&) const = default;
};

// Bits of a loop variable that count as inverted.
struct FlippedBits {
  int variable = -1;
  int mask = 0;
};

class Coordinates {
 public:
  Coordinates(const Body& body, Parameters& parameters);

  const Vectorizer& vectors() const { return vectors_; }

  // Declares the coordinates that the serial loop does not change.
  void declare(Block& block, const Expr& block_number);
  // Declares the serial dimension's coordinate at one step of the loop.
  void declare_step(Block& block, const Expr& step);
  // The serial loop, with an empty body.
  Serial serial_loop();

  // The position along `dim` of the block in the grid, and of the thread in its cluster. Empty if always 0.
  Expr block_along(int dim) const;
  Expr thread_along(int dim) const;
  // The coordinate of the block's first element. Only tiles with staging declare it.
  static Expr origin(int dim) { return var("origin", dim); }
  // The current element of a vector along `dim`; 0 if `dim` is -1.
  static Expr vector_element(int dim);
  Expr extent(int dim);

  Nest nest_over(DimSet dims, Part part) const;
  // The loop variables that a tiled index depends on.
  static LoopSet levels_of(const Index& tiled);
  int entries(const Nest& nest) const;
  // The number of the current entry.
  Expr entry(const Nest& nest, FlippedBits flipped = {}) const;
  // Wraps the body in the nest's loops. Those in `descending` run backwards.
  Block loops(const Nest& nest, Block body, LoopSet descending = 0) const;

  // Gives the expression for variable kDataVariable + k of an index.
  using DataVariables = std::function<Expr(int k)>;
  Expr index(const Index& tiled, const DataVariables& data = {});
  // Whether the nest's current slots lie inside the domain. Empty if they always do.
  Expr in_range(const Nest& nest);
  // Whether this is the first thread, and the first block, along these dimensions. Empty if it always is.
  Expr is_first(DimSet threads_along, DimSet blocks_along) const;
  // Where this block's partial result starts in the workspace of a split reduction. Empty for other stores.
  Expr partial_offset(const Instruction& store);

 private:
  bool has_dynamic_extent(int dim) const;
  bool has_blocks(int dim) const;
  int loop_count(int variable, Part part) const;
  int64_t vector_count(int dim) const;
  int slot_stride(int dim) const;
  Expr row_length();
  Expr slot_coordinate(int dim, Part part) const;
  Expr term(const Term& term, bool is_negated, const DataVariables& data);
  void declare_thread(Block& block, int dim);
  void declare_coordinate(Block& block, int dim, const Expr& tile_number);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Vectorizer vectors_;
};

}  // namespace fusewright
