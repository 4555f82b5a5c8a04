#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "tests/device/written_kernel.h"

namespace fusewright {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

struct NarrowFormat {
  std::string_view name;
  int exponent_bits;
  int mantissa_bits;
  float greatest;
  float overflow;

  int sign_bit() const { return 1 << (exponent_bits + mantissa_bits); }
  int bytes() const { return sign_bit() == 0x80 ? 1 : 2; }

  // By the definition, as if the exponent had no upper limit.
  double magnitude(int code) const {
    const int exponent = code >> mantissa_bits;
    const int mantissa = code % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - (1 << (exponent_bits - 1)) + 1 - mantissa_bits);
  }

  float value(int code) const {
    if (code >= sign_bit()) return -value(code - sign_bit());
    if (magnitude(code) <= greatest) return static_cast<float>(magnitude(code));
    return magnitude(code - 1) == greatest ? overflow : kNaN;
  }
};

bool same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

int code_at(const std::vector<uint8_t>& memory, size_t index, int bytes) {
  int code = 0;
  std::memcpy(&code, &memory[index * bytes], bytes);
  return code;
}

class Formats : public testing::TestWithParam<NarrowFormat> {};

TEST_P(Formats, DecodeEveryCode) {
  const NarrowFormat& format = GetParam();
  const int codes = 2 * format.sign_bit();
  std::vector<uint8_t> memory;
  for (int code = 0; code < codes; ++code) {
    for (int byte = 0; byte < format.bytes(); ++byte) memory.push_back(code >> 8 * byte);
  }
  std::vector<float> decoded(codes);
  std::vector<float> widened(codes);
  const Kernel kernel =
      written_kernel({codes / 128}, text("const ", format.name, "* in, float* decoded, float* widened"), R"(
    const auto vec = load<4, 4>(in + 4 * at);
    UNROLL for (int i = 0; i < 4; ++i) {
      scatter_store(decoded + 4 * at + i, get(vec, i));
      scatter_store(widened + 4 * at + i, widen(in[4 * at + i]));
    })");
  run(kernel, std::as_const(memory), decoded, widened);
  for (int code = 0; code < codes; ++code) {
    ASSERT_PRED2(same, decoded[code], format.value(code)) << code;
    ASSERT_PRED2(same, widened[code], format.value(code)) << code;
  }
}

TEST_P(Formats, RoundEveryValueAndBothSidesOfEveryTie) {
  const NarrowFormat& format = GetParam();
  std::vector<float> in;
  std::vector<float> expected;
  const auto add = [&](float from, float to) {
    in.insert(in.end(), {from, -from});
    expected.insert(expected.end(), {to, -to});
  };
  for (int code = 0; format.magnitude(code) <= format.greatest; ++code) {
    const auto tie = static_cast<float>((format.magnitude(code) + format.magnitude(code + 1)) / 2);
    add(format.value(code), format.value(code));
    add(std::nextafter(tie, 0.0F), format.value(code));
    add(tie, format.value(code + code % 2));
    add(std::nextafter(tie, kInfinity), format.value(code + 1));
  }
  add(std::numeric_limits<float>::denorm_min(), 0);
  add(std::numeric_limits<float>::max(), format.overflow);
  add(kInfinity, format.overflow);
  add(std::bit_cast<float>(0x7f800001), kNaN);
  add(std::bit_cast<float>(0x7fffffff), kNaN);
  while (in.size() % 128 != 0) add(kNaN, kNaN);

  std::vector<float> rounded(in.size());
  std::vector<uint8_t> packed(in.size() * format.bytes());
  std::vector<uint8_t> scattered(packed.size());
  const std::string parameters =
      text("const float* in, float* rounded, ", format.name, "* packed, ", format.name, "* scattered");
  const Kernel kernel =
      written_kernel({std::ssize(in) / 128}, parameters, text("using T = ", format.name, R"(;
    const auto vec = load<4, 16>(in + 4 * at);
    float values[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      values[i] = get(vec, i);
      scatter_store(rounded + 4 * at + i, round_to<T>(values[i]));
      scatter_store(scattered + 4 * at + i, values[i]);
    }
    store<4>(packed + 4 * at, pack<T>(values));)"));
  run(kernel, std::as_const(in), rounded, packed, scattered);
  for (size_t at = 0; at < in.size(); ++at) {
    ASSERT_PRED2(same, rounded[at], expected[at]) << in[at];
    ASSERT_PRED2(same, format.value(code_at(packed, at, format.bytes())), expected[at]) << in[at];
    ASSERT_PRED2(same, format.value(code_at(scattered, at, format.bytes())), expected[at]) << in[at];
  }
}

INSTANTIATE_TEST_SUITE_P(Device, Formats,
                         testing::Values(NarrowFormat{"f16", 5, 10, 65504, kInfinity},
                                         NarrowFormat{"bf16", 8, 7, 0x1.fep127, kInfinity},
                                         NarrowFormat{"e4m3", 4, 3, 448, kNaN},
                                         NarrowFormat{"e5m2", 5, 2, 57344, kInfinity}),
                         [](const auto& format) { return std::string(format.param.name); });

}  // namespace
}  // namespace fusewright
