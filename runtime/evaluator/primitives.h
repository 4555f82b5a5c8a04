// The graph's primitives, as functions of host tensors.
#pragma once

#include <span>
#include <utility>

#include "ir/graph.h"
#include "runtime/evaluator/host_tensor.h"

namespace fusewright::evaluator {

using Operands = std::span<const HostTensor* const>;

// `type` is that of the last operand.
HostTensor map(Op op, DType type, Operands operands, Precision precision);
HostTensor philox(Element seed, Element stream, int64_t count);

// The index's value at every element of `sizes`. Variable rank + j takes its values from `lookups[j]`.
HostTensor tabulate(const Index& index, const Shape& sizes, Operands lookups = {});
HostTensor strided_offsets(const Shape& sizes, const Shape& strides);
HostTensor take(const HostTensor& values, HostTensor offsets);
void check_in_range(Operands lookups, const Shape& limits, std::string_view failure);
HostTensor concatenate(Operands pieces, const Shape& sizes, int axis);
// The first `count` positions along the axis. `type` and `sizes` are the operand's.
HostTensor sorted_positions(const ArgSort& how, DType type, const Shape& sizes, int64_t count,
                            const HostTensor& values);

// These three accumulate in double or int64, and leave the rounding to the caller. `sizes` are the operand's.
std::pair<HostTensor, HostTensor> reduce(const Reduce& how, DType type, const Shape& sizes,
                                         Operands operands);
HostTensor scan(const Scan& how, DType type, const Shape& sizes, const HostTensor& values);
HostTensor scatter(Op combine, DType type, HostTensor base, const HostTensor& offsets,
                   const HostTensor& updates);

// These two likewise.
HostTensor recurrence(const Scan& how, const Shape& sizes, const HostTensor& factors,
                      const HostTensor& terms);
HostTensor reduce_segments(Op combine, DType type, const Shape& sizes, const HostTensor& values,
                           const HostTensor& splits);
// For each of `count` positions, the number of splits that are no greater.
HostTensor search(const HostTensor& splits, int64_t count);

}  // namespace fusewright::evaluator
