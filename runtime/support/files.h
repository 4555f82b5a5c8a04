// Reads and writes whole files, reads environment variables, and makes checksums.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fusewright {

// Empty where the variable is not set.
std::string environment(const char* variable);

std::optional<std::string> read_file(const std::string& path);
// As read_file, but only a plain file that none but this user or root can have written.
std::optional<std::string> read_private_file(const std::string& path);
// Readers see the old file or the new one, never a part. Returns whether it was written.
bool write_file_atomically(const std::string& path, std::string_view bytes);

// 16 hexadecimal digits that are the same in every process. They detect corruption, and are not
// cryptographic.
std::string checksum_text(std::string_view bytes);

}  // namespace fusewright
