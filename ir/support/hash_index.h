// A hash set of ids, for CSE. The caller stores the items; open addressing avoids an allocation for each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace fusewright {

class HashIndex {
 public:
  // Returns the id of an earlier item that `is_equal` accepts. If there is none, inserts `id` and returns it.
  template <class IsEqual>
  int find_or_add(size_t hash, int id, IsEqual is_equal) {
    if (2 * count_ >= slots_.size()) grow();
    const auto digest = static_cast<uint32_t>(hash * 0x9e3779b97f4a7c15ULL >> 32U);
    Slot& slot = first_slot(digest, is_equal);
    if (slot.id < 0) {
      slot = {digest, id};
      ++count_;
    }
    return slot.id;
  }

 private:
  static constexpr size_t kFewestSlots = 64;

  struct Slot {
    uint32_t digest = 0;
    int id = -1;
  };

  // Linear probing: the first slot that is free or holds an equal item.
  template <class IsEqual>
  Slot& first_slot(uint32_t digest, IsEqual is_equal) {
    for (size_t place = digest;; ++place) {
      Slot& slot = slots_[place & (slots_.size() - 1)];
      if (slot.id < 0 || (slot.digest == digest && is_equal(slot.id))) return slot;
    }
  }

  void grow() {
    for (const Slot& slot :
         std::exchange(slots_, std::vector<Slot>(std::max(2 * slots_.size(), kFewestSlots)))) {
      if (slot.id >= 0) first_slot(slot.digest, [](int) { return false; }) = slot;
    }
  }

  std::vector<Slot> slots_;  // the size is a power of two; at most half are in use
  size_t count_ = 0;
};

}  // namespace fusewright
