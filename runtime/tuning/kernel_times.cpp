#include "runtime/tuning/kernel_times.h"

#include <algorithm>
#include <array>

#include "runtime/tuning/scratch.h"
#include "runtime/tuning/timer.h"

namespace fusewright {
namespace {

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
