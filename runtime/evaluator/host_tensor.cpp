#include "runtime/evaluator/host_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/support/error.h"

namespace fusewright::evaluator {
namespace {

// A codec turns an element into the bits that memory holds, rounding if need be, and back.
template <class Integer>
struct IntegerCodec {
  using Bits = Integer;
  static Bits encode(Element element) { return static_cast<Bits>(element); }
  static Element decode(Bits bits) { return bits; }
};

struct BoolCodec {
  using Bits = uint8_t;
  static Bits encode(Element element) { return element != 0 ? 1 : 0; }
  static Element decode(Bits bits) { return bits != 0 ? 1 : 0; }
};

// NaNs are moved bit by bit: the processor would quiet them, and spoil integers that pass as floats.
struct FloatCodec {
  using Bits = uint32_t;
  static constexpr Bits kSign = 1U << 31U;
  static constexpr Bits kFraction = (1U << 23U) - 1;
  static constexpr unsigned kExtraFractionBits = 29;

  static Bits encode(Element element) {
    const auto bits = std::bit_cast<Bits>(static_cast<float>(to_real(element)));
    if (!std::isnan(to_real(element))) return bits;
    const Bits payload = static_cast<Bits>(static_cast<uint64_t>(element) >> kExtraFractionBits) & kFraction;
    return payload == 0 ? bits : (element < 0 ? kSign : 0) | (~kSign & ~kFraction) | payload;
  }
  static Element decode(Bits bits) {
    const auto value = std::bit_cast<float>(bits);
    if (!std::isnan(value)) return to_element(value);
    return static_cast<Element>(uint64_t{bits & kSign} << 32U | uint64_t{0x7ff} << 52U |
                                uint64_t{bits & kFraction} << kExtraFractionBits);
  }
};

template <class Half>
struct HalfCodec {
  using Bits = uint16_t;
  static Bits encode(Element element) {
    return Eigen::numext::bit_cast<Bits>(Half(static_cast<float>(to_real(element))));
  }
  static Element decode(Bits bits) {
    return to_element(static_cast<float>(Eigen::numext::bit_cast<Half>(bits)));
  }
};

// `Overflow` is the code after the largest number: infinity, or NaN in a format that has none.
template <int FractionBits, int Overflow>
struct Float8Codec {
  using Bits = uint8_t;
  static constexpr int kNaN = 0x7f;
  static constexpr int kSign = 0x80;
  static constexpr int kLeastExponent = 2 - (1 << (6 - FractionBits));

  static int encode_magnitude(float value) {
    if (!std::isfinite(value)) return std::isnan(value) ? kNaN : Overflow;
    const int exponent = std::max(std::ilogb(value), kLeastExponent);
    const auto steps = static_cast<int>(std::nearbyint(std::ldexp(value, FractionBits - exponent)));
    return std::min(((exponent - kLeastExponent) << FractionBits) + steps, Overflow);
  }
  static double decode_magnitude(int code) {
    if (code >= std::min(Overflow + 1, kNaN)) return std::nan("");
    if (code == Overflow) return HUGE_VAL;
    const int binade = std::max((code >> FractionBits) - 1, 0);
    return std::ldexp(code - (binade << FractionBits), binade + kLeastExponent - FractionBits);
  }
  static Bits encode(Element element) {
    return (element < 0 ? kSign : 0) | encode_magnitude(std::abs(static_cast<float>(to_real(element))));
  }
  static Element decode(Bits bits) {
    return to_element(std::copysign(decode_magnitude(bits % kSign), bits >= kSign ? -1.0 : 1.0));
  }
};

template <class Visit>
void with_codec(DType type, const Visit& visit) {
  switch (real_type(storage_type(type))) {
    case DType::Bool: return visit(BoolCodec{});
    case DType::UInt8: return visit(IntegerCodec<uint8_t>{});
    case DType::Int8: return visit(IntegerCodec<int8_t>{});
    case DType::Int16: return visit(IntegerCodec<int16_t>{});
    case DType::Int32: return visit(IntegerCodec<int32_t>{});
    case DType::Int64:
    case DType::Float64: return visit(IntegerCodec<Element>{});
    case DType::Float8E4M3: return visit(Float8Codec<3, 0x7f>{});
    case DType::Float8E5M2: return visit(Float8Codec<2, 0x7c>{});
    case DType::Float16: return visit(HalfCodec<Eigen::half>{});
    case DType::BFloat16: return visit(HalfCodec<Eigen::bfloat16>{});
    case DType::Float32: return visit(FloatCodec{});
    default: ensure(false, "an object has no elements");
  }
}

// The offsets of all real parts, and then of all imaginary ones.
HostTensor offsets_of_parts(const HostTensor& offsets) {
  HostTensor parts(2 * offsets.size());
  parts << 2 * offsets, 2 * offsets + 1;
  return parts;
}

}  // namespace

HostTensor rounded(HostTensor values, DType type, Precision precision) {
  if (size_of(type) == sizeof(Element) || (type == DType::Float32 && precision == Precision::Wide))
    return values;
  with_codec(type, [&]<class Codec>(Codec) {
    for (Element& element : values) element = Codec::decode(Codec::encode(element));
  });
  return values;
}

HostTensor converted(HostTensor values, DType from, DType to, Precision precision) {
  if (is_floating(from) && !is_floating(to)) {
    for (Element& element : values) element = Scalar::real(to_real(element)).converted(to).as_integer();
  } else if (!is_floating(from) && is_floating(to)) {
    // By way of a double, a large integer would round twice.
    const bool single = to == DType::Float32 && precision == Precision::Declared;
    for (Element& element : values)
      element = to_element(single ? static_cast<float>(element) : static_cast<double>(element));
    return values;
  }
  return rounded(std::move(values), to, from == DType::Float64 ? Precision::Declared : precision);
}

HostTensor reinterpreted(HostTensor values, DType to) {
  if (to == DType::Float32) {
    for (Element& element : values) element = FloatCodec::decode(static_cast<uint32_t>(element));
  } else if (to == DType::Int32) {
    for (Element& element : values) element = static_cast<int32_t>(FloatCodec::encode(element));
  }
  return values;
}

HostTensor load(const void* memory, DType type, HostTensor offsets) {
  if (is_complex(type)) return load(memory, real_type(type), offsets_of_parts(offsets));
  with_codec(type, [&]<class Codec>(Codec) {
    for (Element& element : offsets) {
      typename Codec::Bits bits{};
      std::memcpy(&bits, static_cast<const std::byte*>(memory) + element * Element{sizeof bits}, sizeof bits);
      element = Codec::decode(bits);
    }
  });
  return offsets;
}

void store(void* memory, DType type, const HostTensor& offsets, const HostTensor& values) {
  if (is_complex(type)) return store(memory, real_type(type), offsets_of_parts(offsets), values);
  with_codec(type, [&]<class Codec>(Codec) {
    for (Eigen::Index i = 0; i < values.size(); ++i) {
      const auto bits = Codec::encode(values[i]);
      std::memcpy(static_cast<std::byte*>(memory) + offsets[i] * Element{sizeof bits}, &bits, sizeof bits);
    }
  });
}

}  // namespace fusewright::evaluator
