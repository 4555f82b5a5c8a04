// Element types, and Scalar, which holds one value of any of them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float8E4M3,
  Float8E5M2,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Object,  // a host object, such as a Python one, that only opaque calls use; it has rank 0
};

std::string_view name_of(DType type);

constexpr int size_of(DType type) {
  constexpr std::array kSizes = {1, 1, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 0};
  static_assert(kSizes.size() == static_cast<size_t>(DType::Object) + 1);
  return kSizes.at(static_cast<size_t>(type));
}

constexpr bool is_integer(DType type) { return type >= DType::UInt8 && type <= DType::Int64; }
constexpr bool is_floating(DType type) { return type >= DType::Float8E4M3 && type <= DType::Float64; }
// A *narrow float* has fewer than 32 bits. It is only stored, moved and cast; its compute type is float32.
constexpr bool is_narrow_float(DType type) { return type >= DType::Float8E4M3 && type <= DType::BFloat16; }
constexpr DType compute_type(DType type) { return is_narrow_float(type) ? DType::Float32 : type; }

// An int64 or a double. Equality is bitwise, so NaN equals itself and -0 differs from +0.
class Scalar {
 public:
  Scalar() = default;
  static Scalar integer(int64_t value);
  static Scalar real(double value);

  bool is_real() const { return is_real_; }
  double as_real() const;
  // Truncates and saturates; NaN gives 0.
  int64_t as_integer() const;
  // The value that a cast to `type` gives. `type` must not be a narrow float.
  Scalar converted(DType type) const;
  // The value's bit pattern as a `type`, in the low bytes. `type` must not be a narrow float.
  uint64_t bits(DType type) const;
  std::string str() const;

  bool operator==(const Scalar&) const = default;

 private:
  int64_t payload_ = 0;
  bool is_real_ = false;
};

// The least and greatest values of a type; for floats, the infinities. Not for narrow floats.
Scalar lowest(DType type);
Scalar highest(DType type);

}  // namespace fusewright
