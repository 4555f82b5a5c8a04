// Text that is the same under every locale.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace fusewright {

// The shortest digits that read back as the same value.
std::string shortest_digits(double value);
std::string shortest_digits(float value);
std::string fixed_digits(double value, int decimals);

inline void append_text(std::string& out, std::string_view piece) { out += piece; }
inline void append_text(std::string& out, char piece) { out += piece; }
void append_text(std::string& out, std::integral auto piece) { out += std::to_string(piece); }
void append_text(std::string& out, std::floating_point auto piece) { out += shortest_digits(piece); }

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::string out;
  (append_text(out, pieces), ...);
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
