// Formats floats with std::to_chars, which ignores the locale.
#include "ir/support/text.h"

#include <array>
#include <charconv>

namespace fusewright {
namespace {

template <class... Arguments>
std::string digits(Arguments... arguments) {
  std::array<char, 400> buffer{};  // holds the largest double in fixed notation
  const auto result = std::to_chars(buffer.data(), buffer.data() + buffer.size(), arguments...);
  return {buffer.data(), result.ptr};
}

}  // namespace

void append_text(std::string& out, std::string_view part) { out += part; }
void append_integer(std::string& out, int64_t part) { out += std::to_string(part); }
void append_integer(std::string& out, uint64_t part) { out += std::to_string(part); }

std::string shortest_digits(double value) { return digits(value); }
std::string shortest_digits(float value) { return digits(value); }
std::string fixed_digits(double value, int decimals) {
  return digits(value, std::chars_format::fixed, decimals);
}

}  // namespace fusewright
