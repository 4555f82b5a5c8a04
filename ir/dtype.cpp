// The promotion and ranges of element types, and conversions of scalars between them.
#include "ir/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/support/error.h"

namespace fusewright {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (std::pair(info(a).category, info(a).bits) > std::pair(info(b).category, info(b).bits)) std::swap(a, b);
  if (info(a).category == TypeCategory::Unsigned && info(b).category == TypeCategory::Signed &&
      info(a).bits >= info(b).bits) {
    return a == DType::UInt8    ? DType::Int16
           : a == DType::UInt16 ? DType::Int32
           : a == DType::UInt32 ? DType::Int64
                                : a;
  }
  return is_floating(a) ? compute_type(b) : b;
}

Scalar Scalar::integer(int64_t value) {
  Scalar scalar;
  scalar.payload_ = value;
  return scalar;
}

Scalar Scalar::real(double value) {
  Scalar scalar = integer(std::bit_cast<int64_t>(value));
  scalar.is_real_ = true;
  return scalar;
}

double Scalar::as_real() const {
  return is_real_ ? std::bit_cast<double>(payload_) : static_cast<double>(payload_);
}

int64_t Scalar::as_integer() const {
  if (!is_real_) return payload_;
  const double value = as_real();
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::max(value, -0x1p63));
}

Scalar Scalar::converted(DType type) const {
  const int64_t whole = as_integer();
  switch (real_type(type)) {
    case DType::Bool: return integer(as_real() != 0 ? 1 : 0);
    case DType::UInt8: return integer(static_cast<uint8_t>(whole));
    case DType::Int8: return integer(static_cast<int8_t>(whole));
    case DType::Int16: return integer(static_cast<int16_t>(whole));
    case DType::Int32:
      return integer(is_real_ ? std::clamp<int64_t>(whole, INT32_MIN, INT32_MAX)
                              : static_cast<int32_t>(whole));
    case DType::Int64: return integer(whole);
    case DType::UInt16:
    case DType::UInt32: return integer(whole & highest(type).payload_);
    case DType::UInt64:
      return integer(is_real_ && as_real() >= 0x1p63 ? real(as_real() - 0x1p63).as_integer() | INT64_MIN
                                                     : whole);
    case DType::Float32: return real(is_real_ ? static_cast<float>(as_real()) : static_cast<float>(whole));
    case DType::Float64: return real(as_real());
    default: fail(ErrorKind::Internal, "internal error: a scalar cannot hold a ", name_of(type));
  }
}

uint64_t Scalar::bits(DType type) const {
  const Scalar value = converted(type);
  if (type == DType::Float32) return std::bit_cast<uint32_t>(static_cast<float>(value.as_real()));
  return static_cast<uint64_t>(value.payload_);
}

std::string Scalar::str() const { return is_real_ ? text(as_real()) : text(payload_); }

Scalar lowest(DType type) {
  if (is_floating(type)) return Scalar::real(-kInfinity);
  if (info(type).category != TypeCategory::Signed) return Scalar::integer(0);
  return Scalar::integer(-highest(type).as_integer() - 1);
}

Scalar highest(DType type) {
  if (is_floating(type)) return Scalar::real(kInfinity);
  if (type == DType::Bool) return Scalar::integer(1);
  const int value_bits = info(type).bits - (info(type).category == TypeCategory::Signed ? 1 : 0);
  return Scalar::integer(static_cast<int64_t>(UINT64_MAX >> (64 - value_bits)));
}

}  // namespace fusewright
