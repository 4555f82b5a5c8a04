// Turns a view's index expressions into strides and an offset, where they are affine.
#include "ir/address.h"

#include "ir/support/error.h"

namespace fusewright {

bool is_memory(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is<Result>()) return graph[node.operands[0]].is<Opaque>();
  if (node.is<Input>()) return !node.as<Input>().by_value;
  return node.is<Store>() || node.is<Scatter>();
}

const Shape& memory_strides(const Graph& graph, NodeId memory) {
  const Node& node = graph[buffer_owner(graph, memory)];
  if (node.is<Input>()) return node.as<Input>().strides;
  return node.is<Store>() ? node.as<Store>().strides : node.as<Result>().strides;
}

std::optional<Address> address_of(const Graph& graph, NodeId id) {
  // A by-value input counts too: no kernel can read it from memory, but the host can pass it on unchanged.
  if (is_memory(graph, id) || graph[id].is<Input>()) return Address{id, memory_strides(graph, id), 0};
  const Node& node = graph[id];
  if (!node.is<View>() || !is_memory(graph, node.operands[0])) return std::nullopt;
  const Index offset = linear_offset(node.as<View>().source, memory_strides(graph, node.operands[0]));
  if (!offset.is_affine()) return std::nullopt;
  Address address{node.operands[0], Shape(node.shape.size()), offset.constant()};
  int64_t inner_span = 1;
  for (int axis = node.rank() - 1; axis >= 0; --axis) {
    address.strides[axis] = node.shape[axis] == 1 ? inner_span : offset.coefficient(axis);
    // Hosts such as PyTorch have no negative strides.
    if (address.strides[axis] < 0) return std::nullopt;
    inner_span = std::max<int64_t>(address.strides[axis] * node.shape[axis], 1);
  }
  return address;
}

Address argument_address(const Graph& graph, const Node& call, int position) {
  const Node& argument = graph[call.operands[position]];
  const std::optional<Address> found = address_of(graph, call.operands[position]);
  if (!found) fail(ErrorKind::Internal, "internal error: an argument is not in memory");
  Address address = *found;
  const std::vector<Shape>& expected = call.as<Opaque>().strides;
  const bool is_from_host = argument.is<Input>() || argument.is<Result>();  // it goes back as it came
  if (is_from_host || position >= length(expected)) return address;
  for (int axis = 0; axis < length(expected[position]); ++axis) {
    if (argument.shape[axis] == 1) address.strides[axis] = expected[position][axis];
  }
  return address;
}

}  // namespace fusewright
