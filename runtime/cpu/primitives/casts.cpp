// The primitives that convert between types, by the rules of Cast in ir/graph.h.
#include <limits>

#include "runtime/cpu/primitives/loops.h"

namespace fusewright::cpu {
namespace {

template <class To, class From>
To converted(From x) {
  if constexpr (std::is_integral_v<From> || std::is_floating_point_v<To>) {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
  } else if constexpr (sizeof(To) < 4) {
    return static_cast<To>(converted<int64_t>(x));
  } else {
    constexpr auto kLeast = static_cast<From>(std::numeric_limits<To>::min());
    const To inside = static_cast<To>(std::abs(x) < -kLeast ? x : 0);
    return x >= -kLeast  ? std::numeric_limits<To>::max()
           : x <= kLeast ? std::numeric_limits<To>::min()
                         : inside;
  }
}

template <class From>
uint8_t is_nonzero(From x) {
  return x != 0 ? 1 : 0;
}

// A float of fewer bits than float32. `Overflow` is the code after its largest number: infinity, or else NaN.
template <class Code, int FractionBits, uint32_t Overflow>
struct NarrowFloat {
  static constexpr int kBits = 8 * sizeof(Code);
  static constexpr int kBias = (1 << (kBits - 2 - FractionBits)) - 1;
  static constexpr int kDropped = 23 - FractionBits;
  static constexpr uint32_t kNaN = (1U << (kBits - 1)) - 1;
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kInfinity32 = 0x7f800000;
  // The float32 whose last place is worth this type's least subnormal. Adding to it rounds to such steps.
  static constexpr uint32_t kSubnormalBase = kRebias + (uint32_t{kDropped + 1} << 23);
  // bfloat16's subnormals are those of float32, and need no case of their own.
  static constexpr bool kHasOwnSubnormals = kRebias != 0;

  static Code encode(float x) {
    const auto bits = std::bit_cast<uint32_t>(x);
    const uint32_t size = bits & ~(1U << 31);
    const uint32_t normal =
        (size - kRebias + (1U << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >> kDropped;
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::abs(x) + std::bit_cast<float>(kSubnormalBase)) - kSubnormalBase;
    const uint32_t finite = kHasOwnSubnormals && size < kRebias + (1U << 23) ? subnormal : normal;
    const uint32_t code = size > kInfinity32 ? kNaN : std::min(finite, Overflow);
    return static_cast<Code>(code | bits >> 31 << (kBits - 1));
  }

  static float decode(Code code) {
    if constexpr (!kHasOwnSubnormals) return std::bit_cast<float>(uint32_t{code} << kDropped);
    const uint32_t size = code & kNaN;
    const auto subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(kSubnormalBase + size) -
                                                   std::bit_cast<float>(kSubnormalBase));
    const uint32_t finite = size < (1U << FractionBits) ? subnormal : (size << kDropped) + kRebias;
    const uint32_t bits = size >= Overflow ? size << kDropped | kInfinity32 : finite;
    return std::bit_cast<float>(bits | uint32_t{code} >> (kBits - 1) << 31);
  }
};

template <class From, auto convert>
void cast_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  for (int64_t i = 0; i < count; ++i) write(result, i, convert(read<From>(operands[0], i)));
}

template <class Code, int FractionBits, uint32_t Overflow>
Primitive narrow_cast(bool widens) {
  using Format = NarrowFloat<Code, FractionBits, Overflow>;
  return widens ? vectorized<cast_loop<Code, Format::decode>>()
                : vectorized<cast_loop<float, Format::encode>>();
}

}  // namespace

Primitive cast(DType from, DType to) {
  const bool widens = is_narrow_float(from);
  switch (widens ? from : to) {
    case DType::Float16: return narrow_cast<uint16_t, 10, 0x7c00>(widens);
    case DType::BFloat16: return narrow_cast<uint16_t, 7, 0x7f80>(widens);
    case DType::Float8E5M2: return narrow_cast<uint8_t, 2, 0x7c>(widens);
    case DType::Float8E4M3: return narrow_cast<uint8_t, 3, 0x7f>(widens);
    default: break;
  }
  return with_number(from, [&]<class From>(From) {
    if (to == DType::Bool) return vectorized<cast_loop<From, is_nonzero<From>>, kWidestFor<From>>();
    return with_number(to, [&]<class To>(To) {
      constexpr int kWidest = sizeof(From) >= 4 && sizeof(To) >= 4 ? 64 : 32;
      return vectorized<cast_loop<From, converted<To, From>>, kWidest>();
    });
  });
}

}  // namespace fusewright::cpu
