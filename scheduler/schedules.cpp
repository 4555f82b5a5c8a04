#include "scheduler/schedules.h"

#include <algorithm>
#include <set>

#include "scheduler/cost.h"
#include "scheduler/domain.h"
#include "scheduler/tile_search.h"
#include "scheduler/two_steps.h"

namespace fusewright {
namespace {

// A second step is only built for tiles whose rough figure comes this near to the best so far.
constexpr double kSecondStepMargin = 1.25;

constexpr double kFloorMargin = 1.06;

Launch launch_of(Body body) { return {{std::move(body)}}; }

class Ranking {
 public:
  Ranking(const Graph& graph, const Device& device, int count, bool shares_launch, Order order,
          const std::vector<std::string>& filter)
      : graph_(graph),
        device_(device),
        count_(count),
        shares_launch_(shares_launch),
        order_(order),
        filter_(filter) {}

  Schedules run() && {
    try {
      const auto whole = std::make_shared<const Domain>(build_domain(graph_, {}, order_));
      add_single_kernels(whole);
      for (const std::vector<NodeId>& reductions : shareable_reductions(*whole)) {
        if (!is_near_floor(*whole)) add_two_steps(reductions);
      }
      if (result_.ranked.empty() && result_.refusal.empty()) {
        result_.refusal = "no tile holds all that their reductions need at once";
      }
    } catch (const Refused& refused) {
      result_.refusal = refused.what();
    }
    return std::move(result_);
  }

 private:
  std::vector<RankedTile> tiles_of(const std::shared_ptr<const Domain>& domain) const {
    const auto passes = [&](const Tile& tile) {
      const std::string description = tile_text({domain, tile});
      return std::ranges::all_of(filter_,
                                 [&](auto& word) { return description.find(word) != std::string::npos; });
    };
    TileQuery query{count_, shares_launch_};
    if (!filter_.empty()) query.filter = passes;
    return rank_tiles(*domain, device_, query);
  }

  void add_single_kernels(const std::shared_ptr<const Domain>& domain) {
    std::vector<Location> tensors(domain->tensors.size());
    for (int tensor = 0; tensor < length(tensors); ++tensor) tensors[tensor].buffer = tensor;
    for (const auto& [tile, time, rough] : tiles_of(domain))
      add({{launch_of({domain, tile, tensors})}, 0, time});
  }

  // Whether every schedule in hand is as quick as one with a second step could be.
  bool is_near_floor(const Domain& domain) const {
    double bytes = 0;
    for (const KernelTensor& tensor : domain.tensors) {
      bytes += static_cast<double>(std::min(tensor.span, domain.points(domain.all_dims())) *
                                   size_of(tensor.dtype));
    }
    return length(result_.ranked) == count_ &&
           result_.ranked.back().microseconds < second_step_microseconds(device_, bytes * kFloorMargin);
  }

  // For each dimension, the reductions that cross it.
  std::set<std::vector<NodeId>> shareable_reductions(const Domain& domain) const {
    std::set<std::vector<NodeId>> sets;
    for (int d = 0; d < domain.rank(); ++d) {
      std::vector<NodeId> nodes;
      for (const Value& value : domain.values) {
        if (value.kind == ValueKind::Reduce && contains(value.across, d))
          nodes.push_back(domain.roots[value.root]);
      }
      if (!nodes.empty()) sets.insert(std::move(nodes));
    }
    return sets;
  }

  void add_two_steps(const std::vector<NodeId>& reductions) {
    try {
      const TwoSteps steps(graph_, reductions);
      const auto first = std::make_shared<const Domain>(steps.first_domain(order_));
      for (const auto& [tile, time, rough] : tiles_of(first)) {
        if (length(result_.ranked) == count_ && time > result_.ranked.back().microseconds * kSecondStepMargin)
          break;
        SecondStep step = steps.second_step(*first, tile);
        const auto second = std::make_shared<const Domain>(build_domain(std::move(step.graph), {}, order_));
        for (const RankedTile& merge : rank_tiles(*second, device_, {1, shares_launch_})) {
          add({{launch_of({first, tile, step.first_tensors}),
                launch_of({second, merge.tile, step.second_tensors})},
               step.workspace_bytes,
               time - rough + merge.microseconds});
        }
      }
    } catch (const Refused& refused) {
      result_.refusal = refused.what();
    }
  }

  void add(Schedule schedule) {
    std::vector<Schedule>& ranked = result_.ranked;
    const auto place = std::ranges::upper_bound(ranked, schedule.microseconds, {}, &Schedule::microseconds);
    ranked.insert(place, std::move(schedule));
    if (length(ranked) > count_) ranked.pop_back();
  }

  const Graph& graph_;
  const Device& device_;
  int count_;
  bool shares_launch_;
  Order order_;
  const std::vector<std::string>& filter_;
  Schedules result_;
};

}  // namespace

const Schedules& ScheduleCache::operator[](const Graph& graph) {
  if (const auto known = known_.find(graph); known != known_.end()) return known->second;
  const int count = options_.schedules_kept + options_.skip_schedules;
  Schedules schedules =
      Ranking(graph, device_, count, shares_launch_, options_.order, options_.tile_filter).run();
  if (schedules.ranked.empty() && !options_.tile_filter.empty()) {
    schedules = Ranking(graph, device_, count, shares_launch_, options_.order, {}).run();
  }
  std::vector<Schedule>& ranked = schedules.ranked;
  if (!ranked.empty())
    ranked.erase(ranked.begin(), ranked.begin() + options_.skip_schedules % length(ranked));
  return known_.emplace(graph, std::move(schedules)).first->second;
}

}  // namespace fusewright
