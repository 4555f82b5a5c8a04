#include "scheduler/passes/products.h"

#include <algorithm>
#include <set>

#include "ir/address.h"
#include "ir/contraction.h"
#include "ir/rewrite.h"
#include "ir/support/text.h"
#include "scheduler/hardware.h"

namespace fusewright {
namespace {

// The most columns of the thin operand for which a generated kernel is the quicker, by benchmarks/products.py
// on an H200. Where the library is *hindered*, it needs the matrix written out first, or a slow kernel.
constexpr int64_t kMaxColumns = 16;
constexpr int64_t kMaxColumnsIfHindered = 64;
constexpr int64_t kMaxColumnsWithoutTensorCores = 1;
constexpr int64_t kMaxColumnsIfHinderedWithoutTensorCores = 4;
constexpr int64_t kMaxInvariantRows = 64;  // under batch invariance, whichever is the quicker
constexpr int64_t kL2ToLargeMatrixRatio = 64;
constexpr int64_t kMinProductTerms = 8;

// The store that put an operand in memory only for the sake of calls, if any.
std::optional<NodeId> store_for_calls(const Graph& graph, NodeId operand) {
  const std::optional<Address> address = address_of(graph, operand);
  const auto* store = address ? std::get_if<Store>(&graph[address->memory].operation) : nullptr;
  return store != nullptr && !store->fresh && !store->ends_kernel ? std::optional(address->memory)
                                                                  : std::nullopt;
}

// Whether only this call needs the operand in memory, and a kernel could compute it element by element.
bool is_written_only_for(const Graph& graph, NodeId operand, NodeId call) {
  const std::optional<NodeId> store = store_for_calls(graph, operand);
  if (!store) return false;
  const auto is_stored = [&](NodeId id) { return store_for_calls(graph, id) == store; };
  if (std::ranges::any_of(graph.outputs, is_stored, &Output::node)) return false;
  std::vector<bool> feeds(graph.size());
  feeds[graph[*store].operands[0]] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (id != call && node.is<Opaque>() && std::ranges::any_of(node.operands, is_stored)) return false;
    if (!feeds[id] || is_memory(graph, id)) continue;
    if (node.is<Reduce>() || node.is<Scan>()) return false;
    for (const NodeId source : node.operands) feeds[source] = true;
  }
  return true;
}

// Whether a kernel can load it in vectors of at least half the widest.
bool has_aligned_rows(const Graph& graph, NodeId matrix) {
  const std::optional<Address> address = address_of(graph, matrix);
  const int64_t width = kMaxAlignment / 2 / size_of(graph[matrix].dtype);
  const auto* input = address ? std::get_if<Input>(&graph[address->memory].operation) : nullptr;
  if (!address || address->offset % width != 0 || (input != nullptr && input->alignment < kMaxAlignment / 2))
    return false;
  bool is_contiguous = false;
  for (int axis = 0; axis < graph[matrix].rank(); ++axis) {
    if (graph[matrix].shape[axis] == 1) continue;
    is_contiguous |= address->strides[axis] == 1;
    if (address->strides[axis] != 1 && address->strides[axis] % width != 0) return false;
  }
  return is_contiguous;
}

// If they do not, the library raises its own error. Binding puts a call's result right after it.
bool shapes_agree(const Graph& graph, NodeId call) {
  const std::vector<NodeId>& operands = graph[call].operands;
  const Node& right = graph[operands.back()];
  if (graph[operands.end()[-2]].shape.back() != right.shape[std::max(right.rank() - 2, 0)]) return false;
  if (operands.size() == 2) return true;
  if (call + 1 == graph.size() || graph[call + 1].operands != std::vector{call}) return false;
  const auto broadcasts = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  const Shape& addend = graph[operands[0]].shape;
  const Shape& result = graph[call + 1].shape;
  return std::mismatch(addend.rbegin(), addend.rend(), result.rbegin(), result.rend(), broadcasts).first ==
         addend.rend();
}

// The memory nodes that an output or a remaining call needs.
std::set<NodeId> addressed_memory(const Graph& graph, const std::set<NodeId>& generated) {
  std::set<NodeId> memory;
  const auto add = [&](NodeId id) {
    if (const std::optional<Address> address = address_of(graph, id)) memory.insert(address->memory);
  };
  for (const Output& output : graph.outputs) add(output.node);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Opaque>() && !generated.contains(id)) std::ranges::for_each(graph[id].operands, add);
  }
  return memory;
}

// The sum is rounded once, after the addend.
NodeId generate(Builder& builder, const std::vector<NodeId>& operands) {
  const NodeId sum = contract(builder, operands.end()[-2], operands.back());
  if (operands.size() == 2) return sum;
  const NodeId addend = builder.cast(operands[0], builder.dtype(sum));
  return builder.map(Op::Add, {sum, builder.broadcast(addend, builder.shape(sum))});
}

}  // namespace

std::string why_not_generated(const Graph& graph, NodeId call, const Device& device, Order order) {
  const std::vector<NodeId>& operands = graph[call].operands;
  const Node& left = graph[operands.end()[-2]];
  const Node& right = graph[operands.back()];
  if (device.architecture == 0) return "the library is quicker on the CPU";
  if (!is_floating(left.dtype) || is_encoded(left.dtype) || size_of(left.dtype) == 1)
    return text("no kernel multiplies ", name_of(left.dtype));
  const int64_t terms = left.shape.back();
  if (!shapes_agree(graph, call)) return "its shapes do not agree";
  if (left.elements() == 0 || right.elements() == 0) return "an operand is empty";
  if (terms == 1) return "";  // an outer product is elementwise
  if (terms < kMinProductTerms) return "it has too few terms";
  // An operand with no batch of its own meets the other's whole batch.
  const int64_t rows = left.rank() > 1 ? left.shape.end()[-2] : 1;
  const int64_t width = right.rank() > 1 ? right.shape.back() : 1;
  const int64_t left_rows = right.elements() == terms * width ? left.elements() / terms : rows;
  const int64_t right_columns = left.elements() == terms * rows ? right.elements() / terms : width;
  const bool has_tensor_cores =
      size_of(left.dtype) == 2 && device.architecture >= kFirstTensorCoreArchitecture;
  if (order == Order::Fixed) {  // the choice must depend on as little as it can
    if (!has_tensor_cores) return "batch invariance covers only products on tensor cores";
    return left_rows > kMaxInvariantRows ? text("its left operand has over ", kMaxInvariantRows, " rows")
                                         : "";
  }
  const bool is_left_thin = left_rows <= right_columns;
  const NodeId matrix = operands.end()[is_left_thin ? -1 : -2];
  const int64_t columns = std::min(left_rows, right_columns);
  const auto is_hindered = [&] {
    const bool has_odd_result = is_left_thin && width * size_of(left.dtype) % kMaxAlignment != 0;
    return graph[matrix].bytes() > device.l2_bytes / kL2ToLargeMatrixRatio &&
           ((has_odd_result && has_tensor_cores) || is_written_only_for(graph, matrix, call));
  };
  const auto [usual, most] =
      has_tensor_cores ? std::pair(kMaxColumns, kMaxColumnsIfHindered)
                       : std::pair(kMaxColumnsWithoutTensorCores, kMaxColumnsIfHinderedWithoutTensorCores);
  if (columns > most || (columns > usual && !is_hindered()))
    return text("the library is quicker where the thinner operand is ", columns, " wide");
  if (store_for_calls(graph, matrix) || has_aligned_rows(graph, matrix)) return "";
  return "the rows of its matrix are not aligned";
}

Graph with_generated_products(Graph graph, const Device& device, Order order) {
  std::set<NodeId> generated;
  std::set<NodeId> spared;  // stores
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<Opaque>() && node.as<Opaque>().is_product &&
        why_not_generated(graph, id, device, order).empty())
      generated.insert(id);
  }
  if (generated.empty()) return graph;
  const std::set<NodeId> addressed = addressed_memory(graph, generated);
  for (const NodeId call : generated) {
    for (const NodeId operand : graph[call].operands) {
      const std::optional<NodeId> store = store_for_calls(graph, operand);
      if (store && !addressed.contains(*store)) spared.insert(*store);
    }
  }
  for (const Node& node : graph.nodes) {
    if (node.is<Scatter>()) spared.erase(node.operands[0]);
  }
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId id, Node node, const auto&) {
    if (spared.contains(id)) return node.operands[0];
    if (generated.contains(id)) return generate(builder, node.operands);
    if (node.is<View>() && builder[node.operands[0]].is<View>())
      return builder.view(node.operands[0], node.shape, node.as<View>().source);
    if (!node.is<Result>() || !generated.contains(graph[id].operands[0])) return builder.add(std::move(node));
    const NodeId value = builder.cast(node.operands[0], node.dtype);
    return addressed.contains(id) ? builder.store(value, node.as<Result>().strides) : value;
  }));
}

}  // namespace fusewright
