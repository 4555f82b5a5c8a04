// Records and binds the primitives that become a View: they change how one tensor is indexed, and compute
// nothing.
#include <algorithm>
#include <set>

#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

Shape expanded_sizes(const Shape& own, Shape sizes) {
  const int added = length(sizes) - length(own);
  for (int axis = 0; axis < length(sizes); ++axis) {
    if (sizes[axis] == -1 && axis >= added) sizes[axis] = own[axis - added];
    if (sizes[axis] >= 0) continue;
    fail(ErrorKind::Value, "a size must be 0 or more, or -1 on an axis that arg has, but axis ", axis,
         " has size ", sizes[axis]);
  }
  return sizes;
}

Shape reshaped_sizes(const Shape& own, const Shape& asked) {
  if (std::ranges::count(asked, -1) > 1 ||
      std::ranges::any_of(asked, [](int64_t size) { return size < -1; })) {
    fail(ErrorKind::Value, "sizes must be 0 or more, with at most one -1, but are ", shape_text(asked));
  }
  Shape sizes = asked;
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    const int64_t rest = element_count(sizes);
    if (rest == 0) fail(ErrorKind::Value, "the -1 in ", shape_text(asked), " could be any size, beside a 0");
    *open = element_count(own) / rest;
  }
  if (element_count(sizes) != element_count(own)) {
    fail(ErrorKind::Value, "the new shape must have the ", element_count(own), " elements of shape ",
         shape_text(own), ", but is ", shape_text(asked));
  }
  return sizes;
}

// Whether the node is known to be constant along the axis, as a broadcast is.
bool is_expanded(const Graph& graph, NodeId id, int axis) {
  std::set<std::pair<NodeId, int>> pending = {{id, axis}};
  // Operands have smaller ids, so taking the largest id first visits each (node, axis) once.
  while (!pending.empty()) {
    const auto [current, along] = pending.extract(std::prev(pending.end())).value();
    const Node& node = graph[current];
    if (node.is<View>()) {
      const Indices& source = node.as<View>().source;
      for (int inner = 0; inner < length(source); ++inner) {
        if (source[inner].uses(along)) pending.emplace(node.operands[0], inner);
      }
    } else if (node.is<Map>() || node.is<Cast>()) {
      for (const NodeId operand : node.operands) pending.emplace(operand, along);
    } else if (node.is<Input>() ? node.as<Input>().strides[along] != 0 : !node.is<Constant>()) {
      return false;
    }
  }
  return true;
}

}  // namespace

Value Fusion::record_view(int rank, Primitive primitive) {
  const Value& tensor = primitive[0];
  Value result = Value::tensor(tensor.dtype, rank);
  if (tensor.storage == Value::Storage::Input || tensor.storage == Value::Storage::ViewOfInput) {
    result.storage = Value::Storage::ViewOfInput;
  }
  return record(result, std::move(primitive));
}

Value Fusion::expand(const Value& tensor, const Values& sizes) {
  const Scope scope(*this, "expand");
  check_numeric(tensor, "arg");
  need_integers(sizes, "a size");
  if (length(sizes) < tensor.rank) {
    reject(ErrorKind::Value, "the shape must have at least ", tensor.rank, " sizes, but has ", sizes.size());
  }
  return record_view(length(sizes), {Opcode::Expand, concatenated({tensor}, sizes)});
}

BoundValue Binder::bind_expand(const Primitive& p) {
  return broadcast(node(p[0]), expanded_sizes(shape(p[0]), integers(p.operands_from(1))), "arg");
}

Value Fusion::reshape(const Value& tensor, const Values& sizes) {
  const Scope scope(*this, "reshape");
  check_tensor(tensor, "arg");
  need_integers(sizes, "a size");
  return record_view(length(sizes), {Opcode::Reshape, concatenated({tensor}, sizes)});
}

BoundValue Binder::bind_reshape(const Primitive& p) {
  return builder.reshape(node(p[0]), reshaped_sizes(shape(p[0]), integers(p.operands_from(1))));
}

Value Fusion::permute(const Value& tensor, const Axes& order) {
  const Scope scope(*this, "permute");
  check_tensor(tensor, "arg");
  if (length(order) != tensor.rank) {
    reject(ErrorKind::Value, "dims must name all ", tensor.rank, " axes, but is [", join(order), ']');
  }
  return record_view(tensor.rank, {Opcode::Permute, {tensor}, {.axes = checked_axes(order, tensor.rank)}});
}

BoundValue Binder::bind_permute(const Primitive& p) { return builder.permute(node(p[0]), p.attributes.axes); }

Value Fusion::squeeze(const Value& tensor, const Axes& axes, bool expanded_too) {
  const Scope scope(*this, "squeeze");
  check_tensor(tensor, "arg");
  const Axes dropped = checked_axes(axes, tensor.rank);
  return record_view(tensor.rank - length(dropped),
                     {Opcode::Squeeze, {tensor}, {.axes = dropped, .expanded_too = expanded_too}});
}

BoundValue Binder::bind_squeeze(const Primitive& p) {
  const bool expanded_too = p.attributes.expanded_too;
  const Shape own = shape(p[0]);
  NodeId result = node(p[0]);
  for (const int axis : p.attributes.axes) {
    if (own[axis] == 1) continue;
    if (!expanded_too || own[axis] == 0 || !is_expanded(builder.graph(), result, axis)) {
      fail(ErrorKind::Value, "axis ", axis, " must have size 1", expanded_too ? " or be expanded" : "",
           ", but the shape is ", shape_text(own));
    }
    result = builder.slice(result, axis, 0, 1);
  }
  return builder.reshape(result, without_axes(own, p.attributes.axes));
}

Value Fusion::unsqueeze(const Value& tensor, const Axes& axes) {
  const Scope scope(*this, "unsqueeze");
  check_tensor(tensor, "arg");
  const int rank = tensor.rank + length(axes);
  Axes added = checked_axes(axes, rank);
  std::ranges::sort(added);
  return record_view(rank, {Opcode::Unsqueeze, {tensor}, {.axes = added}});
}

BoundValue Binder::bind_unsqueeze(const Primitive& p) {
  Shape target = shape(p[0]);
  for (const int axis : p.attributes.axes) target.insert(target.begin() + axis, 1);
  return builder.reshape(node(p[0]), target);
}

Value Fusion::slice(const Value& tensor, int axis, const std::optional<Value>& start,
                    const std::optional<Value>& stop, const Value& step) {
  const Scope scope(*this, "slice");
  check_tensor(tensor, "arg");
  axis = checked_axis(axis, tensor.rank);
  return record_view(
      tensor.rank, {Opcode::Slice, concatenated({tensor}, need_bounds(start, stop, step)), {.axes = {axis}}});
}

BoundValue Binder::bind_slice(const Primitive& p) {
  const SliceRange range = slice_range(p);
  return builder.slice(node(p[0]), p.axis(), range.start, range.count, range.step);
}

Value Fusion::flip(const Value& tensor, const Axes& axes) {
  const Scope scope(*this, "flip");
  check_tensor(tensor, "arg");
  Value result = tensor;
  for (const int axis : checked_axes(axes, tensor.rank)) {
    result = slice(result, axis, std::nullopt, std::nullopt, -1);
  }
  return result;
}

Value Fusion::windows(const Value& tensor, int axis, const Value& size, const Value& step,
                      const Value& dilation) {
  const Scope scope(*this, "windows");
  check_tensor(tensor, "arg");
  axis = checked_axis(axis, tensor.rank);
  need_integers({size, step, dilation}, "the size, step or dilation");
  return record_view(tensor.rank + 1, {Opcode::Windows, {tensor, size, step, dilation}, {.axes = {axis}}});
}

BoundValue Binder::bind_windows(const Primitive& p) {
  const int axis = p.axis();
  const auto [size, step, dilation] = std::array{integer(p[1]), integer(p[2]), integer(p[3])};
  if (size < 0 || step < 1 || dilation < 1) {
    fail(ErrorKind::Value, "expected a size of 0 or more, and a step and dilation of 1 or more, but got ",
         size, ", ", step, " and ", dilation);
  }
  Shape target = shape(p[0]);
  const int64_t span = size == 0 ? 0 : checked_sum(checked_product(size - 1, dilation), 1);
  if (span > target[axis]) {
    fail(ErrorKind::Value, "a window must fit axis ", axis, " of shape ", shape_text(target), ", but spans ",
         span, " elements");
  }
  target[axis] = (target[axis] - span) / step + 1;
  target.push_back(size);
  Indices source = axis_variables(target);
  source[axis] = source[axis] * step + source.back() * dilation;
  source.pop_back();
  return builder.view(node(p[0]), target, source);
}

Value Fusion::as_strided(const Value& flat, const Values& sizes, const Values& strides, const Value& offset) {
  const Scope scope(*this, "as_strided");
  check_tensor(flat, "arg");
  if (flat.rank != 1) reject(ErrorKind::Value, "arg must have rank 1, but has rank ", flat.rank);
  need_integers(sizes, "a size");
  need_strides(strides, length(sizes));
  need_integers({offset}, "the offset");
  return record_view(length(sizes), {Opcode::AsStrided, concatenated({flat, offset}, sizes, strides)});
}

BoundValue Binder::bind_as_strided(const Primitive& p) {
  const NodeId flat = node(p[0]);
  const int64_t offset = integer(p[1]);
  const Shape target = sizes(p.operands_from(2).first(p.rank));
  const Shape strides = integers(p.operands_from(2 + p.rank));
  if (element_count(target) == 0) return builder.constant({}, p.dtype, target);
  int64_t first = offset;
  int64_t last = offset;
  for (int axis = 0; axis < p.rank; ++axis) {
    int64_t& end = strides[axis] < 0 ? first : last;
    end = checked_sum(end, checked_product(target[axis] - 1, strides[axis]));
  }
  if (first < 0 || last >= builder[flat].elements()) {
    fail(ErrorKind::Index, "the view must lie within ", builder[flat].elements(),
         " elements, but reaches from ", first, " to ", last);
  }
  return builder.view(flat, target, {linear_offset(axis_variables(target), strides) + offset});
}

}  // namespace fusewright
