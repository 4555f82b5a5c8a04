// Records and binds concatenation, padding, gathers and scatters: each element comes from one of several
// tensors, or from an index that is data.
#include <algorithm>

#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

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

NodeId wrap_negative(Binder& binder, NodeId index, int64_t size) {
  const NodeId zero = binder.builder.constant({}, DType::Int64);
  const NodeId extent = binder.builder.constant(Scalar::integer(size), DType::Int64, {}, true);
  return binder.map(Op::Where,
                    {binder.map(Op::Lt, {index, zero}), binder.map(Op::Add, {index, extent}), index});
}

}  // namespace

Value Fusion::cat(const Values& tensors, int axis) {
  const Scope scope(*this, "cat");
  if (tensors.empty()) reject(ErrorKind::Value, "expected at least one tensor, but got none");
  for (size_t k = 0; k < tensors.size(); ++k) {
    const std::string argument = text("tensor ", k);
    check_tensor(tensors[k], argument);
    check_dtype(tensors[k], tensors[0].dtype, argument);
    if (tensors[k].rank == tensors[0].rank) continue;
    reject(ErrorKind::Value, argument, " must have rank ", tensors[0].rank, ", but has rank ",
           tensors[k].rank);
  }
  axis = checked_axis(axis, tensors[0].rank);
  return record(Value::tensor(tensors[0].dtype, tensors[0].rank), {Opcode::Cat, tensors, {.axes = {axis}}});
}

BoundValue Binder::bind_cat(const Primitive& p) {
  const int axis = p.axis();
  const Shape first = shape(p[0]);
  std::vector<NodeId> nodes;
  int64_t total = 0;
  for (const Value& tensor : p.operands) {
    Shape own = shape(tensor);
    total = checked_sum(total, std::exchange(own[axis], first[axis]));
    if (own != first) {
      fail(ErrorKind::Value, "tensor ", nodes.size(), " must have shape ", shape_text(first),
           " except on axis ", axis, ", but has ", shape_text(shape(tensor)));
    }
    nodes.push_back(node(tensor));
  }
  return builder.concat(nodes, axis);
}

Value Fusion::pad(const Value& tensor, const Values& widths, const Value& fill) {
  const Scope scope(*this, "pad");
  check_tensor(tensor, "arg");
  check_numeric(fill, "value");
  if (!is_complex(tensor.dtype)) check_real(fill, "value");
  if (fill.rank != 0) reject(ErrorKind::Value, "value must have rank 0, but has rank ", fill.rank);
  need_integers(widths, "a width");
  if (widths.size() % 2 != 0 || length(widths) > 2 * tensor.rank) {
    reject(ErrorKind::Value, "expected a pair of widths for each of at most ", tensor.rank, " axes, but got ",
           widths.size(), " widths");
  }
  return record(Value::tensor(tensor.dtype, tensor.rank),
                {Opcode::Pad, concatenated({tensor, fill}, widths)});
}

BoundValue Binder::bind_pad(const Primitive& p) {
  const Shape widths = integers(p.operands_from(2));
  const NodeId fill = node(p[1], p.dtype);
  NodeId result = node(p[0]);
  for (int k = 0; k < length(widths); k += 2) {
    result = pad_axis(builder, result, p.rank - 1 - k / 2, widths[k], widths[k + 1], fill);
  }
  return result;
}

Value Fusion::slice_scatter(const Value& base, const Value& update, int axis,
                            const std::optional<Value>& start, const std::optional<Value>& stop,
                            const Value& step) {
  const Scope scope(*this, "slice_scatter");
  check_tensor(base, "the base");
  check_numeric(update, "the update");
  if (!update.is_literal()) check_dtype(update, base.dtype, "the update");
  axis = checked_axis(axis, base.rank);
  const Values operands = concatenated({base}, need_bounds(start, stop, step), {update});
  return record(Value::tensor(base.dtype, base.rank), {Opcode::SliceScatter, operands, {.axes = {axis}}});
}

BoundValue Binder::bind_slice_scatter(const Primitive& p) {
  const int axis = p.axis();
  const NodeId base = node(p[0]);
  SliceRange range = slice_range(p);
  Shape sliced = shape(p[0]);
  const int64_t size = std::exchange(sliced[axis], range.count);
  NodeId update = broadcast(node(p[4], p.dtype), sliced, "the update");
  if (element_count(sliced) == 0) return base;
  if (range.step < 0) {
    update = builder.slice(update, axis, range.count - 1, range.count, -1);
    range = {range.start + (range.count - 1) * range.step, range.count, -range.step};
  }
  const int64_t span = (range.count - 1) * range.step + 1;
  if (range.step > 1) {
    update = interleave(*this, builder.slice(base, axis, range.start, span), update, axis, range.step);
  }
  const int64_t end = range.start + span;
  return builder.concat(
      {builder.slice(base, axis, 0, range.start), update, builder.slice(base, axis, end, size - end)}, axis);
}

void Fusion::add_subscripts(Primitive& primitive, const std::vector<Subscript>& subscripts, int indexed_rank,
                            int moved_rank) const {
  if (length(subscripts) != indexed_rank) {
    reject(ErrorKind::Value, "expected ", indexed_rank, " subscripts, but got ", subscripts.size());
  }
  for (const Subscript& subscript : subscripts) {
    if (const int* axis = std::get_if<int>(&subscript)) {
      primitive.attributes.axes.push_back(*axis);
      if (*axis >= 0 && *axis < moved_rank) continue;
      reject(ErrorKind::Index, "a subscript must be an axis from 0 up, below ", moved_rank, ", but is ",
             *axis);
    }
    const auto& index = std::get<Value>(subscript);
    check_numeric(index, "an index");
    primitive.attributes.axes.push_back(kIndexTensor);
    primitive.operands.push_back(index);
    if (is_integer(index.dtype)) continue;
    reject(ErrorKind::Type, "an index must be an integer, but has dtype ", name_of(index.dtype));
  }
}

// The attributes and operands that the graph's Gather and Scatter share.
struct Binder::Addressing {
  Indices indices;
  Shape limits;
  std::vector<NodeId> tensors;
};

// `first_index` is the position of the first index tensor among the operands. `moved` is the shape of a
// gather's result, or of a scatter's updates.
Binder::Addressing Binder::addressing(const Primitive& p, int first_index, const Shape& moved) {
  const Shape indexed = shape(p[0]);
  Addressing result;
  for (int axis = 0; axis < length(indexed); ++axis) {
    if (const int along = p.attributes.axes[axis]; along != kIndexTensor) {
      if (moved[along] > indexed[axis] && element_count(moved) > 0) {
        fail(ErrorKind::Index, "axis ", along, " of shape ", shape_text(moved),
             " must not be longer than axis ", axis, " of the indexed shape ", shape_text(indexed));
      }
      result.indices.push_back(Index::variable(along, moved[along]));
      continue;
    }
    const Value& given = p[first_index + length(result.tensors)];
    NodeId index = node(given, DType::Int64);
    // A huge uint64 looks negative here, and must stay out of range.
    if (p.attributes.wrap && given.dtype != DType::UInt64) index = wrap_negative(*this, index, indexed[axis]);
    result.indices.push_back(Index::variable(length(moved) + length(result.tensors), indexed[axis]));
    result.limits.push_back(indexed[axis]);
    result.tensors.push_back(broadcast(index, moved, "an index"));
  }
  return result;
}

// The message becomes a string literal in a kernel, so characters that would need an escape are replaced.
std::string Fusion::failure_text(std::string_view problem) const {
  std::string message = text(labels_.back(), ": ", problem);
  std::ranges::replace_if(message, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; }, '_');
  return message;
}

Value Fusion::check(const Value& tensor, const Value& holds, std::string_view message) {
  const Scope scope(*this, "check");
  check_numeric(tensor, "arg");
  check_numeric(holds, "the condition");
  check_dtype(holds, DType::Bool, "the condition");
  return record(Value::tensor(tensor.dtype, std::max(tensor.rank, holds.rank)),
                {Opcode::Check, {tensor, holds}, {.text = failure_text(message)}});
}

BoundValue Binder::bind_check(const Primitive& p) {
  const NodeId value = node(p[0]);
  const NodeId condition = node(p[1]);
  const Shape common = builder.shape(map(Op::Where, {condition, value, value}));
  return builder.checked(builder.broadcast(value, common), builder.broadcast(condition, common),
                         p.attributes.text);
}

Value Fusion::gather(const Value& source, const Values& sizes, const std::vector<Subscript>& subscripts,
                     bool wrap) {
  const Scope scope(*this, "gather");
  check_tensor(source, "the source");
  need_integers(sizes, "a size");
  Primitive primitive{
      Opcode::Gather, concatenated({source}, sizes), {.text = failure_text(kIndexOutOfRange), .wrap = wrap}};
  add_subscripts(primitive, subscripts, source.rank, length(sizes));
  return record(Value::tensor(source.dtype, length(sizes)), std::move(primitive));
}

BoundValue Binder::bind_gather(const Primitive& p) {
  const Shape moved = sizes(p.operands_from(1).first(p.rank));
  const Addressing how = addressing(p, 1 + p.rank, moved);
  if (how.tensors.empty()) return builder.view(node(p[0]), moved, how.indices);
  return builder.gather(node(p[0]), how.tensors, {how.indices, how.limits, p.attributes.text});
}

Value Fusion::scatter(const Value& base, const Value& updates, const std::vector<Subscript>& subscripts,
                      Op combine, bool wrap) {
  const Scope scope(*this, "scatter");
  check_tensor(base, "the base");
  check_tensor(updates, "the updates");
  check_dtype(updates, base.dtype, "the updates");
  Primitive primitive{Opcode::Scatter,
                      {base, updates},
                      {.op = combine, .text = failure_text(kIndexOutOfRange), .wrap = wrap}};
  add_subscripts(primitive, subscripts, base.rank, updates.rank);
  if (combine != Op::Copy && combine != Op::Add && combine != Op::Mul && combine != Op::Min &&
      combine != Op::Max) {
    reject(ErrorKind::Value, "combine must be copy, add, mul, min or max, but is ", info(combine).name);
  }
  if (combine != Op::Copy && combine != Op::Add) check_real(base, "the base");
  scatters_ = true;
  return record(Value::tensor(base.dtype, base.rank), std::move(primitive));
}

BoundValue Binder::bind_scatter(const Primitive& p) {
  // A sum of bools is their "or". Counting them in an integer could wrap to 0.
  const Op combine = p.dtype == DType::Bool && p.attributes.op == Op::Add ? Op::Max : *p.attributes.op;
  // GPU atomics work on 32 bits or more, and the 32 bits around a smaller element may lie outside its tensor.
  // So small types accumulate in a wider one. Integer sums and products still wrap to the same low bits.
  const DType type = combine == Op::Copy ? p.dtype : at_least_32_bits(p.dtype);
  const Addressing how = addressing(p, 2, shape(p[1]));
  const NodeId base = node(p[0], type);
  const Scatter scatter{how.indices, how.limits, combine, p.attributes.text};
  return builder.cast(builder.scatter(base, node(p[1], type), how.tensors, scatter), p.dtype);
}

}  // namespace fusewright
