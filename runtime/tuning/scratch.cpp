#include "runtime/tuning/scratch.h"

namespace fusewright {
namespace {

constexpr int64_t kBufferAlignment = 512;  // as PyTorch allocates

int64_t aligned(int64_t bytes) { return ceil_div(bytes, kBufferAlignment) * kBufferAlignment; }

}  // namespace

ScratchLayout::ScratchLayout(std::span<const BufferSpec> buffers, int64_t workspace_bytes)
    : buffers_(buffers), bytes_(kBufferAlignment) {
  append(kWorkspace, {.end = workspace_bytes}, 0);
}

Kernel ScratchLayout::translate(Kernel kernel) {
  for (Argument& argument : kernel.arguments) {
    const auto [kind, location, bits] = argument;
    if (kind == Argument::Kind::Pointer) {
      argument = {kind, {.byte_offset = origin(location.buffer) + location.byte_offset}};
    } else {
      argument = {.bits = kind == Argument::Kind::Bits ? bits : 0};
    }
  }
  return kernel;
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

}  // namespace fusewright
