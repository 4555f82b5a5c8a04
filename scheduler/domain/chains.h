// The domain of a chain in one-pass form (ir/passes/chains.h). It has the dimensions of products.h, those of
// its outer product: in attention, the rows are a value's elements, the terms are the keys, and the columns
// are the queries that share them.
//
// Its own instructions are only those that follow the serial loop, and its reductions have no operands. What
// the loop computes is in its Chain, whose two domains number instructions and tensors as it does.
#pragma once

#include <vector>

#include "scheduler/domain/products.h"

namespace fusewright {

struct Chain {
  // One product. Its rows are the outer product's terms, and its terms are a dimension of its own.
  Domain inner;
  // One product, whose `thin` operand is the scores. In them, the inner product is a Reduce with no operands,
  // whose index is the term.
  Domain outer;
  // All reductions along the terms take the max of the same scores as their first result.
  std::vector<InstructionId> maxima;
  std::vector<InstructionId> totals;  // their second results, other than the outer product
};

// Takes a domain whose indices are still over the loop axes, and moves its loop to its `chain`. Throws
// Refused.
Dimensions arrange_chain(Domain& domain, const LoopAxes& axes);

// The domain, and those of its chain: together they have all of a kernel's instructions.
std::vector<const Domain*> with_chained_domains(const Domain& domain);

}  // namespace fusewright
