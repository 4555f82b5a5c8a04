// Points a segment's kernels at scratch memory in place of their tensors, so that they can be timed.
#pragma once

#include <map>

#include "runtime/executable.h"
#include "runtime/support/byte_range.h"

namespace fusewright {

// Lays the buffers of some kernels out in one allocation, with their real strides and alignment.
class ScratchLayout {
 public:
  // `workspace_bytes` are set aside for kWorkspace, which only the kernels of a plan name.
  explicit ScratchLayout(std::span<const BufferSpec> buffers, int64_t workspace_bytes = 0);

  // Each argument becomes a constant, or a pointer whose offset is from the start of the allocation. Thus it
  // names no buffer. Assertions are turned off, since zeros need not be valid indices.
  Kernel translate(Kernel kernel);
  int64_t bytes() const { return bytes_; }

 private:
  int64_t origin(BufferId id);
  void append(BufferId id, ByteRange range, int misalignment);

  std::span<const BufferSpec> buffers_;
  std::map<BufferId, int64_t> origins_;  // of element 0
  int64_t bytes_;
};

}  // namespace fusewright
