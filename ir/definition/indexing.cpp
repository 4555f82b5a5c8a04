// The primitives that choose each element from one of several sources, or by data.
#include <algorithm>

#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

NodeId bind_cat(Binder& binder, const Values& pieces, int axis) {
  const Shape first = binder.shape(pieces[0]);
  std::vector<NodeId> nodes;
  int64_t total = 0;
  for (const Value& piece : pieces) {
    Shape sizes = binder.shape(piece);
    total = checked_sum(total, std::exchange(sizes[axis], first[axis]));
    if (sizes != first) {
      fail(ErrorKind::Value, "tensor ", nodes.size(), " must have shape ", shape_text(first),
           " except on axis ", axis, ", but has ", shape_text(binder.shape(piece)));
    }
    nodes.push_back(binder.node(piece));
  }
  return binder.builder.concat(nodes, axis);
}

NodeId pad_axis(Builder& builder, NodeId node, int axis, int64_t before, int64_t after, NodeId fill) {
  Shape sizes = builder.shape(node);
  const int64_t kept = checked_sum(sizes[axis] + std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  if (kept < 0 || checked_sum(checked_sum(sizes[axis], before), after) < 0) {
    fail(ErrorKind::Value, "widths must crop at most the ", sizes[axis], " elements of axis ", axis,
         ", but are ", before, " and ", after);
  }
  const auto border = [&](int64_t width) {
    sizes[axis] = std::max<int64_t>(width, 0);
    return builder.broadcast(fill, sizes);
  };
  const int64_t start = before < 0 ? -before : 0;
  return builder.concat({border(before), builder.slice(node, axis, start, kept), border(after)}, axis);
}

// `region`, with every step-th element along the axis taken from `update`.
NodeId interleave(Binder& binder, NodeId region, NodeId update, int axis, int64_t step) {
  Builder& builder = binder.builder;
  const Shape sizes = builder.shape(region);
  Indices source = axis_variables(sizes);
  const NodeId phase = builder.view(builder.iota(step), sizes, {source[axis] % step});
  source[axis] = source[axis] / step;
  const NodeId is_updated = builder.map(Op::Eq, {phase, builder.constant_like(phase, 0)});
  return binder.map(Op::Where, {is_updated, builder.view(update, sizes, source), region});
}

NodeId bind_slice_scatter(Binder& binder, NodeId base, NodeId update, int axis, SliceRange range) {
  Builder& builder = binder.builder;
  Shape sizes = builder.shape(base);
  const int64_t size = std::exchange(sizes[axis], range.count);
  update = binder.broadcast(update, sizes, "the update");
  if (element_count(sizes) == 0) return base;
  if (range.step < 0) {
    update = builder.slice(update, axis, range.count - 1, range.count, -1);
    range = {range.start + (range.count - 1) * range.step, range.count, -range.step};
  }
  const int64_t reach = (range.count - 1) * range.step + 1;
  if (range.step > 1) {
    update = interleave(binder, builder.slice(base, axis, range.start, reach), update, axis, range.step);
  }
  const int64_t end = range.start + reach;
  return builder.concat(
      {builder.slice(base, axis, 0, range.start), update, builder.slice(base, axis, end, size - end)}, axis);
}

// The attributes and operands that Gather and Scatter share.
struct Addressing {
  Indices indices;
  Shape limits;
  std::vector<NodeId> tensors;
};

NodeId wrap_negative(Binder& binder, NodeId index, int64_t size) {
  const NodeId zero = binder.builder.constant({}, DType::Int64);
  const NodeId extent = binder.builder.constant(Scalar::integer(size), DType::Int64, {}, true);
  return binder.map(Op::Where,
                    {binder.map(Op::Lt, {index, zero}), binder.map(Op::Add, {index, extent}), index});
}

Addressing bind_subscripts(Binder& binder, const std::vector<Subscript>& subscripts, const Shape& indexed,
                           const Shape& moved, bool wrap) {
  Addressing result;
  for (int axis = 0; axis < length(indexed); ++axis) {
    if (const int* along = std::get_if<int>(&subscripts[axis])) {
      if (moved[*along] > indexed[axis] && element_count(moved) > 0) {
        fail(ErrorKind::Index, "axis ", *along, " of shape ", shape_text(moved),
             " must not be longer than axis ", axis, " of the indexed shape ", shape_text(indexed));
      }
      result.indices.push_back(Index::variable(*along, moved[*along]));
      continue;
    }
    NodeId index = binder.node(std::get<Value>(subscripts[axis]), DType::Int64);
    if (wrap) index = wrap_negative(binder, index, indexed[axis]);
    result.indices.push_back(Index::variable(length(moved) + length(result.tensors), indexed[axis]));
    result.limits.push_back(indexed[axis]);
    result.tensors.push_back(binder.broadcast(index, moved, "an index"));
  }
  return result;
}

// A GPU accumulates atomically only in whole words, and the word around a smaller element may reach outside
// its tensor. Sums and products of integers wrap to the same bits in any wider type.
DType accumulation_type(DType type) {
  return size_of(type) >= size_of(DType::Int32) ? type : is_floating(type) ? DType::Float32 : DType::Int32;
}

}  // namespace

Value Fusion::cat(const Values& pieces, int axis) {
  const Scope scope(*this, "cat");
  if (pieces.empty()) reject(ErrorKind::Value, "expected at least one tensor, but got none");
  for (size_t k = 0; k < pieces.size(); ++k) {
    const std::string argument = text("tensor ", k);
    check_tensor(pieces[k], argument);
    check_same_type(pieces[k], pieces[0], argument);
    if (pieces[k].rank == pieces[0].rank) continue;
    reject(ErrorKind::Value, argument, " must have rank ", pieces[0].rank, ", but has rank ", pieces[k].rank);
  }
  axis = checked_axis(axis, pieces[0].rank);
  return record(Value::tensor(pieces[0].dtype, pieces[0].rank),
                [=](Binder& binder) { return bind_cat(binder, pieces, axis); });
}

Value Fusion::pad(const Value& tensor, const Values& widths, const Value& fill) {
  const Scope scope(*this, "pad");
  check_tensor(tensor, "arg");
  check_numeric(fill, "value");
  if (fill.rank != 0) reject(ErrorKind::Value, "value must have rank 0, but has rank ", fill.rank);
  need_integers(widths, "a width");
  if (widths.size() % 2 != 0 || length(widths) > 2 * tensor.rank) {
    reject(ErrorKind::Value, "expected a pair of widths for each of at most ", tensor.rank, " axes, but got ",
           widths.size(), " widths");
  }
  return record(Value::tensor(tensor.dtype, tensor.rank), [=](Binder& binder) {
    const Shape amounts = binder.integers(widths);
    const NodeId border = binder.node(fill, tensor.dtype);
    NodeId node = binder.node(tensor);
    for (int k = 0; k < length(amounts); k += 2) {
      node = pad_axis(binder.builder, node, tensor.rank - 1 - k / 2, amounts[k], amounts[k + 1], border);
    }
    return node;
  });
}

Value Fusion::slice_scatter(const Value& base, const Value& update, int axis,
                            const std::optional<Value>& start, const std::optional<Value>& stop,
                            const Value& step) {
  const Scope scope(*this, "slice_scatter");
  check_tensor(base, "the base");
  check_numeric(update, "the update");
  if (!update.is_literal()) check_same_type(update, base, "the update");
  axis = checked_axis(axis, base.rank);
  need_bounds(start, stop, step);
  return record(Value::tensor(base.dtype, base.rank), [=](Binder& binder) {
    const SliceRange range = binder.slice_range(binder.shape(base)[axis], start, stop, step);
    return bind_slice_scatter(binder, binder.node(base), binder.node(update, base.dtype), axis, range);
  });
}

void Fusion::check_subscripts(const std::vector<Subscript>& subscripts, int indexed_rank,
                              int moved_rank) const {
  if (length(subscripts) != indexed_rank) {
    reject(ErrorKind::Value, "expected ", indexed_rank, " subscripts, but got ", subscripts.size());
  }
  for (const Subscript& subscript : subscripts) {
    if (const int* axis = std::get_if<int>(&subscript)) {
      if (*axis >= 0 && *axis < moved_rank) continue;
      reject(ErrorKind::Index, "a subscript must be an axis from 0 up, below ", moved_rank, ", but is ",
             *axis);
    }
    const auto& index = std::get<Value>(subscript);
    check_numeric(index, "an index");
    if (is_integer(index.dtype)) continue;
    reject(ErrorKind::Type, "an index must be an integer, but has dtype ", name_of(index.dtype));
  }
}

// It becomes a string literal of a kernel, so only printable characters that need no escape stay.
std::string Fusion::failure_text(std::string_view problem) const {
  std::string message = text(operations_.back(), ": ", problem);
  std::ranges::replace_if(message, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; }, '_');
  return message;
}

Value Fusion::check(const Value& tensor, const Value& holds, std::string_view message) {
  const Scope scope(*this, "check");
  check_numeric(tensor, "arg");
  check_numeric(holds, "the condition");
  if (holds.dtype != DType::Bool)
    reject(ErrorKind::Type, "the condition must have dtype bool, but has ", name_of(holds.dtype));
  const std::string failure = failure_text(message);
  return record(Value::tensor(tensor.dtype, std::max(tensor.rank, holds.rank)), [=](Binder& binder) {
    const NodeId value = binder.node(tensor);
    const NodeId condition = binder.node(holds);
    const Shape sizes = binder.builder.shape(binder.map(Op::Where, {condition, value, value}));
    return binder.builder.checked(binder.builder.broadcast(value, sizes),
                                  binder.builder.broadcast(condition, sizes), failure);
  });
}

Value Fusion::gather(const Value& source, const Values& sizes, const std::vector<Subscript>& subscripts,
                     bool wrap) {
  const Scope scope(*this, "gather");
  check_tensor(source, "the source");
  need_integers(sizes, "a size");
  check_subscripts(subscripts, source.rank, length(sizes));
  const std::string failure = failure_text(kIndexOutOfRange);
  return record(Value::tensor(source.dtype, length(sizes)), [=](Binder& binder) {
    const Shape moved = binder.sizes(sizes);
    const Addressing how = bind_subscripts(binder, subscripts, binder.shape(source), moved, wrap);
    if (how.tensors.empty()) return binder.builder.view(binder.node(source), moved, how.indices);
    return binder.builder.gather(binder.node(source), how.tensors, {how.indices, how.limits, failure});
  });
}

Value Fusion::scatter(const Value& base, const Value& updates, const std::vector<Subscript>& subscripts,
                      Op combine, bool wrap) {
  const Scope scope(*this, "scatter");
  check_tensor(base, "the base");
  check_tensor(updates, "the updates");
  check_same_type(updates, base, "the updates");
  check_subscripts(subscripts, base.rank, updates.rank);
  if (combine != Op::Copy && combine != Op::Add && combine != Op::Mul && combine != Op::Min &&
      combine != Op::Max) {
    reject(ErrorKind::Value, "combine must be copy, add, mul, min or max, but is ", info(combine).name);
  }
  scatters_ = true;
  const DType type = combine == Op::Copy ? base.dtype : accumulation_type(base.dtype);
  // A sum of bools is their "or", which a count that wraps is not.
  if (base.dtype == DType::Bool && combine == Op::Add) combine = Op::Max;
  const std::string failure = failure_text(kIndexOutOfRange);
  return record(Value::tensor(base.dtype, base.rank), [=](Binder& binder) {
    const Addressing how =
        bind_subscripts(binder, subscripts, binder.shape(base), binder.shape(updates), wrap);
    const NodeId target = binder.node(base, type);
    const NodeId result = binder.builder.scatter(target, binder.node(updates, type), how.tensors,
                                                 {how.indices, how.limits, combine, failure});
    return binder.builder.cast(result, base.dtype);
  });
}

}  // namespace fusewright
