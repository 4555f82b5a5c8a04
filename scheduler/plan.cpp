#include "scheduler/plan.h"

#include <algorithm>
#include <unordered_map>

#include "ir/address.h"
#include "ir/error.h"
#include "scheduler/bundles.h"
#include "scheduler/decompositions.h"
#include "scheduler/segmenter.h"
#include "scheduler/step_order.h"
namespace fusewright {
namespace {

constexpr int64_t kLargeShareOfL2 = 4;

// Turns groups into steps, and gives each value in memory a buffer that lives no longer than it must.
class Planner {
 public:
  Planner(Plan& plan, const PlanOptions& options)
      : plan_(plan),
        graph_(plan.graph),
        anchors_(find_anchors(graph_)),
        cutter_(graph_, anchors_),
        options_(options),
        schedules_(plan.device, options),
        shared_schedules_(plan.device, {.schedules_kept = 1, .order = options.order}, true) {}

  void run() {
    for (const NodeId id : graph_.inputs) add_buffer(id, graph_[id].as<Input>().strides);
    for (const Output& output : graph_.outputs) note_returned_form(output);
    GroupOrder order(graph_, anchors_);
    // Forced tiles must not change where the graph is cut.
    ScheduleCache unforced(plan_.device, {.schedules_kept = 1, .order = options_.order});
    const bool is_forced = !options_.tile_filter.empty() || options_.skip_schedules > 0;
    ScheduleCache& costs = is_forced ? unforced : schedules_;
    const std::vector<RefusedMerge> refusals = merge_groups(order, cutter_, costs);
    std::unordered_map<GroupId, int> step_of;
    std::vector<Bundle> bundles = bundle_groups(order, cutter_, costs, shared_schedules_);
    for (const Bundle& bundle : order_for_memory(std::move(bundles), graph_, anchors_, order)) {
      step_of[order.group_of(bundle[0][0])] = length(plan_.steps);
      add_step(bundle);
    }
    for (const RefusedMerge& refusal : refusals) {
      const auto [first, second] =
          std::minmax(step_of[order.group_of(refusal.first)], step_of[order.group_of(refusal.second)]);
      if (first != second) plan_.refusals.push_back({first, second, refusal.reason});
    }
    for (const Output& output : graph_.outputs) {
      plan_.outputs.push_back(reference(output.node, &output.strides));
      last_use_[plan_.outputs.back().buffer] = -1;
    }
    for (BufferId buffer = 0; buffer < length(plan_.buffers); ++buffer) {
      if (last_use_[buffer] >= 0) plan_.steps[last_use_[buffer]].release.push_back(buffer);
    }
  }

 private:
  NodeId owner(NodeId memory) const {
    return graph_[memory].is<Scatter>() ? graph_[memory].operands[0] : memory;
  }

  // An output that is all of its memory is allocated as the caller will see it, so that it is no view.
  void note_returned_form(const Output& output) {
    const std::optional<Address> address = address_of(graph_, output.node);
    if (!address || !graph_[owner(address->memory)].is<Store>()) return;
    const Node& node = graph_[output.node];
    const Node& memory = graph_[address->memory];
    const int64_t span = element_span(memory.shape, memory_strides(graph_, address->memory));
    if (address->offset != 0 || node.elements() != memory.elements() ||
        element_span(node.shape, output.strides) != span)
      return;
    if (output.node == address->memory || !returned_forms_.contains(owner(address->memory))) {
      returned_forms_[owner(address->memory)] = {node.dtype, node.shape, output.strides};
    }
  }

  BufferId add_buffer(NodeId id, const Shape& strides) {
    const auto returned = returned_forms_.find(id);
    plan_.buffers.push_back(returned == returned_forms_.end()
                                ? Buffer{graph_[id].dtype, graph_[id].shape, strides}
                                : returned->second);
    last_use_.push_back(length(plan_.steps) - 1);
    return buffers_[id] = length(plan_.buffers) - 1;
  }

  BufferId use(NodeId memory) {
    const BufferId buffer = buffers_.at(owner(memory));
    last_use_[buffer] = length(plan_.steps) - 1;
    return buffer;
  }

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
    for (const NodeId operand : node.operands) call.arguments.push_back(reference(operand));
    for (size_t k = 1; k < members.size(); ++k) {
      const auto& result = graph_[members[k]].as<Result>();
      call.results.resize(std::max(length(call.results), result.position + 1));
      call.results[result.position] = add_buffer(members[k], result.strides);
    }
    plan_.steps.back().work = std::move(call);
    last_large_.clear();
  }

  void add_step(const Bundle& bundle) {
    Step& step = plan_.steps.emplace_back();
    const NodeId first = bundle[0][0];
    if (graph_[first].is<Opaque>()) return add_call(bundle[0]);
    if (!needs_kernel(graph_, first))
      return step.allocate.push_back(add_buffer(first, cutter_.strides(first)));
    if (bundle.size() == 1) {
      Segment segment = segment_of(bundle[0], schedules_);
      choose_direction(segment);
      step.work = std::move(segment);
      return;
    }
    Segment shared{.schedules = {{}}};
    for (const std::vector<NodeId>& members : bundle) {
      Segment segment = segment_of(members, shared_schedules_);
      shared.nodes.insert(shared.nodes.end(), segment.nodes.begin(), segment.nodes.end());
      add_to_bundle(shared.schedules[0], std::move(segment.schedules[0]), plan_.device);
    }
    step.work = std::move(shared);
  }

  Segment segment_of(const std::vector<NodeId>& members, ScheduleCache& cache) {
    const Piece piece = cutter_.cut(members);
    std::vector<BufferId> buffers;
    for (const NodeId id : piece.tensors) {
      const bool is_input = buffers.size() < piece.graph.inputs.size();
      buffers.push_back(
          is_input ? use(id) : plan_.steps.back().allocate.emplace_back(add_buffer(id, cutter_.strides(id))));
    }
    const Schedules& schedules = cache[piece.graph];
    ensure(!schedules.ranked.empty(), "node ", members[0], " cannot be scheduled: ", schedules.refusal);
    Segment segment{piece.nodes, schedules.ranked};
    for (Schedule& schedule : segment.schedules) {
      for (Launch& launch : schedule.launches) {
        for (Location& location : launch.bodies[0].tensors) {
          if (location.buffer != kWorkspace) location.buffer = buffers[location.buffer];
        }
      }
    }
    return segment;
  }

  // A kernel that reads what the last large one touched goes the other way, and finds its start in L2.
  void choose_direction(Segment& segment) {
    std::vector<BufferId> large;
    for (const Location& location : segment.schedules[0].launches[0].bodies[0].tensors) {
      if (location.buffer == kWorkspace) continue;
      const Buffer& buffer = plan_.buffers[location.buffer];
      if (element_count(buffer.sizes) * size_of(buffer.dtype) * kLargeShareOfL2 >= plan_.device.l2_bytes)
        large.push_back(location.buffer);
    }
    if (large.empty()) return;
    went_backwards_ = !went_backwards_ && std::ranges::find_first_of(large, last_large_) != large.end();
    last_large_ = std::move(large);
    for (Schedule& schedule : segment.schedules)
      schedule.launches[0].bodies[0].tile.backwards = went_backwards_;
  }

  Plan& plan_;
  const Graph& graph_;
  Anchors anchors_;
  PieceCutter cutter_;
  const PlanOptions& options_;
  ScheduleCache schedules_;
  ScheduleCache shared_schedules_;
  std::unordered_map<NodeId, BufferId> buffers_;
  std::unordered_map<NodeId, Buffer> returned_forms_;
  std::vector<BufferId> last_large_;
  bool went_backwards_ = false;
  std::vector<int> last_use_;  // by buffer: a step, or -1 to keep it
};

}  // namespace

Plan make_plan(Graph graph, const Device& device, const PlanOptions& options) {
  Plan plan{.graph = decompose(std::move(graph), device, options.order), .device = device};
  Planner(plan, options).run();
  return plan;
}

}  // namespace fusewright
