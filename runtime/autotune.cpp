#include "runtime/autotune.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "ir/error.h"
#include "runtime/backend.h"
#include "runtime/byte_range.h"
#include "runtime/disk_cache.h"
#include "runtime/nvrtc.h"
#include "runtime/parallel.h"
#include "runtime/stopwatch.h"

namespace fusewright {
namespace {

constexpr int kSamples = 5;
// A smaller gain may be noise, so the cost model's order stands.
constexpr double kLeastGain = 1.01;
constexpr int64_t kBufferAlignment = 512;  // as PyTorch allocates
// Short kernels run several times in a sample, each time on a set of buffers of its own.
constexpr int64_t kMaxSets = 8;
constexpr int64_t kBytesOfAllSets = int64_t{256} << 20;

int64_t aligned(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

// Gives each buffer of a segment a place in one block of scratch memory, whose first word is a fault flag.
class Layout {
 public:
  Layout(const Plan& plan, const Segment& segment) : plan_(plan) {
    int64_t workspace = 0;
    for (const Schedule& schedule : segment.schedules)
      workspace = std::max(workspace, schedule.workspace_bytes);
    place(kWorkspace, {.end = workspace}, 0);
  }

  // The result is a constant, or a pointer whose offset is from the start of the block. Thus it names no
  // buffer of the plan, and an index that is out of range does not set the device's own flag.
  Argument translate(const Argument& argument) {
    switch (argument.kind) {
      case Argument::Kind::Pointer: {
        const auto [buffer, byte_offset] = argument.location;
        return {.kind = Argument::Kind::Pointer, .location = {.byte_offset = origin(buffer) + byte_offset}};
      }
      case Argument::Kind::FaultFlag: return {.kind = Argument::Kind::Pointer};
      case Argument::Kind::Value: return {};
      default: return {.bits = argument.bits};
    }
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t origin(BufferId id) {
    if (!origins_.contains(id)) {
      const Buffer& buffer = plan_.buffers[id];
      const Graph& graph = plan_.graph;
      const int alignment =
          id < length(graph.inputs) ? graph.nodes[graph.inputs[id]].as<Input>().alignment : kMaxAlignment;
      place(id, byte_range(buffer.dtype, buffer.sizes, buffer.strides), alignment % kMaxAlignment);
    }
    return origins_.at(id);
  }

  void place(BufferId id, ByteRange range, int misalignment) {
    const int64_t origin = bytes_ + aligned(-range.begin) + misalignment;
    origins_[id] = origin;
    bytes_ = aligned(origin + range.end);
  }

  const Plan& plan_;
  std::map<BufferId, int64_t> origins_;  // of element 0
  int64_t bytes_ = kBufferAlignment;
};

struct Candidate {
  int rank = 0;
  std::vector<Kernel> kernels;  // with the arguments of a Layout
  std::vector<std::unique_ptr<LoadedKernel>> loaded;
  std::vector<float> milliseconds;
};

// Equal segments have equal contests, and so equal keys.
struct Contest {
  Segment* segment = nullptr;
  std::vector<Candidate> candidates;
  int64_t set_bytes = 0;
  std::string key;
};

std::string describe(const Kernel& kernel) {
  std::string out =
      text("kernel ", kernel.blocks, ' ', kernel.threads, kernel.launches_early ? " early" : "");
  for (const Argument& argument : kernel.arguments) {
    const bool is_pointer = argument.kind == Argument::Kind::Pointer;
    out += is_pointer ? text(" @", argument.location.byte_offset) : text(' ', argument.bits);
  }
  return text(out, '\n', kernel.source, '\n');
}

Contest contest_for(Segment& segment, const Plan& plan, Form form, const std::string& heading) {
  Contest contest{.segment = &segment, .key = heading};
  Layout layout(plan, segment);
  for (int rank = 0; rank < std::min(length(segment.schedules), kSchedulesTimed); ++rank) {
    Candidate& candidate = contest.candidates.emplace_back(Candidate{.rank = rank});
    contest.key += "schedule\n";
    for (const Launch& launch : segment.schedules[rank].launches) {
      Kernel& kernel = candidate.kernels.emplace_back(generate_kernel(launch, plan.device, form));
      for (Argument& argument : kernel.arguments) argument = layout.translate(argument);
      contest.key += describe(kernel);
    }
  }
  contest.set_bytes = layout.bytes();
  contest.key += text(contest.set_bytes, " bytes");
  return contest;
}

std::vector<Contest> contests_of(Plan& plan, Form form, const Device& gpu) {
  std::vector<Segment*> segments;
  for (Step& step : plan.steps) {
    auto* const segment = std::get_if<Segment>(&step.work);
    if (segment != nullptr && segment->schedules.size() > 1) segments.push_back(segment);
  }
  if (segments.empty()) return {};
  const NvrtcInfo nvrtc = nvrtc_info();
  const std::string heading =
      text("winner 1\n", gpu.name, ' ', gpu.multiprocessors, "\nnvrtc ", nvrtc.major, '.', nvrtc.minor, '\n');
  std::vector<Contest> contests(segments.size());
  run_in_parallel(length(segments),
                  [&](int k) { contests[k] = contest_for(*segments[k], plan, form, heading); });
  return contests;
}

std::optional<int> remembered_winner(const Contest& contest, const DiskCache& disk) {
  const std::optional<std::string> stored = disk.read(contest.key);
  for (const Candidate& candidate : contest.candidates) {
    if (stored == text(candidate.rank)) return candidate.rank;
  }
  return std::nullopt;
}

void compile_and_drop_spills(const std::vector<Contest*>& contests, Backend& backend) {
  std::vector<const Kernel*> kernels;
  for (const Contest* contest : contests) {
    for (const Candidate& candidate : contest->candidates) {
      for (const Kernel& kernel : candidate.kernels) kernels.push_back(&kernel);
    }
  }
  run_in_parallel(length(kernels), [&](int k) { backend.compile(*kernels[k]); });
  const auto spills = [&](const Kernel& kernel) { return backend.compile(kernel) >= kHarmlessSpillBytes; };
  for (Contest* contest : contests) {
    std::erase_if(contest->candidates,
                  [&](const Candidate& candidate) { return std::ranges::any_of(candidate.kernels, spills); });
  }
}

void launch(const Candidate& candidate, uint64_t set_address, void* stream) {
  std::vector<uint64_t> parameters;
  for (size_t k = 0; k < candidate.kernels.size(); ++k) {
    parameters.clear();
    for (const Argument& argument : candidate.kernels[k].arguments) {
      const bool is_pointer = argument.kind == Argument::Kind::Pointer;
      parameters.push_back(is_pointer ? set_address + argument.location.byte_offset : argument.bits);
    }
    candidate.loaded[k]->launch(parameters, stream);
  }
}

float median_time(const Candidate& candidate) {
  // The first sample only warms the kernels up.
  std::vector<float> samples(candidate.milliseconds.begin() + 1, candidate.milliseconds.end());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

std::optional<int> timed_winner(Contest& contest, const Plan& plan, Backend& backend, Stopwatch& stopwatch) {
  std::vector<Candidate>& candidates = contest.candidates;
  if (candidates.size() < 2) return candidates.empty() ? 0 : candidates.front().rank;
  for (Candidate& candidate : candidates) {
    for (const Kernel& kernel : candidate.kernels) {
      candidate.loaded.push_back(backend.load(kernel, contest.segment->schedules[candidate.rank], plan));
    }
  }
  const int64_t sets = std::clamp<int64_t>(kBytesOfAllSets / contest.set_bytes, 1, kMaxSets);
  const std::optional<uint64_t> scratch = stopwatch.zeroed_scratch(sets * contest.set_bytes);
  if (!scratch) return std::nullopt;
  // They take turns, so that a drifting clock favours none.
  for (int sample = 0; sample <= kSamples; ++sample) {
    for (Candidate& candidate : candidates) {
      candidate.milliseconds.push_back(stopwatch.milliseconds([&](void* stream) {
        for (int64_t set = 0; set < sets; ++set)
          launch(candidate, *scratch + set * contest.set_bytes, stream);
      }));
    }
  }
  const Candidate& fastest = *std::ranges::min_element(candidates, {}, median_time);
  const bool gains = median_time(fastest) * kLeastGain < median_time(candidates.front());
  return gains ? fastest.rank : candidates.front().rank;
}

}  // namespace

void autotune(Plan& plan, Form form, int ordinal, void* callers_stream) {
  Backend& backend = cuda_backend(ordinal);
  const Device gpu = backend.device();
  const DiskCache disk;
  std::vector<Contest> contests = contests_of(plan, form, gpu);
  std::map<std::string_view, std::optional<int>> winners;  // by key
  std::vector<Contest*> open;
  for (Contest& contest : contests) {
    const auto [entry, is_new] = winners.try_emplace(contest.key);
    if (is_new) entry->second = remembered_winner(contest, disk);
    if (is_new && !entry->second) open.push_back(&contest);
  }
  if (!open.empty() && !is_being_captured(ordinal, callers_stream)) {
    compile_and_drop_spills(open, backend);
    static std::mutex timing;  // two threads would slow each other's kernels
    const std::scoped_lock lock(timing);
    Stopwatch stopwatch(ordinal, gpu.l2_bytes, callers_stream);
    for (Contest* contest : open) {
      std::optional<int>& winner = winners.at(contest->key);
      winner = remembered_winner(*contest, disk);  // another thread or process may have been first
      if (winner) continue;
      winner = timed_winner(*contest, plan, backend, stopwatch);
      if (winner) disk.write(contest->key, text(*winner));
    }
  }
  for (const Contest& contest : contests) {
    const auto first = contest.segment->schedules.begin();
    const int rank = winners.at(contest.key).value_or(0);
    std::rotate(first, first + rank, first + rank + 1);
  }
}

}  // namespace fusewright
