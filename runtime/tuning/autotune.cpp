#include "runtime/tuning/autotune.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "ir/support/error.h"
#include "runtime/backend.h"
#include "runtime/compiled_plan.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/disk_cache.h"
#include "runtime/support/parallel.h"
#include "runtime/tuning/scratch.h"
#include "runtime/tuning/timer.h"

namespace fusewright {
namespace {

constexpr int kSamples = 5;
// A smaller gain may be noise, so the cost model's order stands.
constexpr double kLeastGain = 1.01;

struct Candidate {
  int rank = 0;
  std::vector<Kernel> kernels;  // with the arguments of a ScratchLayout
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
      text("kernel ", kernel.blocks, ' ', kernel.threads, kernel.is_dependent_launch ? " early" : "");
  for (const Argument& argument : kernel.arguments) {
    const bool is_pointer = argument.kind == Argument::Kind::Pointer;
    out += is_pointer ? text(" @", argument.location.byte_offset) : text(' ', argument.bits);
  }
  return text(out, '\n', kernel.source, '\n');
}

// They change no time, and would give each layer a contest of its own.
Launch without_fixed_numbers(Launch launch) {
  for (Body& body : launch.bodies) {
    for (Location& location : body.tensors) {
      if (location.buffer == kFixedNumber) location.byte_offset = 0;
    }
  }
  return launch;
}

Contest contest_for(Segment& segment, std::span<const BufferSpec> buffers, const Device& device, Form form,
                    const std::string& heading) {
  Contest contest{.segment = &segment, .key = heading};
  ScratchLayout layout(buffers,
                       std::ranges::max(segment.schedules, {}, &Schedule::workspace_bytes).workspace_bytes);
  for (int rank = 0; rank < std::min(length(segment.schedules), kSchedulesTimed); ++rank) {
    Candidate& candidate = contest.candidates.emplace_back(Candidate{.rank = rank});
    contest.key += "schedule\n";
    for (const Launch& launch : segment.schedules[rank].launches) {
      Kernel& kernel =
          candidate.kernels.emplace_back(generate_kernel(without_fixed_numbers(launch), device, form));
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
  const std::vector<BufferSpec> buffers = buffer_specs(plan);
  std::vector<Contest> contests(segments.size());
  run_in_parallel(length(segments), [&](int k) {
    contests[k] = contest_for(*segments[k], buffers, plan.device, form, heading);
  });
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
  for (size_t k = 0; k < candidate.kernels.size(); ++k) {
    launch_on_scratch(candidate.kernels[k], *candidate.loaded[k], set_address, stream);
  }
}

float median_time(const Candidate& candidate) {
  // The first sample only warms the kernels up.
  std::vector<float> samples(candidate.milliseconds.begin() + 1, candidate.milliseconds.end());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

std::optional<int> timed_winner(Contest& contest, Backend& backend, Timer& stopwatch) {
  std::vector<Candidate>& candidates = contest.candidates;
  if (candidates.size() < 2) return candidates.empty() ? 0 : candidates.front().rank;
  for (Candidate& candidate : candidates) {
    for (const Kernel& kernel : candidate.kernels) candidate.loaded.push_back(backend.load(kernel, {}));
  }
  const int64_t sets = scratch_sets(contest.set_bytes);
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
    Timer stopwatch(ordinal, gpu.l2_bytes, callers_stream);
    for (Contest* contest : open) {
      std::optional<int>& winner = winners.at(contest->key);
      winner = remembered_winner(*contest, disk);  // another thread or process may have been first
      if (winner) continue;
      winner = timed_winner(*contest, backend, stopwatch);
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
