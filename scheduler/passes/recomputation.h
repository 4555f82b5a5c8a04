// Computes a few elements of a value again, so that the value need not be stored for a gather.
#pragma once

#include "ir/builder.h"

namespace fusewright {

// The same as a Gather of `value` with one index tensor, `places`. It is moved ahead of the elementwise
// operations and views that lead to the value. With `may_sum_again` it also passes a sum with a pairwise
// result (domain/axes.h), whose terms may then be added in another order.
NodeId recomputed_at(Builder& b, NodeId value, NodeId places, const Gather& how, bool may_sum_again);

// The same as a View of a matrix that cuts each row into chunks, moved ahead likewise, also of such sums.
// `sizes` are the rows, the chunks and a chunk's length. Chunks start `stride` apart, and may overlap.
NodeId recomputed_in_chunks(Builder& b, NodeId matrix, const Shape& sizes, int64_t stride);

// The bytes of the tensors from which elementwise operations, views and such sums lead to the value.
int64_t source_bytes(const Builder& b, NodeId value);

// Whether elementwise operations and views lead from such a sum to the value.
bool has_pairwise_sum(const Builder& b, NodeId value);

}  // namespace fusewright
