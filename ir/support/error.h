// The one exception type of the C++ code. Front ends map its kind to their own exceptions.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "ir/support/text.h"

namespace fusewright {

enum class ErrorKind : uint8_t {
  Value,        // an argument has the wrong value, count, rank, shape or device
  Type,         // an argument has the wrong type
  Index,        // an axis or an index is out of range
  Data,         // an element breaks an operation's rule, as a divisor of zero may
  Environment,  // the driver, NVRTC or the device is missing or has failed
  Internal,     // a fault in Fusewright itself
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

// Classifies a kernel's failed assertion by its message, which is all that a GPU reports.
inline ErrorKind kind_of_failure(std::string_view message) {
  return message.ends_with("out of range") ? ErrorKind::Index : ErrorKind::Data;
}

// Asserts an internal invariant, which no user input should be able to break.
template <class... Parts>
void ensure(bool holds, const Parts&... parts) {
  if (!holds) fail(ErrorKind::Internal, "internal error: ", parts...);
}

}  // namespace fusewright
