#include "runtime/executable.h"

#include <algorithm>

namespace fusewright {

// First fit: each temporary takes the lowest gap among those that are alive.
WorkspaceLayout pack_workspace(const Executable& executable) {
  constexpr int64_t kAlignment = 256;
  struct Interval {
    BufferId buffer;
    int64_t begin;
    int64_t end;
  };
  std::vector<Interval> alive;  // in order of address
  WorkspaceLayout layout;
  layout.offsets.resize(executable.buffers.size());
  for (const ExecutableStep& step : executable.steps) {
    std::vector<BufferId> dying = step.release;
    for (const BufferAssignment& assignment : step.assignments) {
      if (assignment.inherited) dying.push_back(*assignment.inherited);
      if (std::ranges::count(executable.outputs, assignment.buffer, &TensorRef::buffer) > 0) continue;
      const int64_t bytes = ceil_div(assignment.bytes, kAlignment) * kAlignment;
      int64_t begin = 0;
      auto next = alive.begin();
      for (; next != alive.end() && next->begin - begin < bytes; ++next) begin = next->end;
      alive.insert(next, {assignment.buffer, begin, begin + bytes});
      layout.offsets[assignment.buffer] = begin;
      layout.bytes = std::max(layout.bytes, begin + bytes);
    }
    std::erase_if(alive, [&](const Interval& each) { return std::ranges::count(dying, each.buffer) > 0; });
  }
  return layout;
}

}  // namespace fusewright
