// The one tile model: how each dimension of a kernel is spread over the levels of the GPU.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace fusewright {

// From the outside in. A coordinate along the dimension is
//   ((((step * grid + block) * unroll + slot) * cluster + rank) * threads + thread) * vector + lane.
struct Split {
  int64_t grid = 1;
  int unroll = 1;
  int cluster = 1;
  int threads = 1;
  int vector = 1;

  int team() const { return cluster * threads; }
  int per_thread() const { return unroll * vector; }
  int64_t per_block() const { return int64_t{threads} * per_thread(); }
  int64_t per_step() const { return int64_t{team()} * per_thread(); }
  bool operator==(const Split&) const = default;
};

// What stays in registers from one pass to the next.
enum class Hold : uint8_t {
  Loads,    // the inputs, still packed; what follows from them is computed again
  Results,  // whatever a later pass uses
};

// The order in which a reduction or a scan takes its terms: whichever is quickest, or see fixed_order.h.
enum class Order : uint8_t { Free, Fixed };

struct Tile {
  std::vector<Split> splits;  // by dimension; dimension 0 lies on neighbouring threads
  int serial = -1;            // the dimension that a loop walks, if any
  // Dimension 0 does not start or end on a vector's boundary, and its ends go element by element.
  bool peels = false;
  // Accesses that lack full vectors go through shared memory; see relay.h. The rank then lies outside the
  // slot.
  bool uses_staging = false;
  bool prefetch = false;  // the loop loads for its next step before it works on this one
  Hold hold = Hold::Loads;
  // Blocks and steps run from the end, which the kernel before has just left in the cache.
  bool backwards = false;
  int shared_bytes = 0;
  int resident_blocks = 1;  // the compiler leaves registers for this many blocks a multiprocessor

  int threads() const;
  int cluster() const;
  int64_t blocks() const;
  bool operator==(const Tile&) const = default;
};

constexpr int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

}  // namespace fusewright
