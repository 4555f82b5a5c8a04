#include "scheduler/search/cpu_schedule.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "scheduler/domain/dimensions.h"

namespace fusewright {
namespace {

// Rough figures for one core. They only have to rank one kernel against two.
constexpr double kBytesPerMicrosecond = 1e4;
constexpr double kInstructionsPerMicrosecond = 4e4;
constexpr int kInstructionsToInterpret = 2;
constexpr int kInstructionsToSort = 800;  // for each key
constexpr double kMicrosecondsPerKernel = 2;
// A value of up to this many elements stays in the cache while the dimensions that it lacks are looped over.
constexpr int64_t kMaxInvariantPoints = 1024;

double estimated_microseconds(const Domain& domain, const Device& device) {
  double microseconds = kMicrosecondsPerKernel;
  std::vector<int64_t> accessed(domain.tensors.size());
  for (const Instruction& instruction : domain.instructions) {
    int64_t points = domain.points(instruction.dims | instruction.loop_dims);
    if (instruction.accesses_memory()) accessed[instruction.tensor] += points;
    if (instruction.root < 0 && contains(instruction.dims, 0) && points > kMaxInvariantPoints)
      points = domain.points(domain.all_dims());
    microseconds += cpu_microseconds(info(instruction.op).instructions, points);
  }
  for (size_t k = 0; k < accessed.size(); ++k) {
    const int64_t bytes = std::min(accessed[k], domain.tensors[k].span) * size_of(domain.tensors[k].dtype);
    microseconds += static_cast<double>(bytes) / device.bytes_per_microsecond;
  }
  return microseconds;
}

// Throws Refused.
void add_kernel(Schedule& schedule, Domain domain, const Device& device) {
  nest_levels(domain);  // refuses loops that cannot be nested
  if (replaces_in_order(domain) && domain.roots.size() > 1)
    throw Refused("a scatter's loops must keep its own order");
  if (domain.order == Order::Fixed && domain.runs_in_reverse() &&
      std::ranges::any_of(domain.graph.nodes, &Node::is<Reduce>))
    throw Refused("batch invariance lets no kernel sum in reverse");
  std::vector<Location> tensors(domain.tensors.size());
  for (int tensor = 0; tensor < length(tensors); ++tensor) tensors[tensor].buffer = tensor;
  schedule.microseconds += estimated_microseconds(domain, device);
  schedule.launches.push_back({{{std::make_shared<const Domain>(std::move(domain)), {}, tensors}}});
}

bool only_stores_a_concat(const Graph& graph) {
  const auto is_root = [](const Node& node) {
    return node.is<Store>() || node.is<Scatter>() || node.is<Reduce>() || node.is<Scan>();
  };
  return graph.outputs.size() == 1 && std::ranges::count_if(graph.nodes, is_root) == 1 &&
         graph[graph[graph.outputs[0].node].operands[0]].is<Concat>();
}

// One kernel would compute every operand at every point, and then select. These each store one in its place.
Schedule operand_by_operand(const Graph& graph, const Device& device, Order order) {
  const NodeId store = graph.outputs[0].node;
  const Node& concat = graph[graph[store].operands[0]];
  const int axis = concat.as<Concat>().axis;
  Schedule schedule;
  int64_t start = 0;
  for (const NodeId operand : concat.operands) {
    Graph part = graph;
    part.nodes[store].operands = {operand};
    part.nodes[store].shape = graph[operand].shape;
    Domain domain = build_domain(without_dead_nodes(std::move(part)), {}, order, Processor::Cpu);
    for (Instruction& instruction : domain.instructions) {
      if (instruction.writes())
        instruction.index = instruction.index + start * graph[store].as<Store>().strides[axis];
    }
    add_kernel(schedule, std::move(domain), device);
    start += graph[operand].shape[axis];
  }
  return schedule;
}

}  // namespace

Device cpu_device() { return {.name = "cpu", .bytes_per_microsecond = kBytesPerMicrosecond}; }

std::vector<DimSet> nest_levels(const Domain& domain) {
  std::vector<DimSet> nests = {domain.all_dims()};
  for (const Instruction& instruction : domain.instructions) {
    if (instruction.root >= 0 && instruction.kind != InstructionKind::Count)
      nests.insert(nests.end(), {instruction.loop_dims, instruction.loop_dims & ~instruction.reduced_dims});
  }
  std::ranges::sort(nests);
  std::vector<DimSet> levels;
  DimSet outside = 0;
  for (const DimSet nest : nests) {
    if ((outside & ~nest) != 0) throw Refused("their loops cannot be nested");
    if (nest != outside) levels.push_back(nest & ~outside);
    outside = nest;
  }
  return levels;
}

double cpu_microseconds(int instructions, int64_t points) {
  return (kInstructionsToInterpret + instructions) * static_cast<double>(points) /
         kInstructionsPerMicrosecond;
}

bool is_lone_sort(const Graph& graph) {
  return graph.size() == 3 && graph[0].is<Input>() && graph[1].is<ArgSort>() && graph.outputs.size() == 1;
}

Schedules cpu_schedules(const Graph& graph, const Device& device, Order order) {
  if (is_lone_sort(graph)) {
    const Body body{std::make_shared<const Domain>(Domain{.graph = graph}), {}, {{0}, {1}}};
    Schedule sort{.microseconds = cpu_microseconds(kInstructionsToSort, graph[0].elements())};
    sort.launches.push_back({{body}});
    return {{std::move(sort)}, {{}}};
  }
  if (std::ranges::any_of(graph.nodes, &Node::is<ArgSort>)) return {.refusal = "a sort runs by itself"};
  try {
    Schedule best;
    add_kernel(best, build_domain(graph, {}, order, Processor::Cpu), device);
    if (only_stores_a_concat(graph)) {
      Schedule separate = operand_by_operand(graph, device, order);
      if (separate.microseconds < best.microseconds) best = std::move(separate);
    }
    return {{std::move(best)}, {{}}};
  } catch (const Refused& refused) {
    return {.refusal = refused.what()};
  }
}

}  // namespace fusewright
