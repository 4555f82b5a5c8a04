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

// Each method gives the statements for one fragment. A thread's loads go to arrays, one for each vector load
// of the fragment, whose names start with `stem`; `entry` is the fragment's place in them.
class FragmentLowering : LoweringContext {
 public:
  FragmentLowering(const LoweringContext& lowering, Fragment fragment)
      : LoweringContext(lowering), fragment_(std::move(fragment)) {}

  int rounds() const { return fragment_.rounds(); }
  Block declare_arrays(const std::string& stem, int entries) const;
  Block copy_arrays(const std::string& to, const std::string& from, const Expr& entry) const;
  // With `is_streamed`, full vectors bypass the L1 cache.
  Block load(const std::string& stem, const Expr& entry, int round, bool is_streamed);
  // Asks L2 for the full vectors whose addresses need no loaded value.
  Block prefetch();
  // Assigns target(product, row, pair) for each result.
  using Target = std::function<Expr(int, int, int)>;
  Block compute(const std::string& stem, const Expr& entry, int pairs_per_row, const Target& target);
  // Assigns target(term) for each of the fragment's `elements`. A reduction that they read is sum(term).
  using ByTerm = std::function<Expr(int)>;
  Block compute_elements(const std::string& stem, const Expr& entry, const ByTerm& sum, const ByTerm& target);

 private:
  void start(const std::string& stem, const Expr& entry);
  bool is_full(const VectorLoad& vector) const;
  Expr vector_of(InstructionId id) const;
  Expr index(const Index& index);
  Expr address_of(const VectorLoad& vector);
  Expr value(InstructionId id);
  Expr compute_value(InstructionId id);
  Expr pair(int number);
  Expr compute_pair(const Pair& own);

  Fragment fragment_;
  // Of the fragment that is being lowered.
  std::string stem_;
  Expr entry_;
  Block block_;
  std::map<InstructionId, Expr> values_;
  std::map<int, Expr> pairs_;
};

}  // namespace fusewright
