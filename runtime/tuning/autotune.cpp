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

constexpr int kWarmUps = 1;
constexpr int kSamples = 5;
// A smaller gain may be noise, so the cost model's order stands.
constexpr double kLeastGain = 1.01;

struct Candidate {
  int index = 0;                // among the segment's schedules
  std::vector<Kernel> kernels;  // with the arguments of a ScratchLayout
};

// The candidates of one segment. The key, under which the winner is cached, is equal for equal segments.
struct TuningJob {
  Segment* segment = nullptr;
  std::vector<Candidate> candidates;
  int64_t copy_bytes = 0;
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

// Fixed numbers, such as a random stream's id, change no time, but would give equal layers different keys.
Launch without_immediates(Launch launch) {
  for (Body& body : launch.bodies) {
    for (Location& location : body.tensors) {
      if (location.buffer == kImmediate) location.byte_offset = 0;
    }
  }
  return launch;
}

TuningJob job_for(Segment& segment, std::span<const BufferSpec> buffers, const Device& device, ShapeForm form,
                  const std::string& key_prefix) {
  TuningJob job{.segment = &segment, .key = key_prefix};
  ScratchLayout layout(buffers,
                       std::ranges::max(segment.schedules, {}, &Schedule::workspace_bytes).workspace_bytes);
  for (int index = 0; index < std::min(length(segment.schedules), kSchedulesTimed); ++index) {
    Candidate& candidate = job.candidates.emplace_back(Candidate{.index = index});
    job.key += "schedule\n";
    for (const Launch& launch : segment.schedules[index].launches) {
      candidate.kernels.push_back(
          layout.translate(generate_kernel(without_immediates(launch), device, form)));
      job.key += describe(candidate.kernels.back());
    }
  }
  job.copy_bytes = layout.bytes();
  job.key += text(job.copy_bytes, " bytes");
  return job;
}

std::vector<TuningJob> jobs_of(Plan& plan, ShapeForm form, const Device& gpu) {
  std::vector<Segment*> segments;
  for (Step& step : plan.steps) {
    auto* const segment = std::get_if<Segment>(&step.action);
    if (segment != nullptr && segment->schedules.size() > 1) segments.push_back(segment);
  }
  if (segments.empty()) return {};
  const NvrtcInfo nvrtc = nvrtc_info();
  const std::string key_prefix =
      text("winner 1\n", gpu.name, ' ', gpu.multiprocessors, "\nnvrtc ", nvrtc.major, '.', nvrtc.minor, '\n');
  const std::vector<BufferSpec> buffers = buffer_specs(plan);
  std::vector<TuningJob> jobs(segments.size());
  run_in_parallel(length(segments),
                  [&](int k) { jobs[k] = job_for(*segments[k], buffers, plan.device, form, key_prefix); });
  return jobs;
}

std::optional<int> cached_winner(const TuningJob& job, const DiskCache& disk) {
  const std::optional<std::string> stored = disk.read(job.key);
  for (const Candidate& candidate : job.candidates) {
    if (stored == text(candidate.index)) return candidate.index;
  }
  return std::nullopt;
}

void compile_and_drop_spills(const std::vector<TuningJob*>& jobs, Backend& backend) {
  std::vector<const Kernel*> kernels;
  for (const TuningJob* job : jobs) {
    for (const Candidate& candidate : job->candidates) {
      for (const Kernel& kernel : candidate.kernels) kernels.push_back(&kernel);
    }
  }
  run_in_parallel(length(kernels), [&](int k) { backend.compile(*kernels[k]); });
  const auto spills = [&](const Kernel& kernel) { return backend.compile(kernel) >= kHarmlessSpillBytes; };
  for (TuningJob* job : jobs) {
    std::erase_if(job->candidates,
                  [&](const Candidate& candidate) { return std::ranges::any_of(candidate.kernels, spills); });
  }
}

std::optional<int> timed_winner(const TuningJob& job, Timer& timer) {
  const std::vector<Candidate>& candidates = job.candidates;
  if (candidates.size() < 2) return candidates.empty() ? 0 : candidates.front().index;
  std::vector<std::span<const Kernel>> kernels;
  for (const Candidate& candidate : candidates) kernels.emplace_back(candidate.kernels);
  const std::vector<double> times = timer.time(kernels, job.copy_bytes, kWarmUps, kSamples);
  if (times.empty()) return std::nullopt;
  const auto fastest = std::ranges::min_element(times);
  const bool gains = *fastest * kLeastGain < times.front();
  return candidates[gains ? fastest - times.begin() : 0].index;
}

}  // namespace

void autotune(Plan& plan, ShapeForm form, int ordinal, void* callers_stream) {
  Backend& backend = cuda_backend(ordinal);
  const Device gpu = backend.device();
  const DiskCache disk;
  std::vector<TuningJob> jobs = jobs_of(plan, form, gpu);
  std::map<std::string_view, std::optional<int>> winners;  // by key
  std::vector<TuningJob*> untimed;
  for (TuningJob& job : jobs) {
    const auto [entry, is_new] = winners.try_emplace(job.key);
    if (is_new) entry->second = cached_winner(job, disk);
    if (is_new && !entry->second) untimed.push_back(&job);
  }
  if (!untimed.empty() && !is_being_captured(ordinal, callers_stream)) {
    compile_and_drop_spills(untimed, backend);
    static std::mutex timing;  // two threads would slow each other's kernels
    const std::scoped_lock lock(timing);
    Timer timer(ordinal, callers_stream);
    for (TuningJob* job : untimed) {
      std::optional<int>& winner = winners.at(job->key);
      winner = cached_winner(*job, disk);  // another thread or process may have been first
      if (winner) continue;
      winner = timed_winner(*job, timer);
      if (winner) disk.write(job->key, text(*winner));
    }
  }
  for (const TuningJob& job : jobs) {
    const auto first = job.segment->schedules.begin();
    const int index = winners.at(job.key).value_or(0);
    std::rotate(first, first + index, first + index + 1);
  }
}

}  // namespace fusewright
