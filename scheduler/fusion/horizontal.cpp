#include "scheduler/fusion/horizontal.h"

#include <algorithm>
#include <map>

#include "scheduler/cost/model.h"
#include "scheduler/domain/domain.h"
#include "scheduler/fusion/segmenter.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

// A kernel that runs for this many launches' time gains little by sharing one.
constexpr double kMaxMemberLaunches = 24;
// All that a bundle writes is alive at once.
constexpr int64_t kMaxBytesWritten = int64_t{256} << 20;
// Every driver takes 4096 bytes of parameters.
constexpr int kMaxTableWords = 512;
// The code of all structures is compiled together, on one thread.
constexpr int kMaxDistinctValues = 400;
constexpr int kFusionsTried = 6;
// Across a call, or further than this, only groups that need nothing or feed nothing may meet.
constexpr int kMaxDistance = 512;

int index_words(const Index& index) {
  int words = index.constant() != 0 ? 1 : 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    words += (atom.is_variable() ? 2 : 5 + index_words(*atom.base)) - (std::abs(coefficient) == 1 ? 1 : 0);
  }
  return words;
}

struct Load {
  int64_t bytes_written = 0;
  int words = 0;
  int64_t shared_bytes = 0;
  std::map<size_t, int> values_by_structure;

  Load plus(const Load& other) const {
    Load sum{bytes_written + other.bytes_written, words + other.words, shared_bytes + other.shared_bytes,
             values_by_structure};
    sum.values_by_structure.insert(other.values_by_structure.begin(), other.values_by_structure.end());
    return sum;
  }

  bool fits() const {
    int values = 0;
    for (const auto& structure : values_by_structure) values += structure.second;
    return bytes_written <= kMaxBytesWritten && words <= kMaxTableWords && shared_bytes <= kMaxSharedBytes &&
           values <= kMaxDistinctValues;
  }
};

Load load_of(const Subgraph& piece, const Schedule& schedule) {
  Load load;
  for (const Output& output : piece.graph.outputs) load.bytes_written += piece.graph[output.node].bytes();
  for (const Launch& launch : schedule.launches) {
    const Body& body = launch.bodies[0];
    load.words = std::max(load.words, table_words(body));
    load.shared_bytes = std::max<int64_t>(load.shared_bytes, body.tile.shared_bytes);
    size_t structure = 0;
    for (const Instruction& value : body.domain->values) {
      structure = mix_hash(mix_hash(structure, static_cast<size_t>(value.op)), value.index.complexity());
    }
    load.values_by_structure[structure] = length(body.domain->values);
  }
  return load;
}

class HorizontalFuser {
 public:
  HorizontalFuser(GroupGraph& order, const SubgraphExtractor& extractor, ScheduleCache& alone,
                  ScheduleCache& shared)
      : graph_(extractor.graph()), order_(order), extractor_(extractor), alone_(alone), shared_(shared) {}

  std::vector<HorizontalFusion> run() && {
    const std::vector<GroupId> groups = order_.in_order();
    int calls = 0;
    for (const GroupId group : groups) {
      calls += graph_[group].is<Opaque>() ? 1 : 0;
      open_[group] = {.bundle = {order_.members(group)}, .calls_before = calls};
      if (groups.size() > 1 && needs_kernel(graph_, group)) offer(group);
    }
    std::vector<HorizontalFusion> bundles;
    for (const GroupId group : order_.in_order()) bundles.push_back(std::move(open_[group].bundle));
    return bundles;
  }

 private:
  struct Open {
    HorizontalFusion bundle;
    Load load;
    int calls_before = 0;
    bool reads_only_inputs = true;
    bool feeds_nothing = true;
  };

  void offer(GroupId group) {
    const Subgraph piece = extractor_.cut(order_.members(group));
    const double launch = merge_microseconds(alone_.device(), 0);
    const std::vector<Schedule>& own = alone_[piece.graph].ranked;
    if (own.empty() || own[0].microseconds > kMaxMemberLaunches * launch) return;
    const std::vector<Schedule>& as_member = shared_[piece.graph].ranked;
    if (as_member.empty() ||
        as_member[0].microseconds > own[0].microseconds + launch * length(as_member[0].launches))
      return;
    Open& entry = open_[group];
    entry.load = load_of(piece, as_member[0]);
    entry.reads_only_inputs = order_.is_source(group);
    entry.feeds_nothing = order_.is_sink(group);
    const int oldest = std::max(length(candidates_) - kFusionsTried, 0);
    for (int k = length(candidates_) - 1; k >= oldest; --k) {
      if (!join(candidates_[k], group)) continue;
      std::rotate(candidates_.begin() + k, candidates_.begin() + k + 1, candidates_.end());
      return;
    }
    candidates_.push_back(group);
  }

  bool join(GroupId host, GroupId guest) {
    Open& into = open_[host];
    const Open& other = open_[guest];
    const int distance = order_.position(guest) - order_.position(host);
    const bool is_near = into.calls_before == other.calls_before && distance <= kMaxDistance;
    const bool at_start = into.reads_only_inputs && other.reads_only_inputs;
    const bool at_end = into.feeds_nothing && other.feeds_nothing;
    if (distance < 0 || !(is_near || at_start || at_end)) return false;
    Load load = into.load.plus(other.load);
    if (!load.fits() || order_.feeds(host, guest) || order_.has_group_between(host, guest)) return false;
    order_.merge(host, guest);
    into.bundle.push_back(other.bundle[0]);
    into.load = std::move(load);
    into.reads_only_inputs = at_start;
    into.feeds_nothing = at_end;
    return true;
  }

  const Graph& graph_;
  GroupGraph& order_;
  const SubgraphExtractor& extractor_;
  ScheduleCache& alone_;
  ScheduleCache& shared_;
  std::map<GroupId, Open> open_;
  std::vector<GroupId> candidates_;  // the last to have been joined is last
};

}  // namespace

int table_words(const Body& body) {
  const Domain& domain = *body.domain;
  int words = 4 + 3 * domain.rank() + length(domain.tensors);
  Indices seen;
  for (const Instruction& value : domain.values) {
    words += (value.from_sizes ? 1 : 0) + (value.kind == InstructionKind::Checked || value.partial ? 2 : 0);
    if (std::ranges::count(seen, value.index) == 0) words += index_words(seen.emplace_back(value.index));
  }
  return words;
}

std::vector<HorizontalFusion> fuse_horizontally(GroupGraph& order, const SubgraphExtractor& extractor,
                                                ScheduleCache& alone, ScheduleCache& shared) {
  return HorizontalFuser(order, extractor, alone, shared).run();
}

void add_to_fusion(Schedule& bundle, Schedule member, const Device& device) {
  const size_t saved = std::min(bundle.launches.size(), member.launches.size());
  bundle.launches.resize(std::max(bundle.launches.size(), member.launches.size()));
  for (size_t number = 0; number < member.launches.size(); ++number) {
    Body& body = bundle.launches[number].bodies.emplace_back(std::move(member.launches[number].bodies[0]));
    for (Location& location : body.tensors) {
      if (location.buffer == kWorkspace) location.byte_offset += bundle.workspace_bytes;
    }
  }
  bundle.workspace_bytes += member.workspace_bytes;
  bundle.microseconds +=
      std::max(member.microseconds - static_cast<double>(saved) * merge_microseconds(device, 0), 0.0);
}

}  // namespace fusewright
