#include "scheduler/plan_text.h"

#include <numeric>

#include "ir/printer.h"
#include "ir/support/text.h"
#include "scheduler/domain/domain.h"
#include "scheduler/tensor_cores/fragments.h"
#include "scheduler/tiling/tile_kinds.h"

namespace fusewright {
namespace {

constexpr size_t kMaxOperationsShown = 24;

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

std::string tensor_core_text(const Tile& tile) {
  const TensorCoreTile& cores = tile.tensor_cores;
  return text("warps of ", cores.row_tiles * kMmaRows, " rows, ", cores.term_warps, " along the terms",
              tile.cluster() > 1 ? text(" in each of ", tile.cluster(), " blocks") : "", "; ", cores.unroll,
              " fragments of ", cores.fragment.rows, " x ", cores.fragment.terms,
              cores.fragment.pair_distance > 1 ? ", interleaved" : "",
              cores.prefetches_thin ? ", both operands ahead" : "");
}

std::string chain_text(const Tile& tile) {
  const TensorCoreTile& cores = tile.tensor_cores;
  return text("two products in one pass, ", kMmaLanes * cores.fragment.terms,
              " terms to a warp; fragments of 1 x ", cores.inner_fragment.terms, " and ", cores.fragment.rows,
              " x ", cores.fragment.terms, tile.cluster() > 1 ? text("; clusters of ", tile.cluster()) : "");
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
  std::vector<std::string_view> kinds;
  for (const TileKind kind : kinds_of(*body.domain, body.tile)) {
    if (kind < TileKind::Unrolled) kinds.push_back(name_of(kind));  // the levels show the rest
  }
  std::vector<std::string> parts = {join(kinds)};
  if (body.domain->chain) {
    parts.push_back(chain_text(body.tile));
  } else if (body.tile.tensor_cores.is_used()) {
    parts.push_back(tensor_core_text(body.tile));
  } else {
    for (int d = body.domain->rank() - 1; d >= 0; --d)
      parts.push_back(split_text(*body.domain, body.tile, d));
  }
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
      if (!call->reason.empty() && plan.device.architecture > 0)
        out += text("  not generated: ", call->reason, '\n');
    } else {
      out += "allocate an empty tensor\n";
    }
  }
  return out;
}

}  // namespace fusewright
