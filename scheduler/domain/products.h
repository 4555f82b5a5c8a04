// The domain of a kernel that runs on tensor cores. It has sums of products of two 16-bit operands: the
// *matrix*, which is read once, and the *thin* operand, which has few columns. Either may be computed by any
// elementwise expression. The thin one may also use *statistics*: reductions over the terms that do not vary
// along the rows, as in a norm. Each block computes those for itself. All that follows the sums is
// elementwise, or an exchange between nearby results, as in a rotary embedding.
#pragma once

#include <optional>

#include "scheduler/domain/dimensions.h"

namespace fusewright {

// Such a domain has these four dimensions, of which any but the terms may have extent 1.
inline constexpr int kRowDim = 0;     // only the matrix varies along it
inline constexpr int kTermDim = 1;    // is summed
inline constexpr int kColumnDim = 2;  // only the thin operand varies along it: a decoder's tokens
inline constexpr int kBatchDim = 3;

// The narrow float that the value was widened from, or else its own type.
DType origin_type(const Graph& graph, NodeId id);
// Whether one element of it can be computed alone.
bool is_local(const Instruction& value);
// Flattens these loop axes into the next dimension, in the order of their strides in `logical`.
void append_dimension(Dimensions& dimensions, std::vector<int> axes, const Shape& extents,
                      const Index& logical);

// bfloat16 or float16, if the node is a float32 sum of products of two values that are exact in that type.
std::optional<DType> factor_type(const Graph& graph, const Node& node);

inline bool is_statistic(const Instruction& value) {
  return value.kind == InstructionKind::Reduce && !value.operands.empty() &&
         !contains(value.loop_dims, kRowDim);
}
// In topological order.
std::vector<InstructionId> statistics_of(const Domain& domain);

// Takes a domain whose indices are still over the loop axes, and fills in its `products`. Throws Refused.
Dimensions arrange_for_tensor_cores(Domain& domain, const LoopAxes& axes);

}  // namespace fusewright
