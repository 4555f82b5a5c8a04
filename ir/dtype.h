// Element types, and single values of them.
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
  Object,  // a value of the host that only opaque calls can use; it has rank 0
};

std::string_view name_of(DType type);

constexpr int size_of(DType type) {
  constexpr std::array kSizes = {1, 1, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 0};
  static_assert(kSizes.size() == static_cast<size_t>(DType::Object) + 1);
  return kSizes.at(static_cast<size_t>(type));
}

constexpr bool is_integer(DType type) { return type >= DType::UInt8 && type <= DType::Int64; }
constexpr bool is_floating(DType type) { return type >= DType::Float8E4M3 && type <= DType::Float64; }
// Narrow floats are only stored, moved and cast: arithmetic on them happens in float32.
constexpr bool is_narrow_float(DType type) { return type >= DType::Float8E4M3 && type <= DType::BFloat16; }
constexpr DType compute_type(DType type) { return is_narrow_float(type) ? DType::Float32 : type; }

// An integer or a real number. Equality is of bits, so NaN equals itself and the zeros differ.
class Scalar {
 public:
  Scalar() = default;
  static Scalar integer(int64_t value);
  static Scalar real(double value);

  bool is_real() const { return is_real_; }
  double as_real() const;
  // Truncates and saturates; NaN gives 0.
  int64_t as_integer() const;
  // The value that a cast to `type` gives. `type` is no narrow float.
  Scalar converted(DType type) const;
  // The bytes of the value as a `type`, in the low end of the word. `type` is no narrow float.
  uint64_t bits(DType type) const;
  std::string str() const;

  bool operator==(const Scalar&) const = default;

 private:
  int64_t payload_ = 0;
  bool is_real_ = false;
};

// The extremes of a type that is no narrow float; for floats, the infinities.
Scalar lowest(DType type);
Scalar highest(DType type);

}  // namespace fusewright
