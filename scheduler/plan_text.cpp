#include "scheduler/plan_text.h"

#include <algorithm>
#include <numeric>

#include "ir/printer.h"
#include "ir/support/text.h"
#include "scheduler/domain/dimensions.h"
#include "scheduler/domain/domain.h"
#include "scheduler/plan.h"

namespace fusewright {
namespace {

constexpr size_t kMaxOperationsShown = 24;

// Whether two full-size accesses are contiguous along different dimensions.
bool transposes(const Domain& domain) {
  DimSet contiguous = 0;
  for (const Instruction& access : domain.instructions) {
    if (!access.accesses_memory() || access.dims != domain.all_dims()) continue;
    for (int d = 0; d < domain.rank(); ++d) contiguous |= stride_along(access.index, d) == 1 ? dim_bit(d) : 0;
  }
  return (contiguous & (contiguous - 1)) != 0;
}

std::vector<std::string> kinds_of(const Domain& domain, const Tile& tile) {
  const auto any = [&](auto holds) { return std::ranges::any_of(domain.instructions, holds); };
  const auto finishes_in_iteration = [&](const Instruction& v) {
    return v.kind == InstructionKind::Reduce && !contains(v.reduced_dims, tile.serial);
  };
  std::vector<std::string> kinds;
  if (domain.reduced_dims() == 0) {
    kinds.emplace_back("pointwise");
  } else if (tile.serial < 0) {
    kinds.emplace_back("held");
  } else {
    kinds.emplace_back(any(finishes_in_iteration) && tile.splits[tile.serial].grid > 1 ? "persistent"
                                                                                       : "streamed");
  }
  if (any([](const Instruction& v) { return v.kind == InstructionKind::SegmentedReduce; }))
    kinds.emplace_back("segmented");
  if (domain.scanned_dims() != 0) kinds.emplace_back("scan");
  if (any([](const Instruction& v) { return v.partial; })) kinds.emplace_back("split");
  if (transposes(domain)) kinds.emplace_back("transposed");
  if (tile.cluster() > 1) kinds.emplace_back("cluster");
  if (tile.peels) kinds.emplace_back("peeled");
  if (tile.staged.any()) kinds.emplace_back("staged");
  if (tile.patched.any()) kinds.emplace_back("patched");
  if (tile.prefetch) kinds.emplace_back("prefetch");
  if (tile.keeps == Keeps::Results) kinds.emplace_back("keeps results");
  return kinds;
}

// Outermost level first.
std::string split_text(const Domain& domain, const Tile& tile, int d) {
  const Split& split = tile.splits[d];
  std::vector<std::string> levels;
  if (d == tile.serial) levels.emplace_back("loop");
  if (!contains(domain.cluster_local_dims(), d)) levels.emplace_back("grid");
  for (const auto& [count, level] : {std::pair(split.unroll, "unrolled"),
                                     {split.cluster, "blocks"},
                                     {split.threads, "threads"},
                                     {split.vector, "elements"}}) {
    if (count > 1) levels.push_back(text(count, ' ', level));
  }
  return text('d', d, " = ", join(levels, " x "));
}

std::string operations_text(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.is<Input>() || node.is<View>() || node.is<Constant>() || node.is<Cast>() || node.is<Store>() ||
        node.is<Result>())
      continue;
    names.push_back(operation_name(node));
  }
  if (names.size() > kMaxOperationsShown) {
    const size_t hidden = names.size() - kMaxOperationsShown;
    names.resize(kMaxOperationsShown);
    names.push_back(text("and ", hidden, " more"));
  }
  return names.empty() ? "copy" : join(names);
}

std::string segment_text(const Graph& graph, const Segment& segment, int rank) {
  const Schedule& schedule = segment.schedules.at(rank);
  std::string out = text(operations_text(graph, segment.nodes), " (about ",
                         fixed_digits(schedule.microseconds, 1), " us)\n");
  for (const Launch& launch : schedule.launches) {
    if (launch.bodies.size() > 1) out += text("  kernel ", launch_text(launch), '\n');
    for (const Body& body : launch.bodies) {
      const Shape outermost_first(body.domain->extents.rbegin(), body.domain->extents.rend());
      out += text(launch.bodies.size() > 1 ? "    group" : "  kernel", " over ", join(outermost_first, " x "),
                  " in ", body.tile.blocks(), " blocks: ", tile_text(body), '\n');
    }
  }
  return out;
}

}  // namespace

std::string operations_text(const Graph& graph) {
  std::vector<NodeId> all(graph.size());
  std::iota(all.begin(), all.end(), 0);
  return operations_text(graph, all);
}

std::string tile_text(const Body& body) {
  std::vector<std::string> parts = {join(kinds_of(*body.domain, body.tile))};
  for (int d = body.domain->rank() - 1; d >= 0; --d) parts.push_back(split_text(*body.domain, body.tile, d));
  parts.push_back(text("blocks of ", body.tile.threads()));
  return join(parts, "; ");
}

std::string launch_text(const Launch& launch) {
  if (launch.bodies.size() == 1) return tile_text(launch.bodies[0]);
  return text("shared by ", launch.bodies.size(), " independent groups");
}

std::string plan_text(const Plan& plan, const std::vector<int>& chosen) {
  std::string out = text("plan for ", plan.device.name, '\n');
  std::vector<std::string> reasons(plan.steps.size());
  for (const Refusal& refusal : plan.refusals) {
    reasons[refusal.second_step] +=
        text("  split from step ", refusal.first_step, ": ", refusal.reason, '\n');
  }
  for (size_t number = 0; number < plan.steps.size(); ++number) {
    const auto& action = plan.steps[number].action;
    out += text("step ", number, ": ");
    if (const auto* segment = std::get_if<Segment>(&action)) {
      out += segment_text(plan.graph, *segment, chosen.empty() ? 0 : chosen[number]) + reasons[number];
    } else if (const auto* call = std::get_if<Call>(&action)) {
      out += text("call ", call->callee.name, '\n');
    } else {
      out += "allocate an empty tensor\n";
    }
  }
  return out;
}

}  // namespace fusewright
