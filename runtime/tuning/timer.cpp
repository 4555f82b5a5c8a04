#include "runtime/tuning/timer.h"

#include <algorithm>
#include <array>

#include "runtime/tuning/scratch.h"

namespace fusewright {
namespace {

// Writing this many times its size empties L2. It also keeps the GPU busy while the host queues the
// kernels, so that the host's time is not measured.
constexpr int64_t kFlushesOfL2 = 4;
constexpr size_t kSamples = 7;

std::optional<double> time_kernel(Kernel kernel, std::span<const BufferSpec> buffers, Backend& backend,
                                  Timer& timer) {
  ScratchLayout layout(buffers);
  for (Argument& argument : kernel.arguments) argument = layout.translate(argument);
  const std::unique_ptr<LoadedKernel> loaded = backend.load(kernel, {});
  const int64_t copies = scratch_copies(layout.bytes());
  const std::optional<uint64_t> scratch = timer.zeroed_scratch(copies * layout.bytes());
  if (!scratch) return std::nullopt;
  std::array<float, kSamples> samples = {};
  for (float& sample : samples) {
    sample = timer.milliseconds([&](void* stream) {
      for (int64_t copy = 0; copy < copies; ++copy) {
        launch_on_scratch(kernel, *loaded, *scratch + copy * layout.bytes(), stream);
      }
    });
  }
  std::ranges::sort(samples);
  return 1e3 * samples[kSamples / 2] / static_cast<double>(copies);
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

Timer::Timer(int ordinal, int64_t l2_bytes, void* callers_stream)
    : api_(driver()),
      scope_(api_, primary_context(api_, ordinal)),
      stream_(new_stream()),
      start_(new_event()),
      stop_(new_event()),
      memory_(nullptr,
              [this](void* memory) {
                api_.wait_for_stream(stream_.get());  // after an error, kernels may still be running
                api_.free_memory(reinterpret_cast<CUdeviceptr>(memory));
              }),
      flushed_bytes_(static_cast<size_t>(kFlushesOfL2 * l2_bytes)) {
  api_.check(api_.wait_for_stream(static_cast<CUstream>(callers_stream)), "finish earlier work");
}

std::optional<uint64_t> Timer::zeroed_scratch(int64_t bytes) {
  memory_.reset();
  const auto size = static_cast<size_t>(bytes);
  CUdeviceptr address = 0;
  const CUresult result = api_.allocate_memory(&address, size + flushed_bytes_);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return std::nullopt;
  api_.check(result, "allocate scratch memory");
  memory_.reset(reinterpret_cast<void*>(address));
  flushed_ = address + size;
  api_.check(api_.fill_memory(address, 0, size, stream_.get()), "clear scratch memory");
  return address;
}

float Timer::milliseconds(const std::function<void(void* stream)>& enqueue) {
  api_.check(api_.fill_memory(flushed_, 0, flushed_bytes_, stream_.get()), "flush L2");
  api_.check(api_.record_event(start_.get(), stream_.get()), "record an event");
  enqueue(stream_.get());
  api_.check(api_.record_event(stop_.get(), stream_.get()), "record an event");
  api_.check(api_.wait_for_stream(stream_.get()), "run the kernels that autotune times");
  float elapsed = 0;
  api_.check(api_.elapsed_time(&elapsed, start_.get(), stop_.get()), "read a time");
  return elapsed;
}

Timer::Owned<CUstream_st> Timer::new_stream() const {
  CUstream stream = nullptr;
  api_.check(api_.create_stream(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, api_.destroy_stream};
}

Timer::Owned<CUevent_st> Timer::new_event() const {
  CUevent event = nullptr;
  api_.check(api_.create_event(&event, CU_EVENT_DEFAULT), "create an event");
  return {event, api_.destroy_event};
}

std::vector<std::optional<double>> time_kernels(const Executable& executable, int ordinal) {
  Backend& backend = cuda_backend(ordinal);
  Timer timer(ordinal, backend.device().l2_bytes, nullptr);
  std::vector<std::optional<double>> times;
  for (const ExecutableStep& step : executable.steps) {
    for (const Kernel& kernel : step.kernels) {
      times.push_back(time_kernel(kernel, executable.buffers, backend, timer));
    }
  }
  return times;
}

}  // namespace fusewright
