#include "scheduler/fusion/horizontal.h"

#include <algorithm>
#include <map>
#include <set>

#include "scheduler/cost/model.h"
#include "scheduler/domain/domain.h"
#include "scheduler/fusion/segmenter.h"
#include "scheduler/hardware.h"
#include "scheduler/search/cpu_schedule.h"
#include "scheduler/tensor_cores/fragments.h"

namespace fusewright {
namespace {

// A kernel that runs longer than this many launch overheads gains little from sharing a launch.
constexpr double kMaxMemberLaunches = 24;
// All outputs of a fusion are live at once.
constexpr int64_t kMaxBytesWritten = int64_t{256} << 20;
// Bounds compile time. Members with the same structure share their code, and count once.
constexpr int kMaxDistinctInstructions = 400;
constexpr int kFusionsTried = 6;
constexpr int kMaxChainWords = 96;    // the offsets of the loads of a chain (domain/chains.h)
constexpr int kProductLoopWords = 8;  // the bounds of the loops and coordinates on tensor cores
// Across a call, or further apart than this, groups fuse only if both read only inputs or both feed nothing.
constexpr int kMaxDistance = 512;
constexpr int64_t kMaxEarlyGrowth = int64_t{1} << 20;  // bytes

// An upper bound on the parameters that an index needs: its offset, strides, divisors and magic numbers.
int index_words(const Index& index) {
  int words = index.constant() != 0 ? 1 : 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    words += (atom.is_variable() ? 2 : 5 + index_words(*atom.base)) - (std::abs(coefficient) == 1 ? 1 : 0);
  }
  return words;
}

// Those of the indices in a product's fragments. Equal numbers share a parameter.
int fragment_words(const Body& body) {
  const Domain& domain = *body.domain;
  const FragmentShape shape = body.tile.tensor_cores.fragment;
  std::vector<Fragment> fragments = {plan_fragment(domain, &Product::matrix, shape),
                                     plan_fragment(domain, &Product::thin, shape)};
  for (const InstructionId id : statistics_of(domain)) fragments.push_back(plan_statistic(domain, id));
  std::set<Index> parts;
  const auto add = [&](const Index& index) { parts.insert({index.constant(), index - index.constant()}); };
  for (const Fragment& fragment : fragments) {
    for (const VectorLoad& vector : fragment.vectors) add(vector.offset - vector.near_offset());
    for (InstructionId id = 0; id < length(fragment.values); ++id) {
      if (!fragment.places.contains(id)) add(fragment.values[id].index);
    }
  }
  int words = kProductLoopWords;
  for (const Index& part : parts) words += index_words(part);
  return words;
}

// What a fusion uses of each limit above.
struct Footprint {
  int64_t bytes_written = 0;
  int words = 0;
  int64_t shared_bytes = 0;
  std::map<size_t, int> instructions_by_structure;

  Footprint plus(const Footprint& other) const {
    Footprint sum{bytes_written + other.bytes_written, words + other.words, shared_bytes + other.shared_bytes,
                  instructions_by_structure};
    sum.instructions_by_structure.insert(other.instructions_by_structure.begin(),
                                         other.instructions_by_structure.end());
    return sum;
  }

  bool fits() const {
    int instructions = 0;
    for (const auto& structure : instructions_by_structure) instructions += structure.second;
    return bytes_written <= kMaxBytesWritten && words <= kMaxParameterWords &&
           shared_bytes <= kMaxSharedBytes && instructions <= kMaxDistinctInstructions;
  }
};

Footprint footprint_of(const Subgraph& subgraph, const Schedule& schedule) {
  Footprint footprint;
  for (const Output& output : subgraph.graph.outputs)
    footprint.bytes_written += subgraph.graph[output.node].bytes();
  for (const Launch& launch : schedule.launches) {
    const Body& body = launch.bodies[0];
    footprint.words = std::max(footprint.words, parameter_words(body));
    footprint.shared_bytes = std::max<int64_t>(footprint.shared_bytes, body.tile.shared_bytes);
    size_t structure = 0;
    for (const Instruction& instruction : body.domain->instructions) {
      structure =
          mix_hash(mix_hash(structure, static_cast<size_t>(instruction.op)), instruction.index.complexity());
    }
    footprint.instructions_by_structure[structure] = length(body.domain->instructions);
  }
  return footprint;
}

// Whether it writes far more than it reads, as a large fill does. Running that early would raise the peak.
bool grows_memory(const Graph& graph) {
  int64_t growth = 0;
  for (const Output& output : graph.outputs) growth += graph[output.node].bytes();
  for (const NodeId input : graph.inputs) growth -= graph[input].bytes();
  return growth > kMaxEarlyGrowth;
}

class HorizontalFuser {
 public:
  HorizontalFuser(GroupGraph& groups, const SubgraphExtractor& extractor, ScheduleCache& standalone,
                  ScheduleCache& horizontal)
      : graph_(extractor.graph()),
        groups_(groups),
        extractor_(extractor),
        standalone_(standalone),
        horizontal_(horizontal) {}

  std::vector<HorizontalFusion> run() && {
    const std::vector<GroupId> ordered = groups_.in_order();
    int calls = 0;
    for (const GroupId group : ordered) {
      calls += graph_[group].is<Opaque>() ? 1 : 0;
      open_[group] = {.fusion = {groups_.members(group)}, .calls_before = calls};
      if (ordered.size() > 1 && !is_cpu(standalone_.device()) && needs_kernel(graph_, group)) offer(group);
    }
    std::vector<HorizontalFusion> steps;
    for (const GroupId group : groups_.in_order()) steps.push_back(std::move(open_[group].fusion));
    return steps;
  }

 private:
  struct OpenFusion {
    HorizontalFusion fusion;
    Footprint footprint;
    int calls_before = 0;
    bool reads_only_inputs = true;
    bool feeds_nothing = true;
  };

  void offer(GroupId group) {
    const Subgraph subgraph = extractor_.extract(groups_.members(group));
    const double launch = launch_microseconds(standalone_.device());
    const std::vector<Schedule>& own = standalone_[subgraph.graph].ranked;
    if (own.empty() || own[0].microseconds > kMaxMemberLaunches * launch) return;
    const std::vector<Schedule>& as_member = horizontal_[subgraph.graph].ranked;
    if (as_member.empty()) return;
    // A product that leaves most of the device idle is quicker than its estimate, once others fill the rest.
    const Body& body = as_member[0].launches[0].bodies[0];
    const bool leaves_room =
        !body.domain->products.empty() && 2 * body.tile.blocks() <= standalone_.device().multiprocessors;
    const int launches = length(as_member[0].launches) + (leaves_room ? 1 : 0);
    if (as_member[0].microseconds > own[0].microseconds + launch * launches) return;
    OpenFusion& entry = open_[group];
    entry.footprint = footprint_of(subgraph, as_member[0]);
    entry.reads_only_inputs = groups_.is_source(group) && !grows_memory(subgraph.graph);
    entry.feeds_nothing = groups_.is_sink(group);
    const int oldest = std::max(length(candidates_) - kFusionsTried, 0);
    for (int k = length(candidates_) - 1; k >= oldest; --k) {
      if (!join(candidates_[k], group)) continue;
      std::rotate(candidates_.begin() + k, candidates_.begin() + k + 1, candidates_.end());
      return;
    }
    candidates_.push_back(group);
  }

  bool join(GroupId earlier, GroupId later) {
    OpenFusion& into = open_[earlier];
    const OpenFusion& other = open_[later];
    const int distance = groups_.position(later) - groups_.position(earlier);
    const bool is_near = into.calls_before == other.calls_before && distance <= kMaxDistance;
    const bool at_start = into.reads_only_inputs && other.reads_only_inputs;
    const bool at_end = into.feeds_nothing && other.feeds_nothing;
    if (distance < 0 || !(is_near || at_start || at_end)) return false;
    Footprint footprint = into.footprint.plus(other.footprint);
    if (!footprint.fits() || groups_.feeds(earlier, later) || groups_.has_group_between(earlier, later))
      return false;
    groups_.merge(earlier, later);
    into.fusion.push_back(other.fusion[0]);
    into.footprint = std::move(footprint);
    into.reads_only_inputs = at_start;
    into.feeds_nothing = at_end;
    return true;
  }

  const Graph& graph_;
  GroupGraph& groups_;
  const SubgraphExtractor& extractor_;
  ScheduleCache& standalone_;
  ScheduleCache& horizontal_;
  std::map<GroupId, OpenFusion> open_;
  std::vector<GroupId> candidates_;  // most recently joined last
};

}  // namespace

int parameter_words(const Body& body) {
  const Domain& domain = *body.domain;
  int words = 4 + 3 * domain.rank() + length(domain.tensors);
  if (domain.for_tensor_cores) words += domain.chain ? kMaxChainWords : fragment_words(body);
  Indices seen;
  for (const Instruction& instruction : domain.instructions) {
    words += (instruction.from_sizes ? 1 : 0) +
             (instruction.kind == InstructionKind::CheckedIndex || instruction.partial ? 2 : 0);
    if (std::ranges::count(seen, instruction.index) == 0)
      words += index_words(seen.emplace_back(instruction.index));
  }
  return words;
}

std::vector<HorizontalFusion> fuse_horizontally(GroupGraph& groups, const SubgraphExtractor& extractor,
                                                ScheduleCache& standalone, ScheduleCache& horizontal) {
  return HorizontalFuser(groups, extractor, standalone, horizontal).run();
}

void add_to_fusion(Schedule& fusion, Schedule member, const Device& device) {
  const size_t saved = std::min(fusion.launches.size(), member.launches.size());
  fusion.launches.resize(std::max(fusion.launches.size(), member.launches.size()));
  for (size_t number = 0; number < member.launches.size(); ++number) {
    Body& body = fusion.launches[number].bodies.emplace_back(std::move(member.launches[number].bodies[0]));
    for (Location& location : body.tensors) {
      if (location.buffer == kWorkspace) location.byte_offset += fusion.workspace_bytes;
    }
  }
  fusion.workspace_bytes += member.workspace_bytes;
  fusion.microseconds +=
      std::max(member.microseconds - static_cast<double>(saved) * launch_microseconds(device), 0.0);
}

}  // namespace fusewright
