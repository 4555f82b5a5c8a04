// Computes the magic number with which the device helper `divide` replaces a division by a multiplication.
#pragma once

#include <bit>
#include <cstdint>

#include "ir/support/error.h"

namespace fusewright {

// The low 32 bits are a multiplier and the rest a shift: n / divisor = (2n * multiplier) >> (32 + shift).
// The multiplier is rounded up by less than one, which for n < 2^31 adds less than 1 / divisor.
inline uint64_t division_magic(int64_t divisor) {
  ensure(divisor >= 1 && divisor <= INT32_MAX, "no magic number divides by ", divisor);
  const auto wide = static_cast<uint64_t>(divisor);
  const uint64_t shift = std::bit_width(wide - 1);
  const uint64_t multiplier = ((uint64_t{1} << (31 + shift)) + wide - 1) / wide;
  return shift << 32 | multiplier;
}

}  // namespace fusewright
