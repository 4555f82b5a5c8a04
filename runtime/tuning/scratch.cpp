#include "runtime/tuning/scratch.h"

#include <algorithm>

namespace fusewright {
namespace {

constexpr int64_t kBufferAlignment = 512;  // as PyTorch allocates
constexpr int64_t kMaxCopies = 8;
constexpr int64_t kBytesOfAllCopies = int64_t{256} << 20;

int64_t aligned(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

}  // namespace

ScratchLayout::ScratchLayout(std::span<const BufferSpec> buffers, int64_t workspace_bytes)
    : buffers_(buffers), bytes_(kBufferAlignment) {
  append(kWorkspace, {.end = workspace_bytes}, 0);
}

Argument ScratchLayout::translate(const Argument& argument) {
  switch (argument.kind) {
    case Argument::Kind::Pointer: {
      const auto [buffer, byte_offset] = argument.location;
      return {.kind = Argument::Kind::Pointer, .location = {.byte_offset = origin(buffer) + byte_offset}};
    }
    case Argument::Kind::Asserts:
    case Argument::Kind::Value: return {};
    default: return {.bits = argument.bits};
  }
}

int64_t ScratchLayout::origin(BufferId id) {
  if (!origins_.contains(id)) {
    const BufferSpec& buffer = buffers_[id];
    append(id, byte_range(buffer.dtype, buffer.sizes, buffer.strides), buffer.alignment % kMaxAlignment);
  }
  return origins_.at(id);
}

void ScratchLayout::append(BufferId id, ByteRange range, int misalignment) {
  const int64_t origin = bytes_ + aligned(-range.begin) + misalignment;
  origins_[id] = origin;
  bytes_ = aligned(origin + range.end);
}

int64_t scratch_copies(int64_t copy_bytes) {
  return std::clamp<int64_t>(kBytesOfAllCopies / copy_bytes, 1, kMaxCopies);
}

void launch_on_scratch(const Kernel& kernel, const LoadedKernel& loaded, uint64_t base, void* stream) {
  std::vector<uint64_t> parameters;
  parameters.reserve(kernel.arguments.size());
  for (const Argument& argument : kernel.arguments) {
    const bool is_pointer = argument.kind == Argument::Kind::Pointer;
    parameters.push_back(is_pointer ? base + argument.location.byte_offset : argument.bits);
  }
  loaded.launch(parameters, stream);
}

}  // namespace fusewright
