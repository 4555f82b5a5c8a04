#include "runtime/simulator/shadow.h"

#include <algorithm>
#include <bit>

namespace fusewright::simulator {
namespace {

// What would have had to meet at a barrier for an earlier access to be ordered before the present one.
enum class Gap : uint8_t { None, Block, Cluster, Grid };

}  // namespace

const Access* Shadow::record(size_t offset, size_t bytes, Access access, const Scope& block,
                             const Scope& cluster) {
  const auto gap_to = [&](Access earlier) {
    if (earlier.time == 0 || earlier.thread == access.thread) return Gap::None;
    if (block.holds(earlier.thread)) return earlier.time < block.last_barrier ? Gap::None : Gap::Block;
    if (cluster.holds(earlier.thread)) return earlier.time < cluster.last_barrier ? Gap::None : Gap::Cluster;
    return Gap::Grid;
  };
  const auto races = [&](Access earlier) {
    return (earlier.use != access.use || access.use == Use::Store) && gap_to(earlier) != Gap::None;
  };
  for (Histories* kind : {&writes_, &reads_}) {
    if (kind == &reads_ && access.use == Use::Load) break;
    for (const History& history : kind->covering(offset, bytes)) {
      if (races(history.last)) return &history.last;
      if (races(history.farthest)) return &history.farthest;
    }
  }
  Histories& own = access.use == Use::Load ? reads_ : writes_;
  if (own.cells.empty() || bytes >> own.shift == 0) own.refine(bytes_, bytes);
  for (History& history : own.covering(offset, bytes)) {
    if (gap_to(history.last) > gap_to(history.farthest)) history.farthest = history.last;
    history.last = access;
  }
  return nullptr;
}

bool Shadow::was_written(size_t offset, size_t bytes) {
  const std::span<History> cells = writes_.covering(offset, bytes);
  return !cells.empty() &&
         std::ranges::all_of(cells, [](const History& cell) { return cell.last.time != 0; });
}

void Shadow::forget() {
  std::ranges::fill(reads_.cells, History{});
  std::ranges::fill(writes_.cells, History{});
}

std::span<Shadow::History> Shadow::Histories::covering(size_t offset, size_t bytes) {
  if (cells.empty()) return {};
  return {&cells[offset >> shift], &cells[(offset + bytes - 1) >> shift] + 1};
}

void Shadow::Histories::refine(size_t total_bytes, size_t cell_bytes) {
  const int finer_shift = std::countr_zero(cell_bytes);
  std::vector<History> finer((total_bytes + cell_bytes - 1) >> finer_shift);
  if (!cells.empty()) {
    for (size_t index = 0; index < finer.size(); ++index)
      finer[index] = cells[index >> (shift - finer_shift)];
  }
  cells = std::move(finer);
  shift = finer_shift;
}

}  // namespace fusewright::simulator
