// Kernels need aligned elements, but a tensor on the host may start at any byte, as in a mapped checkpoint.
#pragma once

#include <vector>

#include "runtime/simulator/simulator.h"

namespace fusewright::simulator {

// Stands in for one region during one launch.
class AlignedCopy {
 public:
  // The copy of `first_element` lies at a multiple of kMaxAlignment.
  AlignedCopy(const Region& original, const std::byte* first_element);
  AlignedCopy(const AlignedCopy&) = delete;
  AlignedCopy& operator=(const AlignedCopy&) = delete;

  const Region& region() const { return copy_; }
  // Turns an address in the original into that in the copy.
  uint64_t moved(uint64_t address) const;
  // Only the bytes that changed, since another tensor may lie in the gaps of this one.
  void write_back() const;

 private:
  Region original_;
  std::vector<std::byte> before_;  // empty if the region is read-only
  std::vector<std::byte> memory_;
  Region copy_;
};

}  // namespace fusewright::simulator
