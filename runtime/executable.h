// The compiler's final product: what to allocate, launch, call and free, in order. It is plain data that
// refers to no graph and no loop domain. The runtime runs it, and exports and reports read it.
#pragma once

#include <optional>
#include <vector>

#include "codegen/kernel.h"

namespace fusewright {

// A buffer, with what a launcher must know of its memory. Only inputs differ from these defaults.
struct BufferSpec : Buffer {
  int alignment = kMaxAlignment;  // of element 0, in bytes
  bool by_value = false;          // a number, which kernels take as a parameter
  bool writable = true;
};

// Where a step gets the memory of a buffer that it writes. The options are tried in this order.
struct BufferAssignment {
  BufferId buffer = 0;
  // A temporary of the same layout that dies at this step. Its handle passes on, and is not released.
  std::optional<BufferId> inherited;
  // Other buffers that die at this step, if the host donates them. No other assignment lists them.
  std::vector<BufferId> donors;
  int64_t bytes = 0;  // failing those, the host allocates
};

// A step has kernels or a call, or neither if it only makes an empty tensor.
struct ExecutableStep {
  std::vector<BufferAssignment> assignments;  // before the work
  std::vector<Kernel> kernels;                // a split reduction has two
  std::optional<Call> call;                   // its results arrive in the layouts of their buffers
  std::vector<BufferId> release;              // after the work
};

struct Executable {
  int architecture = 0;  // that the kernels were planned for: 90 for sm_90
  int input_count = 0;   // the inputs are the first buffers
  // A step's scratch memory is a buffer like any other here, so no argument names kWorkspace.
  std::vector<BufferSpec> buffers;
  std::vector<ExecutableStep> steps;
  std::vector<TensorRef> outputs;
};

// All temporaries in one allocation, for a launcher that may not allocate. Two of them overlap only if no
// step needs both.
struct WorkspaceLayout {
  std::vector<std::optional<int64_t>> offsets;  // by buffer; empty for inputs, outputs and results of calls
  int64_t bytes = 0;
};

WorkspaceLayout pack_workspace(const Executable& executable);

}  // namespace fusewright
