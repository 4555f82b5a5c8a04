#include "runtime/program_cache.h"

namespace fusewright {
namespace {

std::string_view bytes_of(std::span<const int64_t> key) {
  return {reinterpret_cast<const char*>(key.data()), key.size_bytes()};
}

}  // namespace

std::shared_ptr<const Program> ProgramCache::find(std::span<const int64_t> signature) {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty()) return nullptr;
  if (bytes_of(entries_.front().signature) != bytes_of(signature)) {
    const auto found = by_bytes_.find(bytes_of(signature));
    if (found == by_bytes_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  return entries_.front().program;
}

void ProgramCache::insert(std::span<const int64_t> signature, std::shared_ptr<const Program> program) {
  const std::scoped_lock lock(mutex_);
  entries_.push_front({{signature.begin(), signature.end()}, std::move(program)});
  by_bytes_.emplace(bytes_of(entries_.front().signature), entries_.begin());
  if (entries_.size() > capacity_) {
    by_bytes_.erase(bytes_of(entries_.back().signature));
    entries_.pop_back();
  }
}

}  // namespace fusewright
