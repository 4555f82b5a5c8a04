// String formatting that does not depend on the locale.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace fusewright {

// The shortest digits that read back as the same value.
std::string shortest_digits(double value);
std::string shortest_digits(float value);
std::string fixed_digits(double value, int decimals);

// These three are out of line, since inlining them into every message slows the build.
void append_text(std::string& out, std::string_view part);
void append_integer(std::string& out, int64_t part);
void append_integer(std::string& out, uint64_t part);

inline void append_text(std::string& out, char part) { out += part; }
template <std::integral Integer>
void append_text(std::string& out, Integer part) {
  append_integer(out, static_cast<std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>>(part));
}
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
