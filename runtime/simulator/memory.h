// The global and shared memory of a launch: maps an address to its region, and to its shadow memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "runtime/simulator/shadow.h"
#include "runtime/simulator/simulator.h"

namespace fusewright::simulator {

struct Extent {
  uintptr_t begin = 0;
  size_t bytes = 0;

  bool holds(uintptr_t address, size_t size) const {
    return size <= bytes && address - begin <= bytes - size;
  }
};

// Says where the address is from the nearest extent, as in "byte 64 of region 1 (64 bytes)".
std::string describe_address(uintptr_t address, std::span<const Extent> extents, std::string_view noun);

class GlobalMemory {
 public:
  explicit GlobalMemory(std::span<const Region> regions);

  struct Area {
    bool writable = false;
    Shadow* shadow = nullptr;  // shared by regions that overlap; null where nothing can be written
    uintptr_t origin = 0;      // the address of the shadow's byte 0
    uintptr_t skew = 0;        // as in Region

    bool is_aligned(uintptr_t address, size_t bytes) const { return ((address - skew) & (bytes - 1)) == 0; }
  };
  // Null unless one region holds all the bytes. Of several, it prefers one that allows the access.
  const Area* find(uintptr_t address, size_t bytes) const;
  std::span<const Extent> extents() const { return extents_; }

 private:
  void watch(std::span<const size_t> overlapping, uintptr_t end);

  std::vector<Extent> extents_;
  std::vector<Area> areas_;
  std::deque<Shadow> shadows_;
};

// One block's copy of a shared array.
struct SharedArray {
  explicit SharedArray(size_t bytes) : data(bytes), shadow(bytes) { poison(data); }

  std::vector<std::byte> data;
  Shadow shadow;
};

}  // namespace fusewright::simulator
