#include "runtime/support/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <vector>

#include "ir/support/text.h"
#include "runtime/support/files.h"

namespace fusewright {
namespace {

namespace fs = std::filesystem;

// An entry is this line, the checksum of the rest, the key's length on a line, the key, and the bytes.
constexpr std::string_view kFormat = "fusewright cache 1\n";
constexpr std::string_view kSuffix = ".fwc";
constexpr size_t kChecksumDigits = 16;
// Listing the folder is slow, so a process looks at its size only after writing this share of the cap.
constexpr int64_t kChecksPerCap = 64;
// A temporary file of this age has no writer any more.
constexpr std::chrono::hours kAbandonedAfter{1};

std::string default_folder() {
  if (std::string folder = environment("FUSEWRIGHT_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string base = environment("XDG_CACHE_HOME"); base.starts_with('/')) {
    return base + "/fusewright";
  }
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/fusewright";
}

// Entries are run as code, so nobody else may be able to plant one. A folder made under a umask of 002
// is open to its group, so each entry is checked too.
bool is_private(const std::string& folder) {
  struct stat status = {};
  if (::stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return false;
  return (status.st_uid == ::geteuid() || status.st_uid == 0) && (status.st_mode & S_IWOTH) == 0;
}

bool make_private(const std::string& folder) {
  fs::path path(folder);
  if (!path.has_filename()) path = path.parent_path();
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  ::mkdir(path.c_str(), S_IRWXU);
  return is_private(folder);
}

std::string entry_path(const std::string& folder, std::string_view key) {
  return text(folder, '/', checksum_text(key), kSuffix);
}

std::string key_record(std::string_view key) { return text(key.size(), '\n', key); }

struct File {
  fs::path path;
  int64_t bytes = 0;
  fs::file_time_type used;
};

// The entries, and the temporary files of writers, which may have been killed.
std::vector<File> own_files(const std::string& folder) {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    if (it->path().filename().string().find(kSuffix) != kChecksumDigits) continue;
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(it->file_size(gone));
    if (!gone) files.push_back({it->path(), bytes, it->last_write_time(gone)});
  }
  return files;
}

void shrink(const std::string& folder, int64_t max_bytes) {
  std::vector<File> files = own_files(folder);
  std::sort(files.begin(), files.end(), [](const File& a, const File& b) { return a.used > b.used; });
  const fs::file_time_type long_ago = fs::file_time_type::clock::now() - kAbandonedAfter;
  int64_t total = 0;
  for (const File& file : files) {
    const bool is_abandoned = file.path.extension() != kSuffix && file.used < long_ago;
    if (!is_abandoned) total += file.bytes;
    std::error_code ignored;
    if (is_abandoned || total > max_bytes) fs::remove(file.path, ignored);
  }
}

// True at a process's first write, so that many short processes also keep to the cap.
bool is_time_to_shrink(int64_t bytes, int64_t max_bytes) {
  static std::atomic<int64_t> written = 0;
  const int64_t before = written.fetch_add(bytes);
  const int64_t interval = std::max<int64_t>(max_bytes / kChecksPerCap, 1);
  return before == 0 || before / interval != (before + bytes) / interval;
}

}  // namespace

DiskCache::DiskCache() : DiskCache(default_folder()) {}

DiskCache::DiskCache(std::string folder, int64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {}

std::optional<std::string> DiskCache::read(std::string_view key) const {
  if (!is_private(folder_)) return std::nullopt;
  const std::string path = entry_path(folder_, key);
  const std::optional<std::string> entry = read_private_file(path);
  const size_t header_size = kFormat.size() + kChecksumDigits;
  if (!entry || entry->size() < header_size) return std::nullopt;
  const std::string_view body = std::string_view(*entry).substr(header_size);
  const std::string record = key_record(key);
  if (!entry->starts_with(text(kFormat, checksum_text(body))) || !body.starts_with(record)) {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(body.substr(record.size()));
}

void DiskCache::write(std::string_view key, std::string_view bytes) const {
  if (!make_private(folder_)) return;
  const std::string body = text(key_record(key), bytes);
  if (!write_file_atomically(entry_path(folder_, key), text(kFormat, checksum_text(body), body))) return;
  if (is_time_to_shrink(static_cast<int64_t>(body.size()), max_bytes_)) shrink(folder_, max_bytes_);
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const File& file : own_files(folder_)) {
    if (file.path.extension() == kSuffix) ++usage.entries;
    usage.bytes += file.bytes;
  }
  return usage;
}

void DiskCache::clear() const { shrink(folder_, -1); }

}  // namespace fusewright
