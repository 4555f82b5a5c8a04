// An executor's programs, by the key of their signature. It evicts the least recently used. Thread-safe.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace fusewright {

class Program;

class ProgramCache {
 public:
  explicit ProgramCache(size_t capacity) : capacity_(capacity) {}

  // Null if there is none.
  std::shared_ptr<const Program> find(std::span<const int64_t> signature);
  // The signature is not in the cache.
  void insert(std::span<const int64_t> signature, std::shared_ptr<const Program> program);

 private:
  struct Entry {
    std::vector<int64_t> signature;
    std::shared_ptr<const Program> program;
  };

  size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_bytes_;
};

}  // namespace fusewright
