// A float scatter-add becomes several integer scatters. The first finds each element's peak: the largest
// magnitude among its updates. Each update is then scaled by that peak and split into fixed-point limbs, and
// one scatter-add sums each limb exactly.
#include "ir/passes/deterministic_scatter.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/rewrite.h"

namespace fusewright {
namespace {

// Each limb is summed in an int64. With more than 2^22 updates of one element the limbs get narrower, to
// avoid overflow. Below that, the result's bits do not depend on the number of updates.
constexpr int kLimbBits = 40;
constexpr int kSumBits = 62;
// Updates keep this many bits below the peak's last significant bit.
constexpr int kGuardBits = 16;
constexpr int64_t kHighCount = int64_t{1} << 32;

// An upper bound on the number of updates to one element.
int64_t most_collisions(const Scatter& how, const Shape& moved) {
  int64_t count = 1;
  for (int axis = 0; axis < length(moved); ++axis) {
    if (std::ranges::count(how.target, Index::variable(axis, moved[axis])) == 0) count *= moved[axis];
  }
  return count;
}

// Whether all elements are known to be equal.
bool is_uniform(const Graph& graph, NodeId id) {
  while (graph[id].is<Cast>() || graph[id].is<View>()) id = graph[id].operands[0];
  return graph[id].is<Constant>() || graph[id].elements() == 1;
}

class ScatterRewriter {
 public:
  ScatterRewriter(Builder& builder, Node scatter)
      : b_(builder),
        scatter_(std::move(scatter)),
        how_(scatter_.as<Scatter>()),
        updates_(scatter_.operands[1]),
        indices_(scatter_.operands.begin() + 2, scatter_.operands.end()),
        moved_(builder.shape(updates_)) {}

  NodeId run() {
    const bool collides = most_collisions(how_, moved_) > 1;
    if (collides && how_.combine == Op::Add && is_floating(scatter_.dtype)) {
      Node result = b_[scatter_.operands[0]];
      result.operands[0] = b_.map(Op::Add, {result.operands[0], sums()});
      return b_.add(std::move(result));
    }
    if (collides && how_.combine == Op::Copy && !is_uniform(b_.graph(), updates_))
      scatter_.operands[1] = last_updates();
    return b_.add(scatter_);
  }

 private:
  NodeId with_integer(Op op, NodeId value, int64_t number) {
    return b_.map(op, {value, b_.constant(Scalar::integer(number), b_.dtype(value), b_.shape(value))});
  }

  NodeId scaled(NodeId value, int exponent) {
    return b_.map(Op::Mul, {value, b_.constant_like(value, std::ldexp(1.0, exponent))});
  }

  NodeId where(NodeId condition, NodeId yes, NodeId no) { return b_.map(Op::Where, {condition, yes, no}); }

  // Scatters integers into a tensor of zeros, with the original scatter's indices.
  NodeId combined(Op combine, NodeId values) {
    const NodeId zeros = b_.constant({}, b_.dtype(values), scatter_.shape);
    return b_.scatter(zeros, values, indices_, {how_.target, how_.limits, combine, how_.failure});
  }

  // For each update, the table's element at that update's target.
  NodeId at_targets(NodeId table) {
    return indices_.empty() ? b_.view(table, moved_, how_.target)
                            : b_.gather(table, indices_, {how_.target, how_.limits, how_.failure});
  }

  // Replaces each update by the last one with the same target, so that colliding writes store the same value.
  NodeId last_updates() {
    const int64_t count = element_count(moved_);
    const NodeId positions =
        b_.cast(b_.reshape(b_.iota(count), moved_), count <= INT32_MAX ? DType::Int32 : DType::Int64);
    const NodeId last = b_.cast(at_targets(combined(Op::Max, positions)), DType::Int64);
    return b_.gather(updates_, {last}, {unflatten(Index::variable(length(moved_), count), moved_), {count}});
  }

  // Magnitudes are compared as integers, which puts NaN above infinity.
  NodeId magnitude_bits(NodeId value) {
    const DType bits = scatter_.dtype == DType::Float32 ? DType::Int32 : DType::Int64;
    return with_integer(Op::BitAnd, b_.reinterpret(value, bits), highest(bits).as_integer());
  }

  int precision() const { return info(scatter_.dtype).fraction_bits + 1; }
  int64_t least_normal_bits() const { return int64_t{1} << (precision() - 1); }
  int64_t infinity_bits() const {
    return (scatter_.dtype == DType::Float32 ? INT32_MAX : INT64_MAX) - (least_normal_bits() - 1);
  }

  // The power of two at or below the peak.
  NodeId unit_of(NodeId peak) {
    const NodeId exponent = with_integer(Op::BitAnd, peak, infinity_bits());
    return b_.reinterpret(with_integer(Op::Max, exponent, least_normal_bits()), scatter_.dtype);
  }

  // Where the peak is zero, infinite or NaN, the sum follows from the signs of the terms that reach it.
  NodeId is_special(NodeId peak) {
    return b_.map(Op::BitOr, {with_integer(Op::Eq, peak, 0), with_integer(Op::Ge, peak, infinity_bits())});
  }

  // Counts the updates that reach the peak: positive ones in the low half of an int64, negative in the high
  // half.
  NodeId sign_counts(NodeId peak) {
    const auto count = [&](int64_t value) {
      return b_.constant(Scalar::integer(value), DType::Int64, moved_);
    };
    return where(b_.map(Op::Eq, {magnitude_bits(updates_), peak}),
                 where(b_.map(Op::Signbit, {updates_}), count(kHighCount), count(1)), count(0));
  }

  // The sum for such a peak. A sign that was not counted contributes -0, the identity of addition. A NaN may
  // go uncounted, since two kernels that compute it need not give it the same payload.
  NodeId special_sum(NodeId peak, NodeId counts) {
    const NodeId value = b_.reinterpret(peak, scatter_.dtype);
    const auto if_counted = [&](int64_t half, NodeId term) {
      return where(with_integer(Op::Ne, with_integer(Op::BitAnd, counts, half), 0), term,
                   b_.constant_like(term, -0.0));
    };
    const NodeId sum = b_.map(
        Op::Add, {if_counted(kHighCount - 1, value), if_counted(-kHighCount, b_.map(Op::Neg, {value}))});
    return where(with_integer(Op::Gt, peak, infinity_bits()), value, sum);
  }

  // For each element, the sum of its updates.
  NodeId sums() {
    const auto collisions = static_cast<uint64_t>(most_collisions(how_, moved_));
    const int width = std::min(kLimbBits, kSumBits - static_cast<int>(std::bit_width(collisions - 1)));
    const NodeId peak = combined(Op::Max, magnitude_bits(updates_));
    const NodeId own_peak = at_targets(peak);
    NodeId rest = scaled(b_.map(Op::Div, {updates_, unit_of(own_peak)}), width - 1);
    std::vector<NodeId> limb_sums;
    for (int bits = 0; bits < precision() + kGuardBits; bits += width) {
      const NodeId whole = b_.map(Op::Round, {rest});
      NodeId limb = b_.cast(whole, DType::Int64);
      if (bits == 0) limb = where(is_special(own_peak), sign_counts(own_peak), limb);
      limb_sums.push_back(combined(Op::Add, limb));
      rest = scaled(b_.map(Op::Sub, {rest, whole}), width);
    }
    NodeId total = b_.cast(limb_sums.back(), scatter_.dtype);
    for (int k = length(limb_sums) - 2; k >= 0; --k)
      total = b_.map(Op::Add, {b_.cast(limb_sums[k], scatter_.dtype), scaled(total, -width)});
    return where(is_special(peak), special_sum(peak, limb_sums[0]),
                 b_.map(Op::Mul, {scaled(total, 1 - width), unit_of(peak)}));
  }

  Builder& b_;
  Node scatter_;
  Scatter how_;
  NodeId updates_;
  std::vector<NodeId> indices_;
  Shape moved_;
};

}  // namespace

Graph with_repeatable_scatters(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, NodeId, Node node, auto&) {
    return node.is<Scatter>() ? ScatterRewriter(builder, std::move(node)).run()
                              : builder.add(std::move(node));
  });
}

}  // namespace fusewright
