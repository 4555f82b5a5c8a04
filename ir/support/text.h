// String formatting that does not depend on the locale.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace fusewright {

// The shortest digits that read back as the same value.
std::string shortest_digits(double value);
std::string shortest_digits(float value);
std::string fixed_digits(double value, int decimals);

inline void append_text(std::string& out, std::string_view part) { out += part; }
inline void append_text(std::string& out, char part) { out += part; }
void append_text(std::string& out, std::integral auto part) { out += std::to_string(part); }
void append_text(std::string& out, std::floating_point auto part) { out += shortest_digits(part); }

// Concatenates strings, characters and numbers.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string out;
  std::string_view gap;
  for (const auto& item : items) {
    out += gap;
    append_text(out, item);
    gap = separator;
  }
  return out;
}

}  // namespace fusewright
