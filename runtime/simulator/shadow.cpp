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
  if (cells_.empty() || bytes >> cell_shift_ == 0) refine(bytes);
  const auto gap_to = [&](Access earlier) {
    if (earlier.time == 0 || earlier.thread == access.thread) return Gap::None;
    if (block.holds(earlier.thread)) return earlier.time < block.last_barrier ? Gap::None : Gap::Block;
    if (cluster.holds(earlier.thread)) return earlier.time < cluster.last_barrier ? Gap::None : Gap::Cluster;
    return Gap::Grid;
  };
  const auto races = [&](Access earlier) {
    return (earlier.use != access.use || access.use == Use::Store) && gap_to(earlier) != Gap::None;
  };
  for (size_t index = offset >> cell_shift_; index < (offset + bytes) >> cell_shift_; ++index) {
    Cell& cell = cells_[index];
    for (const History* history : {&cell.writes, &cell.reads}) {
      if (history->last.time == 0) continue;
      if (races(history->last)) return &history->last;
      if (races(history->farthest)) return &history->farthest;
    }
    History& own = access.use == Use::Load ? cell.reads : cell.writes;
    if (gap_to(own.last) > gap_to(own.farthest)) own.farthest = own.last;
    own.last = access;
  }
  return nullptr;
}

bool Shadow::was_written(size_t offset, size_t bytes) const {
  for (size_t index = offset >> cell_shift_; index < (offset + bytes) >> cell_shift_; ++index) {
    if (cells_[index].writes.last.time == 0) return false;
  }
  return true;
}

void Shadow::forget() { std::fill(cells_.begin(), cells_.end(), Cell{}); }

void Shadow::refine(size_t cell_bytes) {
  const int shift = std::countr_zero(cell_bytes);
  std::vector<Cell> finer((bytes_ + cell_bytes - 1) >> shift);
  if (!cells_.empty()) {
    for (size_t index = 0; index < finer.size(); ++index)
      finer[index] = cells_[index >> (cell_shift_ - shift)];
  }
  cells_ = std::move(finer);
  cell_shift_ = shift;
}

}  // namespace fusewright::simulator
