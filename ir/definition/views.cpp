// The primitives that only rearrange one tensor.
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

// Whether the node's elements are known not to change along the axis.
bool is_expanded(const Graph& graph, NodeId id, int axis) {
  std::set<std::pair<NodeId, int>> pending = {{id, axis}};
  // Taking the latest node first visits each pair once.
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

NodeId bind_squeeze(Builder& builder, NodeId node, const Axes& axes, bool expanded_too) {
  const Shape own = builder.shape(node);
  for (const int axis : axes) {
    if (own[axis] == 1) continue;
    if (!expanded_too || own[axis] == 0 || !is_expanded(builder.graph(), node, axis)) {
      fail(ErrorKind::Value, "axis ", axis, " must have size 1", expanded_too ? " or be expanded" : "",
           ", but the shape is ", shape_text(own));
    }
    node = builder.slice(node, axis, 0, 1);
  }
  return builder.reshape(node, without_axes(own, axes));
}

NodeId bind_windows(Builder& builder, NodeId node, int axis, int64_t size, int64_t step, int64_t dilation) {
  if (size < 0 || step < 1 || dilation < 1) {
    fail(ErrorKind::Value, "expected a size of 0 or more, and a step and dilation of 1 or more, but got ",
         size, ", ", step, " and ", dilation);
  }
  Shape sizes = builder.shape(node);
  const int64_t reach = size == 0 ? 0 : checked_sum(checked_product(size - 1, dilation), 1);
  if (reach > sizes[axis]) {
    fail(ErrorKind::Value, "a window must fit axis ", axis, " of shape ", shape_text(sizes), ", but spans ",
         reach, " elements");
  }
  sizes[axis] = (sizes[axis] - reach) / step + 1;
  sizes.push_back(size);
  Indices source = axis_variables(sizes);
  source[axis] = source[axis] * step + source.back() * dilation;
  source.pop_back();
  return builder.view(node, sizes, source);
}

NodeId bind_as_strided(Builder& builder, NodeId flat, const Shape& sizes, const Shape& strides,
                       int64_t offset) {
  if (element_count(sizes) == 0) return builder.constant({}, builder.dtype(flat), sizes);
  int64_t first = offset;
  int64_t last = offset;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    int64_t& end = strides[axis] < 0 ? first : last;
    end = checked_sum(end, checked_product(sizes[axis] - 1, strides[axis]));
  }
  if (first < 0 || last >= builder[flat].elements()) {
    fail(ErrorKind::Index, "the view must lie within ", builder[flat].elements(),
         " elements, but reaches from ", first, " to ", last);
  }
  return builder.view(flat, sizes, {linear_offset(axis_variables(sizes), strides) + offset});
}

}  // namespace

Value Fusion::record_view(const Value& tensor, int rank, Action action) {
  Value result = Value::tensor(tensor.dtype, rank);
  if (tensor.storage == Value::Storage::Input || tensor.storage == Value::Storage::ViewOfInput) {
    result.storage = Value::Storage::ViewOfInput;
  }
  return record(result, std::move(action));
}

Value Fusion::expand(const Value& tensor, const Values& sizes) {
  const Scope scope(*this, "expand");
  check_numeric(tensor, "arg");
  need_integers(sizes, "a size");
  if (length(sizes) < tensor.rank) {
    reject(ErrorKind::Value, "the shape must have at least ", tensor.rank, " sizes, but has ", sizes.size());
  }
  return record_view(tensor, length(sizes), [=](Binder& binder) {
    const Shape target = expanded_sizes(binder.shape(tensor), binder.integers(sizes));
    return binder.broadcast(binder.node(tensor), target, "arg");
  });
}

Value Fusion::reshape(const Value& tensor, const Values& sizes) {
  const Scope scope(*this, "reshape");
  check_tensor(tensor, "arg");
  need_integers(sizes, "a size");
  return record_view(tensor, length(sizes), [=](Binder& binder) {
    const Shape target = reshaped_sizes(binder.shape(tensor), binder.integers(sizes));
    return binder.builder.reshape(binder.node(tensor), target);
  });
}

Value Fusion::permute(const Value& tensor, const Axes& order) {
  const Scope scope(*this, "permute");
  check_tensor(tensor, "arg");
  if (length(order) != tensor.rank) {
    reject(ErrorKind::Value, "dims must name all ", tensor.rank, " axes, but is [", join(order), ']');
  }
  return record_view(tensor, tensor.rank, [tensor, axes = checked_axes(order, tensor.rank)](Binder& binder) {
    return binder.builder.permute(binder.node(tensor), axes);
  });
}

Value Fusion::squeeze(const Value& tensor, const Axes& axes, bool expanded_too) {
  const Scope scope(*this, "squeeze");
  check_tensor(tensor, "arg");
  const Axes dropped = checked_axes(axes, tensor.rank);
  return record_view(tensor, tensor.rank - length(dropped), [=](Binder& binder) {
    return bind_squeeze(binder.builder, binder.node(tensor), dropped, expanded_too);
  });
}

Value Fusion::unsqueeze(const Value& tensor, const Axes& axes) {
  const Scope scope(*this, "unsqueeze");
  check_tensor(tensor, "arg");
  const int rank = tensor.rank + length(axes);
  Axes added = checked_axes(axes, rank);
  std::ranges::sort(added);
  return record_view(tensor, rank, [=](Binder& binder) {
    Shape sizes = binder.shape(tensor);
    for (const int axis : added) sizes.insert(sizes.begin() + axis, 1);
    return binder.builder.reshape(binder.node(tensor), sizes);
  });
}

Value Fusion::slice(const Value& tensor, int axis, const std::optional<Value>& start,
                    const std::optional<Value>& stop, const Value& step) {
  const Scope scope(*this, "slice");
  check_tensor(tensor, "arg");
  axis = checked_axis(axis, tensor.rank);
  need_bounds(start, stop, step);
  return record_view(tensor, tensor.rank, [=](Binder& binder) {
    const SliceRange range = binder.slice_range(binder.shape(tensor)[axis], start, stop, step);
    return binder.builder.slice(binder.node(tensor), axis, range.start, range.count, range.step);
  });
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
  return record_view(tensor, tensor.rank + 1, [=](Binder& binder) {
    return bind_windows(binder.builder, binder.node(tensor), axis, binder.integer(size), binder.integer(step),
                        binder.integer(dilation));
  });
}

Value Fusion::as_strided(const Value& flat, const Values& sizes, const Values& strides, const Value& offset) {
  const Scope scope(*this, "as_strided");
  check_tensor(flat, "arg");
  if (flat.rank != 1) reject(ErrorKind::Value, "arg must have rank 1, but has rank ", flat.rank);
  need_integers(sizes, "a size");
  need_strides(strides, length(sizes));
  need_integers({offset}, "the offset");
  return record_view(flat, length(sizes), [=](Binder& binder) {
    return bind_as_strided(binder.builder, binder.node(flat), binder.sizes(sizes), binder.integers(strides),
                           binder.integer(offset));
  });
}

}  // namespace fusewright
