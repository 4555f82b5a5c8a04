#include "runtime/tuning/timer.h"

#include <algorithm>

#include "runtime/tuning/scratch.h"

namespace fusewright {
namespace {

// Writing this many times its size empties L2. It also keeps the GPU busy while the host queues the
// kernels, so that the host's time is not measured.
constexpr int64_t kFlushesOfL2 = 4;
// Short kernels run several times in a sample, each time on its own copy of the layout.
constexpr int64_t kMaxCopies = 8;
constexpr int64_t kBytesOfAllCopies = int64_t{256} << 20;
constexpr int kSamplesForReports = 7;

void launch_on_scratch(std::span<const Kernel> kernels, const LoadedKernels& loaded, uint64_t base,
                       void* stream) {
  for (size_t k = 0; k < kernels.size(); ++k) {
    std::vector<uint64_t> parameters;
    for (const Argument& argument : kernels[k].arguments) {
      const bool is_pointer = argument.kind == Argument::Kind::Pointer;
      parameters.push_back(is_pointer ? base + argument.location.byte_offset : argument.bits);
    }
    loaded[k]->launch(parameters, stream);
  }
}

}  // namespace

bool is_being_captured(int ordinal, void* stream) {
  const Driver& api = driver();
  const ContextScope scope(api, primary_context(api, ordinal));
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = api.capture_status(static_cast<CUstream>(stream), &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;  // the default stream, during another's
  api.check(result, "ask whether a stream is being captured");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Timer::Timer(int ordinal, void* callers_stream)
    : backend_(cuda_backend(ordinal)),
      api_(driver()),
      scope_(api_, primary_context(api_, ordinal)),
      stream_(api_.new_stream()),
      start_(api_.new_event(CU_EVENT_DEFAULT)),
      stop_(api_.new_event(CU_EVENT_DEFAULT)) {
  api_.check(api_.wait_for_stream(static_cast<CUstream>(callers_stream)), "finish earlier work");
}

std::vector<double> Timer::time(const std::vector<std::span<const Kernel>>& candidates, int64_t layout_bytes,
                                int warm_ups, int samples) {
  std::vector<LoadedKernels> loaded;
  for (const std::span<const Kernel> kernels : candidates) loaded.push_back(backend_.load_all(kernels, {}));
  const int64_t copies = std::clamp<int64_t>(kBytesOfAllCopies / layout_bytes, 1, kMaxCopies);
  const size_t scratch_bytes = copies * layout_bytes;
  const size_t flushed_bytes = kFlushesOfL2 * backend_.device().l2_bytes;  // they follow the scratch memory
  CUdeviceptr scratch = 0;
  const CUresult result = api_.allocate_memory(&scratch, scratch_bytes + flushed_bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return {};
  api_.check(result, "allocate scratch memory");
  const auto release = [&](const CUdeviceptr* memory) {
    api_.wait_for_stream(stream_.get());  // after an error, kernels may still be running
    api_.free_memory(*memory);
  };
  const std::unique_ptr<CUdeviceptr, decltype(release)> owner(&scratch, release);
  api_.check(api_.fill_memory(scratch, 0, scratch_bytes, stream_.get()), "clear scratch memory");

  std::vector<std::vector<float>> times(candidates.size());
  // They take turns, so that a drifting clock favours none.
  for (int sample = -warm_ups; sample < samples; ++sample) {
    for (size_t candidate = 0; candidate < candidates.size(); ++candidate) {
      api_.check(api_.fill_memory(scratch + scratch_bytes, 0, flushed_bytes, stream_.get()), "flush L2");
      api_.check(api_.record_event(start_.get(), stream_.get()), "record an event");
      for (int64_t copy = 0; copy < copies; ++copy)
        launch_on_scratch(candidates[candidate], loaded[candidate], scratch + copy * layout_bytes,
                          stream_.get());
      api_.check(api_.record_event(stop_.get(), stream_.get()), "record an event");
      api_.check(api_.wait_for_stream(stream_.get()), "run the kernels that autotune times");
      float elapsed = 0;  // milliseconds
      api_.check(api_.elapsed_time(&elapsed, start_.get(), stop_.get()), "read a time");
      if (sample >= 0) times[candidate].push_back(elapsed);
    }
  }
  std::vector<double> medians;
  for (std::vector<float>& own : times) {
    std::ranges::sort(own);
    medians.push_back(1e3 * own[samples / 2] / static_cast<double>(copies));
  }
  return medians;
}

std::vector<std::optional<double>> time_kernels(const Executable& executable, int ordinal) {
  Timer timer(ordinal, nullptr);
  std::vector<std::optional<double>> times;
  for (const ExecutableStep& step : executable.steps) {
    for (const Kernel& kernel : step.kernels) {
      ScratchLayout layout(executable.buffers);
      const Kernel translated = layout.translate(kernel);
      const std::vector<double> medians =
          timer.time({std::span(&translated, 1)}, layout.bytes(), 0, kSamplesForReports);
      times.push_back(medians.empty() ? std::nullopt : std::optional(medians[0]));
    }
  }
  return times;
}

}  // namespace fusewright
