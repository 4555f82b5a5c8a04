#include "scheduler/search/schedules.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "ir/passes/chains.h"
#include "scheduler/cost/model.h"
#include "scheduler/domain/domain.h"
#include "scheduler/search/chain_tiles.h"
#include "scheduler/search/cpu_schedule.h"
#include "scheduler/search/product_tiles.h"
#include "scheduler/search/retarget.h"
#include "scheduler/search/split_reduction.h"
#include "scheduler/search/tile_cache.h"

namespace fusewright {
namespace {

// A merge kernel is built only for tiles whose rough estimate is within this factor of the top k.
constexpr double kMergeKernelMargin = 1.25;

// A split reduction is assumed to take at least this multiple of a copy's time.
constexpr double kMinSplitToCopyRatio = 1.06;

bool is_exchange(const Node& node) { return node.is<View>() && node.as<View>().is_exchange; }

// The fallback if no tile keeps a butterfly's partners in one warp: each thread recomputes its partners.
Graph without_exchanges(Graph graph) {
  for (Node& node : graph.nodes) {
    if (is_exchange(node)) std::get<View>(node.operation).is_exchange = false;
  }
  return graph;
}

Launch launch_of(Body body) { return {{std::move(body)}}; }

Schedule single_kernel(const std::shared_ptr<const Domain>& domain, const RankedTile& ranked) {
  std::vector<Location> tensors(domain->tensors.size());
  for (int tensor = 0; tensor < length(tensors); ++tensor) tensors[tensor].buffer = tensor;
  return {{launch_of({domain, ranked.tile, tensors})}, 0, ranked.microseconds};
}

using TileChooser = std::function<std::optional<RankedTile>(const std::shared_ptr<const Domain>&)>;

std::optional<Schedule> split_schedule(const SplitReduction& split,
                                       const std::shared_ptr<const Domain>& first, const RankedTile& ranked,
                                       const TileChooser& choose_merge_tile) {
  MergeKernel merge_kernel = split.merge_kernel(*first, ranked.tile);
  const auto second =
      std::make_shared<const Domain>(build_domain(std::move(merge_kernel.graph), {}, first->order));
  const std::optional<RankedTile> merge = choose_merge_tile(second);
  if (!merge) return std::nullopt;
  return Schedule{{launch_of({first, ranked.tile, merge_kernel.partial_tensors}),
                   launch_of({second, merge->tile, merge_kernel.merge_tensors})},
                  merge_kernel.workspace_bytes,
                  ranked.microseconds - ranked.merge_microseconds + merge->microseconds};
}

class Ranking {
 public:
  Ranking(const Graph& graph, const Device& device, TileCache& cache, TileQuery query, Order order)
      : graph_(graph), device_(device), cache_(cache), query_(std::move(query)), order_(order) {}

  Schedules run() && {
    const bool has_product = has_tensor_core_product(graph_, device_, order_);
    if (has_product) add_product_schedules();
    // Other tiles would sum in another order.
    if ((!has_product || order_ == Order::Free) && !has_online_product(graph_)) add_other_schedules();
    return std::move(result_);
  }

 private:
  void add_product_schedules() {
    try {
      const auto whole = std::make_shared<const Domain>(build_product_domain(graph_, {}, order_));
      for (const RankedTile& ranked : tiles_of(whole)) add(single_kernel(whole, ranked), {});
      if (order_ == Order::Fixed || is_near_copy_speed(*whole)) return;
      for (const std::vector<NodeId>& sums : splittable_reductions(*whole)) add_split_schedules(sums, true);
    } catch (const Refused& refused) {
      if (order_ == Order::Fixed) result_.refusal = refused.what();
    }
  }

  void add_other_schedules() {
    try {
      const auto whole = std::make_shared<const Domain>(build_domain(graph_, {}, order_));
      for (const RankedTile& ranked : tiles_of(whole)) add(single_kernel(whole, ranked), {});
      if (!is_near_copy_speed(*whole) && !query_.shares_launch) add_with_rows_cut(*whole);
      for (const std::vector<NodeId>& reductions : splittable_reductions(*whole)) {
        if (!is_near_copy_speed(*whole)) add_split_schedules(reductions, false);
      }
      if (result_.ranked.empty() && result_.refusal.empty()) {
        result_.refusal = "no tile can hold all the data that their reductions need at once";
      }
    } catch (const Refused& refused) {
      result_.refusal = refused.what();
    }
  }

  std::vector<RankedTile> tiles_of(const std::shared_ptr<const Domain>& domain) const {
    if (domain->chain) return rank_chain_tiles(*domain, device_, query_);
    if (domain->for_tensor_cores) return rank_product_tiles(*domain, device_, query_);
    return query_.filter.empty() ? cache_.rank(domain, query_.count) : rank_tiles(*domain, device_, query_);
  }

  // Whether the top k already beat a copy plus a second launch. No split reduction can then win, and
  // with_rows_cut() could gain little.
  bool is_near_copy_speed(const Domain& domain) const {
    double bytes = 0;
    for (const KernelTensor& tensor : domain.tensors) {
      bytes += static_cast<double>(std::min(tensor.span, domain.points(domain.all_dims())) *
                                   size_of(tensor.dtype));
    }
    return length(result_.ranked) == query_.count &&
           result_.ranked.back().microseconds <
               launch_microseconds(device_) + copy_microseconds(device_, bytes * kMinSplitToCopyRatio);
  }

  // For each dimension, the reductions along it.
  std::set<std::vector<NodeId>> splittable_reductions(const Domain& domain) const {
    std::set<std::vector<NodeId>> sets;
    // Partial results would take the memory that a running top-k is there to save.
    if (domain.running_dims() != 0) return sets;
    for (int d = 0; d < domain.rank(); ++d) {
      std::vector<NodeId> nodes;
      for (const Instruction& instruction : domain.instructions) {
        if (instruction.kind == InstructionKind::Reduce && contains(instruction.reduced_dims, d))
          nodes.push_back(domain.roots[instruction.root]);
      }
      if (!nodes.empty()) sets.insert(std::move(nodes));
    }
    return sets;
  }

  void add_with_rows_cut(const Domain& flat) {
    std::optional<Domain> cut = with_rows_cut(flat);
    if (!cut) return;
    const auto domain = std::make_shared<const Domain>(std::move(*cut));
    for (const RankedTile& ranked : tiles_of(domain)) add(single_kernel(domain, ranked), {});
  }

  void add_split_schedules(const std::vector<NodeId>& reductions, bool for_tensor_cores) {
    try {
      const SplitReduction split(graph_, reductions);
      const auto first = std::make_shared<const Domain>(for_tensor_cores ? split.partial_product_domain()
                                                                         : split.partial_domain(order_));
      const auto cheapest = [&](const std::shared_ptr<const Domain>& second) -> std::optional<RankedTile> {
        const std::vector<RankedTile>& merges = cache_.rank(second, 1);
        return merges.empty() ? std::nullopt : std::optional(merges[0]);
      };
      for (const RankedTile& ranked : tiles_of(first)) {
        const bool is_full = length(result_.ranked) == query_.count;
        if (is_full && ranked.microseconds > result_.ranked.back().microseconds * kMergeKernelMargin) break;
        if (auto schedule = split_schedule(split, first, ranked, cheapest))
          add(std::move(*schedule), reductions);
      }
    } catch (const Refused& refused) {
      result_.refusal = refused.what();
    }
  }

  void add(Schedule schedule, const std::vector<NodeId>& split_nodes) {
    std::vector<Schedule>& ranked = result_.ranked;
    const auto place = std::ranges::upper_bound(ranked, schedule.microseconds, {}, &Schedule::microseconds);
    result_.split_nodes.insert(result_.split_nodes.begin() + (place - ranked.begin()), split_nodes);
    ranked.insert(place, std::move(schedule));
    ranked.resize(std::min(length(ranked), query_.count));
    result_.split_nodes.resize(ranked.size());
  }

  const Graph& graph_;
  const Device& device_;
  TileCache& cache_;
  TileQuery query_;
  Order order_;
  Schedules result_;
};

// Retargets schedules, and builds each new domain only once.
class Retargeting {
 public:
  Retargeting(const Graph& graph, const Device& device) : graph_(graph), device_(device) {}

  std::optional<Schedule> operator()(const Schedule& old, const std::vector<NodeId>& split_nodes) {
    const auto is_reduction = [&](NodeId id) { return id < graph_.size() && graph_[id].is<Reduce>(); };
    if (!std::ranges::all_of(split_nodes, is_reduction)) return std::nullopt;
    const Body& body = old.launches[0].bodies[0];
    auto& [split, first, retargeter] = known_[{split_nodes, body.domain.get()}];
    const bool for_tensor_cores = body.domain->for_tensor_cores;
    if (!first && !split_nodes.empty()) split.emplace(graph_, split_nodes);
    if (!first && for_tensor_cores) {
      first = std::make_shared<const Domain>(split ? split->partial_product_domain()
                                                   : build_product_domain(graph_, {}, Order::Free));
    } else if (!first) {
      first =
          std::make_shared<const Domain>(split ? split->partial_domain(Order::Free) : build_domain(graph_));
      if (std::optional<Domain> cut = body.domain->cuts_rows ? with_rows_cut(*first) : std::nullopt)
        first = std::make_shared<const Domain>(std::move(*cut));
      retargeter = std::make_unique<TileRetargeter>(*body.domain, *first, device_);
    }
    const std::optional<RankedTile> ranked = first->chain ? retarget_chain_tile(body.tile, *first, device_)
                                             : for_tensor_cores
                                                 ? retarget_product_tile(body.tile, *first, device_)
                                                 : retargeter->retarget(body.tile, false);
    if (!ranked) return std::nullopt;
    if (!split) return single_kernel(first, *ranked);
    return split_schedule(*split, first, *ranked, [&](const std::shared_ptr<const Domain>& second) {
      const Body& merge = old.launches[1].bodies[0];
      return TileRetargeter(*merge.domain, *second, device_).retarget(merge.tile, true);
    });
  }

 private:
  struct PartialKernel {
    std::optional<SplitReduction> split;
    std::shared_ptr<const Domain> domain;
    std::unique_ptr<TileRetargeter> retargeter;
  };

  const Graph& graph_;
  const Device& device_;
  std::map<std::pair<std::vector<NodeId>, const Domain*>, PartialKernel> known_;
};

}  // namespace

std::optional<Schedules> retarget(const Schedules& schedules, const Graph& graph, const Device& device) {
  Schedules next;
  const bool is_chain = !schedules.ranked.empty() && schedules.ranked[0].launches[0].bodies[0].domain->chain;
  const std::optional<Graph> one_pass = is_chain ? in_one_pass_form(graph) : std::nullopt;
  if (is_chain && !one_pass) return std::nullopt;
  Retargeting retargeted(one_pass ? *one_pass : graph, device);
  try {
    for (size_t rank = 0; rank < schedules.ranked.size(); ++rank) {
      std::optional<Schedule> schedule = retargeted(schedules.ranked[rank], schedules.split_nodes[rank]);
      if (!schedule && rank == 0) return std::nullopt;
      if (!schedule) continue;
      next.ranked.push_back(std::move(*schedule));
      next.split_nodes.push_back(schedules.split_nodes[rank]);
    }
  } catch (const Refused&) {
    return std::nullopt;
  }
  return next;
}

ScheduleCache::ScheduleCache(const Device& device, PlanOptions options, bool shares_launch)
    : device_(device),
      options_(std::move(options)),
      shares_launch_(shares_launch),
      tiles_(std::make_unique<TileCache>(device, shares_launch)) {}

ScheduleCache::~ScheduleCache() = default;

const Schedules& ScheduleCache::operator[](const Graph& graph) {
  if (const auto known = known_.find(graph); known != known_.end()) return known->second;
  if (is_cpu(device_))
    return known_.emplace(graph, cpu_schedules(graph, device_, options_.order)).first->second;
  const int count = options_.schedules_kept + options_.skip_schedules;
  const auto rank = [&](const Graph& ranked, const TileFilter& filter) {
    return Ranking(ranked, device_, *tiles_, {count, shares_launch_, filter}, options_.order).run();
  };
  const auto rank_somehow = [&](const Graph& form) {
    Schedules found = rank(form, options_.tile_filter);
    if (found.ranked.empty() && !options_.tile_filter.empty()) found = rank(form, {});
    if (found.ranked.empty() && std::ranges::any_of(form.nodes, is_exchange))
      found = rank(without_exchanges(form), {});
    return found;
  };
  const std::optional<Graph> one_pass = in_one_pass_form(graph);
  Schedules schedules = one_pass ? rank_somehow(*one_pass) : Schedules();
  if (schedules.ranked.empty()) schedules = rank_somehow(graph);
  const int skipped = options_.skip_schedules % std::max(length(schedules.ranked), 1);
  schedules.ranked.erase(schedules.ranked.begin(), schedules.ranked.begin() + skipped);
  schedules.split_nodes.erase(schedules.split_nodes.begin(), schedules.split_nodes.begin() + skipped);
  return known_.emplace(graph, std::move(schedules)).first->second;
}

}  // namespace fusewright
