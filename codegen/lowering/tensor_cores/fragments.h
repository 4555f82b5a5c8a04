// Lowers the fragments of one operand of the tensor cores (scheduler/tensor_cores/fragments.h).
#pragma once

#include <functional>
#include <map>
#include <string>

#include "codegen/lowering/access.h"
#include "scheduler/tensor_cores/fragments.h"

namespace fusewright {

// The variable that must hold, where a fragment is lowered, its number along this dimension.
Expr fragment_coordinate(int dim);
// Declares that variable from the fragment's number in the block, which covers `per_block` elements in
// fragments of `width`. One past the end repeats the last, so that it needs no guard.
Statement declare_fragment_coordinate(const LoweringContext& lowering, int dim, const Expr& in_block,
                                      int width, int64_t per_block);
// Declares it along the terms, for this lane's fragment of a chunk.
Statement declare_lane_term(const LoweringContext& lowering, const Expr& chunk);
// The variable that must hold the statistic (scheduler/domain/products.h) of the fragment's column.
inline Expr statistic_variable(InstructionId statistic) { return var("statistic", statistic); }

// A loop over fragments that starts with the statements `first`. Nothing if the body is empty.
Block for_fragments(const Expr& variable, int count, Block first, Block body);

// Each method gives the statements for one fragment. A thread's loads go to arrays, one for each vector load
// of the fragment, whose names start with `stem`; `entry` is the fragment's place in them.
class FragmentLowering : LoweringContext {
 public:
  FragmentLowering(const LoweringContext& lowering, Fragment fragment)
      : LoweringContext(lowering), fragment_(std::move(fragment)) {}

  // Lets one load serve several of a warp's chunks where it can (see chunks_in_one_load). `chunk` counts
  // those, and each has this many entries.
  void join_chunks(const Expr& chunk, int entries);

  int rounds() const { return fragment_.rounds(); }
  Block declare_arrays(const std::string& stem, int entries) const;
  Block copy_arrays(const std::string& to, const std::string& from, const Expr& entry) const;
  // With `is_streamed`, full vectors bypass the L1 cache.
  Block load(const std::string& stem, const Expr& entry, int round, bool is_streamed);
  // Asks L2 for the vectors whose addresses need no loaded value: the full ones, or all.
  Block prefetch(bool narrow_too = false);
  // The bytes from one fragment's widest vector to the next one's, along this dimension.
  int64_t stride_bytes(int dim) const;
  // Assigns target(product, row, pair) for each result.
  using Target = std::function<Expr(int, int, int)>;
  Block compute(const std::string& stem, const Expr& entry, int pairs_per_row, const Target& target);
  // Assigns target(term) for each of the fragment's `elements`. A reduction that they read is sum(term).
  using ByTerm = std::function<Expr(int)>;
  Block compute_elements(const std::string& stem, const Expr& entry, const ByTerm& sum, const ByTerm& target);
  // Adds the terms of this statistic to `total`.
  Block accumulate(const std::string& stem, const Expr& entry, const Instruction& statistic,
                   const Expr& total);

 private:
  void start(const std::string& stem, const Expr& entry);
  bool is_full(const VectorLoad& vector) const;
  int chunks_of(int vector) const { return chunks_.empty() ? 1 : chunks_[vector]; }
  Expr vector_of(InstructionId id) const;
  Expr index(const Index& index);
  Expr address_of(const VectorLoad& vector);
  Expr value(InstructionId id);
  Expr compute_value(InstructionId id);
  Expr pair(int number);
  Expr compute_pair(const Pair& own);

  Fragment fragment_;
  std::vector<int> chunks_;  // by vector: those that one load serves. The first of them has it in its entry.
  Expr chunk_;
  int chunk_entries_ = 0;
  // Of the fragment that is being lowered.
  std::string stem_;
  Expr entry_;
  Block block_;
  std::map<InstructionId, Expr> values_;
  std::map<int, Expr> pairs_;
};

}  // namespace fusewright
