// A key-value cache on disk, which processes share. It never fails: an entry that is damaged,
// or a folder that cannot be used, is a miss.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fusewright {

inline constexpr int64_t kDiskCacheBytes = int64_t{1} << 30;

class DiskCache {
 public:
  // In $FUSEWRIGHT_CACHE_DIR, else $XDG_CACHE_HOME/fusewright, else ~/.cache/fusewright.
  DiskCache();
  explicit DiskCache(std::string folder, int64_t max_bytes = kDiskCacheBytes);

  // The key states everything that the bytes depend on.
  std::optional<std::string> read(std::string_view key) const;
  // Makes room by evicting the least recently used entries.
  void write(std::string_view key, std::string_view bytes) const;

  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };
  Usage usage() const;
  // Removes the entries, and nothing else that the folder holds.
  void clear() const;
  const std::string& folder() const { return folder_; }

 private:
  std::string folder_;
  int64_t max_bytes_;
};

}  // namespace fusewright
