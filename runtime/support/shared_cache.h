// A cache of shared values that can drop those which nobody else holds. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace fusewright {

template <class Key, class Value>
class SharedCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  bool contains(const Key& key) const { return entries_.contains(key); }

  // Null if there is none.
  Pointer find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return found->second.value;
  }

  void insert(const Key& key, Pointer value) { entries_[key] = {std::move(value), ++clock_}; }

  // Counts the finds and inserts so far.
  uint64_t clock() const { return clock_; }

  // The entries that were found or inserted after the clock read `start`.
  std::vector<std::pair<Key, Pointer>> used_since(uint64_t start) const {
    std::vector<std::pair<Key, Pointer>> used;
    for (const auto& [key, entry] : entries_) {
      if (entry.last_use > start) used.emplace_back(key, entry.value);
    }
    return used;
  }

  // If more than `limit` values are unused, removes and returns all but the latest `limit / 2` of them.
  std::vector<Pointer> trim(size_t limit) {
    if (entries_.size() <= limit) return {};
    std::vector<typename decltype(entries_)::iterator> unused;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->second.value.use_count() == 1) unused.push_back(entry);
    }
    if (unused.size() <= limit) return {};
    std::ranges::sort(unused, {}, [](const auto& entry) { return entry->second.last_use; });
    unused.resize(unused.size() - limit / 2);
    std::vector<Pointer> removed;
    removed.reserve(unused.size());
    for (const auto& entry : unused) removed.push_back(entries_.extract(entry).mapped().value);
    return removed;
  }

 private:
  struct Entry {
    Pointer value;
    uint64_t last_use = 0;
  };

  std::unordered_map<Key, Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace fusewright
