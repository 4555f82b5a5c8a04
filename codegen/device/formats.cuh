// How elements are packed into 32-bit words, and the conversions of the narrow floats (16 and 8 bits).

// @helper Format
// For types narrower than a word: `decode` extracts one element of a word, and `encode` packs two elements.
// `Value` is the type in which they are computed.
template <class T>
struct Format {
  using Value = T;
  static constexpr int kBits = 8 * sizeof(T);
  static DEVICE T decode(u32 word, int element) { return T(word >> element * kBits & ((1u << kBits) - 1)); }
  static DEVICE u32 encode(T low, T high) {
    return (u32(low) & ((1u << kBits) - 1)) | (u32(high) & ((1u << kBits) - 1)) << kBits;
  }
};

// @helper narrow_bits
// Rounds to the nearest even in a format of E exponent and M mantissa bits, in software.
template <int E, int M>
DEVICE u32 narrow_bits(float x, u32 overflow) {
  constexpr u32 kRebias = (128u - (1 << (E - 1))) << 23;
  constexpr u32 kSubnormalUnit = kRebias + ((24 - M) << 23);  // a float whose last bit has that weight
  const u32 bits = reinterpret<u32>(x), magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return (1u << (E + M)) - 1;
  const u32 code =
      magnitude < kRebias + (1 << 23)
          ? reinterpret<u32>(fabsf(x) + reinterpret<float>(kSubnormalUnit)) - kSubnormalUnit
          : (magnitude - kRebias + (1 << (22 - M)) - 1 + (magnitude >> (23 - M) & 1)) >> (23 - M);
  return bits >> 31 << (E + M) | (code < overflow ? code : overflow);
}

// @helper half_to_float
DEVICE float half_to_float(u32 word, int element) {
#ifdef __CUDA_ARCH__
  u16 low, high;
  float value;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element ? high : low));
  return value;
#else
  const u32 half = word >> 16 * element, sign = (half & 0x8000u) << 16, rest = (half & 0x7fffu) << 13;
  if (rest >= 0x0f800000u) return reinterpret<float>(sign | rest | 0x7f800000u);
  return reinterpret<float>(sign | rest) * 0x1p112f;
#endif
}

// @helper bf16
struct bf16 {
  u16 bits;
};
template <>
struct Format<bf16> {
  using Value = float;
  static DEVICE float decode(u32 word, int element) {
    return reinterpret<float>(element ? word & 0xffff0000u : word << 16);
  }
  static DEVICE u32 encode(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    const u32 a = reinterpret<u32>(low), b = reinterpret<u32>(high);
    return (low != low ? 0x7fffu : (a + 0x7fffu + (a >> 16 & 1)) >> 16) |
           (high != high ? 0x7fffu : (b + 0x7fffu + (b >> 16 & 1)) >> 16) << 16;
#endif
  }
  static DEVICE float rounded(float x) { return reinterpret<float>(encode(0, x)); }
};

// @helper f16
struct f16 {
  u16 bits;
};
template <>
struct Format<f16> {
  using Value = float;
  static DEVICE float decode(u32 word, int element) { return half_to_float(word, element); }
  static DEVICE u32 encode(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#elif defined(__CUDA_ARCH__)
    u16 a, b;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(a) : "f"(low));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(b) : "f"(high));
    return a | u32(b) << 16;
#else
    return narrow_bits<5, 10>(low, 0x7c00) | narrow_bits<5, 10>(high, 0x7c00) << 16;
#endif
  }
  static DEVICE float rounded(float x) { return decode(encode(x, 0), 0); }
};

// @helper BoundedE4M3
// Encodes values that are known not to overflow; any that do saturate.
struct BoundedE4M3 {
  static DEVICE u32 encode(float low, float high) {
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return narrow_bits<4, 3>(low, 0x7e) | narrow_bits<4, 3>(high, 0x7e) << 8;
#endif
  }
};

// @helper e4m3
struct e4m3 {
  u8 bits;
};
template <>
struct Format<e4m3> {
  using Value = float;
  static DEVICE float decode(u32 word, int element) {
#if __CUDA_ARCH__ >= 890
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(word >> element / 2 * 16)));
    return half_to_float(halves, element % 2);
#else
    const u32 byte = word >> 8 * element, magnitude = byte & 0x7f;
    return magnitude == 0x7f ? kNaN : half_to_float((byte & 0x80) << 8 | magnitude << 7, 0) * 256;
#endif
  }
  static DEVICE u32 encode(float low, float high) {
    // Overflow gives NaN.
    return BoundedE4M3::encode(low, high) | (fabsf(low) > 464 ? 0x7fu : 0) |
           (fabsf(high) > 464 ? 0x7f00u : 0);
  }
  static DEVICE float rounded(float x) { return decode(encode(x, 0), 0); }
};

// @helper e5m2
struct e5m2 {
  u8 bits;
};
template <>
struct Format<e5m2> {
  using Value = float;
  static DEVICE float decode(u32 word, int element) {
    return half_to_float((element % 2 ? word : word << 8) & 0xff00ff00u, element / 2);
  }
  static DEVICE u32 encode(float low, float high) {
#if __CUDA_ARCH__ >= 890
    u16 pair;  // the instruction saturates, one code below infinity
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair + (fabsf(low) >= 61440 ? 1u : 0) + (fabsf(high) >= 61440 ? 0x100u : 0);
#else
    return narrow_bits<5, 2>(low, 0x7c) | narrow_bits<5, 2>(high, 0x7c) << 8;
#endif
  }
  static DEVICE float rounded(float x) { return decode(encode(x, 0), 0); }
};

// @helper round_to
template <class T>
DEVICE float round_to(float x) {
  return Format<T>::rounded(x);
}

// @helper widen
template <class T>
DEVICE typename Format<T>::Value widen(T x) {
  if constexpr (sizeof(typename Format<T>::Value) == sizeof(T)) {
    return x;
  } else {
    return Format<T>::decode(x.bits, 0);
  }
}

// @helper bf16_add bf16_sub bf16_mul
// Arithmetic on floats that are exact in bfloat16, rounded to bfloat16. Such a float is a packed pair of
// itself and 0, so one packed instruction does both steps.
#if __CUDA_ARCH__ >= 900
#define BF16_OPERATION(name, symbol)                                                                       \
  DEVICE float bf16_##name(float a, float b) {                                                             \
    u32 pair;                                                                                              \
    asm(#name ".rn.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(reinterpret<u32>(a)), "r"(reinterpret<u32>(b))); \
    return reinterpret<float>(pair);                                                                       \
  }
#else
#define BF16_OPERATION(name, symbol) \
  DEVICE float bf16_##name(float a, float b) { return round_to<bf16>(a symbol b); }
#endif
BF16_OPERATION(add, +)
BF16_OPERATION(sub, -)
BF16_OPERATION(mul, *)
