#include "scheduler/planner.h"

#include <algorithm>
#include <unordered_map>

#include "ir/address.h"
#include "ir/passes/index_checks.h"
#include "ir/support/error.h"
#include "scheduler/cost/model.h"
#include "scheduler/fusion/horizontal.h"
#include "scheduler/passes/concatenations.h"
#include "scheduler/passes/decompose.h"
#include "scheduler/passes/order_statistics.h"
#include "scheduler/passes/products.h"
#include "scheduler/passes/selections.h"
#include "scheduler/passes/sorts.h"
#include "scheduler/passes/updates.h"
#include "scheduler/plan_cache.h"
#include "scheduler/search/cpu_schedule.h"
#include "scheduler/tiling/early_start.h"

namespace fusewright {
namespace {

// For choose_direction(): a buffer is large if it fills at least a quarter of L2.
constexpr int64_t kL2ToLargeBufferRatio = 4;

// Turns groups into steps. Each value in memory gets a buffer, which is released after its last use.
class Planner {
 public:
  Planner(Plan& plan, const SubgraphExtractor& extractor, const Decisions& decisions, Order order)
      : plan_(plan), graph_(plan.graph), extractor_(extractor), decisions_(decisions), order_(order) {}

  void run() {
    for (const NodeId id : graph_.inputs) add_buffer(id, graph_[id].as<Input>().strides);
    for (const Output& output : graph_.outputs) note_output_layout(output);
    for (const std::vector<Group>& groups : decisions_.steps) add_step(groups);
    plan_.refusals = decisions_.refusals;
    for (const Output& output : graph_.outputs) {
      plan_.outputs.push_back(reference(output.node, &output.strides));
      last_use_[plan_.outputs.back().buffer] = -1;
    }
    for (BufferId buffer = 0; buffer < length(plan_.buffers); ++buffer) {
      if (last_use_[buffer] >= 0) plan_.steps[last_use_[buffer]].release.push_back(buffer);
    }
  }

 private:
  // An output that covers its whole buffer is allocated with the caller's sizes and strides, so that it is
  // not returned as a view.
  void note_output_layout(const Output& output) {
    const std::optional<Address> address = address_of(graph_, output.node);
    if (!address || !graph_[buffer_owner(graph_, address->memory)].is<Store>()) return;
    const Node& node = graph_[output.node];
    const Node& memory = graph_[address->memory];
    const int64_t span = element_span(memory.shape, memory_strides(graph_, address->memory));
    if (address->offset != 0 || node.elements() != memory.elements() ||
        element_span(node.shape, output.strides) != span)
      return;
    if (output.node == address->memory || !output_layouts_.contains(buffer_owner(graph_, address->memory))) {
      output_layouts_[buffer_owner(graph_, address->memory)] = {node.dtype, node.shape, output.strides};
    }
  }

  BufferId add_buffer(NodeId id, const Shape& strides) {
    const auto returned = output_layouts_.find(id);
    plan_.buffers.push_back(returned == output_layouts_.end()
                                ? Buffer{graph_[id].dtype, graph_[id].shape, strides}
                                : returned->second);
    last_use_.push_back(length(plan_.steps) - 1);
    return buffers_[id] = length(plan_.buffers) - 1;
  }

  BufferId use(NodeId memory) {
    const BufferId buffer = buffers_.at(buffer_owner(graph_, memory));
    last_use_[buffer] = length(plan_.steps) - 1;
    return buffer;
  }

  // `strides`, if given, replace those of the node's address.
  TensorRef reference(NodeId id, const Shape* strides = nullptr) {
    const std::optional<Address> address = address_of(graph_, id);
    if (!address) fail(ErrorKind::Internal, "internal error: node ", id, " is not in memory");
    TensorRef ref{use(address->memory), graph_[id].shape, strides != nullptr ? *strides : address->strides,
                  address->offset};
    const Buffer& buffer = plan_.buffers[ref.buffer];
    ref.whole = ref.offset == 0 && ref.sizes == buffer.sizes && ref.strides == buffer.strides;
    return ref;
  }

  void add_call(const std::vector<NodeId>& members) {
    const Node& node = graph_[members[0]];
    Call call{node.as<Opaque>()};
    if (call.callee.is_product) call.reason = why_not_generated(graph_, members[0], plan_.device, order_);
    for (int k = 0; k < length(node.operands); ++k) {
      const Address address = argument_address(graph_, node, k);
      call.arguments.push_back(reference(node.operands[k], &address.strides));
    }
    for (size_t k = 1; k < members.size(); ++k) {
      const auto& result = graph_[members[k]].as<Result>();
      call.results.resize(std::max(length(call.results), result.position + 1));
      call.results[result.position] = add_buffer(members[k], result.strides);
    }
    plan_.steps.back().action = std::move(call);
    last_large_.clear();
  }

  void add_step(const std::vector<Group>& groups) {
    Step& step = plan_.steps.emplace_back();
    const NodeId first = groups[0].members[0];
    if (graph_[first].is<Opaque>()) return add_call(groups[0].members);
    if (groups[0].schedules < 0) return step.allocate.push_back(add_buffer(first, extractor_.strides(first)));
    if (groups.size() == 1) {
      Segment segment = segment_of(groups[0]);
      choose_direction(segment);
      if (!is_cpu(plan_.device)) choose_early_start(segment);
      step.action = std::move(segment);
      return;
    }
    Segment fused{.schedules = {{}}};
    for (const Group& group : groups) {
      Segment segment = segment_of(group);
      fused.nodes.insert(fused.nodes.end(), segment.nodes.begin(), segment.nodes.end());
      add_to_fusion(fused.schedules[0], std::move(segment.schedules[0]), plan_.device);
    }
    step.action = std::move(fused);
  }

  // An input of a subgraph that is not a cut point is a random stream number (see kImmediate).
  Location source_location(NodeId id) {
    if (extractor_.cut_points().is_cut_point[id]) return {use(id)};
    return {kImmediate, graph_[id].as<Constant>().value.as_integer()};
  }

  Location allocate(NodeId id) {
    return {plan_.steps.back().allocate.emplace_back(add_buffer(id, extractor_.strides(id)))};
  }

  // Replaces the subgraph's tensor numbers in the group's schedules by the plan's buffers.
  Segment segment_of(const Group& group) {
    const Subgraph& subgraph = group.subgraph;
    std::vector<Location> locations;
    for (const NodeId id : subgraph.tensors) {
      locations.push_back(locations.size() < subgraph.graph.inputs.size() ? source_location(id)
                                                                          : allocate(id));
    }
    Segment segment{subgraph.nodes, decisions_.schedules[group.schedules].ranked};
    for (Schedule& schedule : segment.schedules) {
      for (Launch& launch : schedule.launches) {
        for (Location& location : launch.bodies[0].tensors) {
          if (location.buffer != kWorkspace) location = locations[location.buffer];
        }
      }
    }
    return segment;
  }

  // A kernel that shares a large buffer with the previous large kernel runs in the opposite direction, so it
  // starts on data that is still in L2.
  void choose_direction(Segment& segment) {
    std::vector<BufferId> large;
    for (const Location& location : segment.schedules[0].launches[0].bodies[0].tensors) {
      if (location.buffer == kWorkspace || location.buffer == kImmediate) continue;
      const Buffer& buffer = plan_.buffers[location.buffer];
      if (element_count(buffer.sizes) * size_of(buffer.dtype) * kL2ToLargeBufferRatio >=
          plan_.device.l2_bytes)
        large.push_back(location.buffer);
    }
    if (large.empty()) return;
    went_backwards_ = !went_backwards_ && std::ranges::find_first_of(large, last_large_) != large.end();
    last_large_ = std::move(large);
    for (Schedule& schedule : segment.schedules)
      schedule.launches[0].bodies[0].tile.backwards = went_backwards_;
  }

  // The buffers that the last kernel of the previous step writes.
  std::vector<BufferId> just_written() const {
    std::vector<BufferId> written;
    const int previous = length(plan_.steps) - 2;
    const auto* segment = previous < 0 ? nullptr : std::get_if<Segment>(&plan_.steps[previous].action);
    if (segment == nullptr) return written;
    for (const Body& body : segment->schedules[0].launches.back().bodies) {
      for (int tensor = 0; tensor < length(body.tensors); ++tensor) {
        if (body.domain->tensors[tensor].written) written.push_back(body.tensors[tensor].buffer);
      }
    }
    return written;
  }

  void choose_early_start(Segment& segment) const {
    const int previous = length(plan_.steps) - 2;
    // A library's kernel ends before ours starts.
    if (previous >= 0 && std::holds_alternative<Call>(plan_.steps[previous].action)) return;
    const std::vector<BufferId> written = just_written();  // not there to fetch yet
    for (Schedule& schedule : segment.schedules) {
      Body& body = schedule.launches[0].bodies[0];
      TensorSet candidates;
      for (size_t tensor = 0; tensor < std::min(body.tensors.size(), candidates.size()); ++tensor)
        candidates[tensor] = std::ranges::count(written, body.tensors[tensor].buffer) == 0;
      plan_early_start(*body.domain, plan_.device, candidates, body.tile);
    }
  }

  Plan& plan_;
  const Graph& graph_;
  const SubgraphExtractor& extractor_;
  const Decisions& decisions_;
  Order order_;
  std::unordered_map<NodeId, BufferId> buffers_;
  std::unordered_map<NodeId, Buffer> output_layouts_;
  std::vector<BufferId> last_large_;  // the large buffers of the last kernel that had any
  bool went_backwards_ = false;
  std::vector<int> last_use_;  // by buffer: a step, or -1 to keep it
};

// Runs the graph passes, and finds the cut points. Where a step needs both the old and the new value of an
// input, that input cannot be updated in place, and the passes run again without it.
std::pair<Graph, CutPoints> prepare(const Graph& given, const Device& device, Order order) {
  for (std::set<int> excluded;;) {
    Graph graph = with_updates_in_place(given, launch_bytes(device), excluded);
    if (!is_cpu(device)) graph = simplify_concatenations(std::move(graph));
    graph = select_rows_first(std::move(graph));
    graph = lower_order_statistics(std::move(graph), device);
    if (!is_cpu(device)) graph = lower_sorts(std::move(graph), device, order);
    if (!is_cpu(device)) graph = decompose(std::move(graph), device, order);
    graph = with_complete_index_checks(std::move(graph));
    CutPoints cut_points = find_cut_points(graph);
    const std::optional<int> stuck = find_unorderable_update(graph, cut_points);
    if (!stuck) return {std::move(graph), std::move(cut_points)};
    excluded.insert(*stuck);
  }
}

}  // namespace

Plan make_plan(const Graph& graph, const Device& device, const PlanOptions& options, PlanCache* plan_cache) {
  auto [prepared, cut_points] =
      prepare(with_generated_products(graph, device, options.order), device, options.order);
  Plan plan{.graph = std::move(prepared), .device = device};
  const SubgraphExtractor extractor(plan.graph, cut_points);
  const Decisions decisions = plan_cache != nullptr ? plan_cache->decide(extractor, device, options)
                                                    : decide(extractor, device, options);
  Planner(plan, extractor, decisions, options.order).run();
  return plan;
}

}  // namespace fusewright
