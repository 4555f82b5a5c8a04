#include "runtime/support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace fusewright {
namespace {

// Takes a descriptor, or the -1 of a failed open.
std::optional<std::string> read_and_close(int file) {
  struct stat status = {};
  std::string bytes(::fstat(file, &status) == 0 ? status.st_size : 0, '\0');
  const bool is_whole = ::read(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  ::close(file);
  return is_whole ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace

std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

std::optional<std::string> read_file(const std::string& path) {
  return read_and_close(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

std::optional<std::string> read_private_file(const std::string& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // opening a pipe would wait
  struct stat status = {};
  if (::fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
      (status.st_uid == ::geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
    return read_and_close(file);
  }
  ::close(file);
  return std::nullopt;
}

bool write_file_atomically(const std::string& path, std::string_view bytes) {
  std::string temporary = path + ".XXXXXX";
  const int file = ::mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return false;
  ssize_t count = 0;
  while (!bytes.empty() && (count = ::write(file, bytes.data(), bytes.size())) > 0)
    bytes.remove_prefix(count);
  if (::close(file) == 0 && bytes.empty() && std::rename(temporary.c_str(), path.c_str()) == 0) return true;
  ::unlink(temporary.c_str());
  return false;
}

std::string checksum_text(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(hash >> shift) & 15];
  return digits;
}

}  // namespace fusewright
