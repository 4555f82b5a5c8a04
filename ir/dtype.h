// The table of element types, and Scalar, which holds one value of any of them.
#pragma once

#include <array>
#include <cfloat>
#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

// Columns: enumerator, name, DLPack code, and then the fields of DTypeInfo. Add rows at the end, because
// the C++ library's ElementType has the same numbers. Their order means nothing else.
// clang-format off
#define FUSEWRIGHT_DTYPES(ROW)                                                                                                  \
  ROW(Bool,       bool,           kDLBool,           Boolean,  8,   Bool,       Bool,       bool, bool, 0, 0)                   \
  ROW(UInt8,      uint8,          kDLUInt,           Unsigned, 8,   UInt8,      UInt8,      u8, uint8_t, 0, 0)                  \
  ROW(Int8,       int8,           kDLInt,            Signed,   8,   Int8,       Int8,       i8, int8_t, 0, 0)                   \
  ROW(Int16,      int16,          kDLInt,            Signed,   16,  Int16,      Int16,      i16, int16_t, 0, 0)                 \
  ROW(Int32,      int32,          kDLInt,            Signed,   32,  Int32,      Int32,      int, int32_t, 0, 0)                 \
  ROW(Int64,      int64,          kDLInt,            Signed,   64,  Int64,      Int64,      i64, int64_t, 0, 0)                 \
  ROW(Float8E4M3, float8_e4m3fn,  kDLFloat8_e4m3fn,  Floating, 8,   Float32,    Float8E4M3, e4m3, __nv_fp8_e4m3, 3, 448)        \
  ROW(Float8E5M2, float8_e5m2,    kDLFloat8_e5m2,    Floating, 8,   Float32,    Float8E5M2, e5m2, __nv_fp8_e5m2, 2, 57344)      \
  ROW(Float16,    float16,        kDLFloat,          Floating, 16,  Float32,    Float16,    f16, __half, 10, 65504)             \
  ROW(BFloat16,   bfloat16,       kDLBfloat,         Floating, 16,  Float32,    BFloat16,   bf16, __nv_bfloat16, 7, 0x1.fep127) \
  ROW(Float32,    float32,        kDLFloat,          Floating, 32,  Float32,    Float32,    float, float, 23, FLT_MAX)          \
  ROW(Float64,    float64,        kDLFloat,          Floating, 64,  Float64,    Float64,    double, double, 52, DBL_MAX)        \
  ROW(UInt16,     uint16,         kDLUInt,           Unsigned, 16,  UInt16,     Int16,      i16, uint16_t, 0, 0)                \
  ROW(UInt32,     uint32,         kDLUInt,           Unsigned, 32,  UInt32,     Int32,      int, uint32_t, 0, 0)                \
  ROW(UInt64,     uint64,         kDLUInt,           Unsigned, 64,  UInt64,     Int64,      i64, uint64_t, 0, 0)                \
  ROW(Float8E8M0, float8_e8m0fnu, kDLFloat8_e8m0fnu, Floating, 8,   Float32,    UInt8,      u8, uint8_t, 0, 0x1p127)            \
  ROW(Complex64,  complex64,      kDLComplex,        Complex,  64,  Complex64,  Complex64,  c64, float2, 23, FLT_MAX)           \
  ROW(Complex128, complex128,     kDLComplex,        Complex,  128, Complex128, Complex128, c128, double2, 52, DBL_MAX)

enum class DType : uint8_t {
#define FUSEWRIGHT_ROW(id, ...) id,
  FUSEWRIGHT_DTYPES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  Object,  // a host object, such as a Python one, that only opaque calls use; it has rank 0
};
// clang-format on

// In the order of promotion.
enum class TypeCategory : uint8_t { Boolean, Unsigned, Signed, Floating, Complex, Object };

struct DTypeInfo {
  std::string_view name;  // as in PyTorch and NumPy
  TypeCategory category;
  int bits;
  DType compute_type;
  DType storage_type;            // as which kernels load and store it
  std::string_view kernel_name;  // the C type in generated kernels, defined in codegen/device/
  std::string_view cuda_name;    // the C type in the CUDA toolkit, which exported launchers take
  // A float's limits. Those of an integer follow from its bits.
  int fraction_bits;
  double largest;
};

// clang-format off
inline constexpr std::array kDTypes = {
#define FUSEWRIGHT_ROW(id, name, dlpack, category, bits, compute, storage, kernel, cuda, fraction, largest) \
  DTypeInfo{#name, TypeCategory::category, bits, DType::compute, DType::storage, #kernel, #cuda, fraction, largest},
  FUSEWRIGHT_DTYPES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  DTypeInfo{"object", TypeCategory::Object, 0, DType::Object, DType::Object, "", "", 0, 0},
};
// clang-format on

constexpr const DTypeInfo& info(DType type) { return kDTypes.at(static_cast<size_t>(type)); }
constexpr std::string_view name_of(DType type) { return info(type).name; }
constexpr int size_of(DType type) { return info(type).bits / 8; }
constexpr DType compute_type(DType type) { return info(type).compute_type; }

constexpr bool is_integer(DType type) {
  return info(type).category == TypeCategory::Unsigned || info(type).category == TypeCategory::Signed;
}
constexpr bool is_floating(DType type) { return info(type).category == TypeCategory::Floating; }
// A *narrow float* has fewer than 32 bits. It is only stored, moved and cast; its compute type is float32.
constexpr bool is_narrow_float(DType type) { return compute_type(type) != type; }
constexpr bool is_complex(DType type) { return info(type).category == TypeCategory::Complex; }
constexpr bool is_inexact(DType type) { return is_floating(type) || is_complex(type); }
// The type of a complex number's parts. Any other type is its own.
constexpr DType real_type(DType type) {
  return is_complex(type) ? (type == DType::Complex64 ? DType::Float32 : DType::Float64) : type;
}
// The smallest complex type that holds a float.
constexpr DType complex_type(DType real) {
  return real == DType::Float64 ? DType::Complex128 : DType::Complex64;
}
// Kernels do not compute in an *encoded* type: passes/encoded_types.h expands it into the *plain* ones.
constexpr DType storage_type(DType type) { return info(type).storage_type; }
constexpr bool is_encoded(DType type) { return is_complex(type) || storage_type(type) != type; }

// Widens a smaller type to int32 or float32.
constexpr DType at_least_32_bits(DType type) {
  return info(type).bits >= 32 || is_floating(type) ? compute_type(type) : DType::Int32;
}

// The smallest type that holds both real types, by PyTorch's rules. uint64 counts as the widest integer.
DType promote_types(DType a, DType b);

// An int64, which also holds the bits of a uint64, or a double. Equality is bitwise, so NaN equals itself and
// -0 differs from +0.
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
