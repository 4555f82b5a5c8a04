#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "codegen/device_text.h"
#include "codegen/lowering/division.h"
#include "tests/device/operations.h"

namespace fusewright {
namespace {

bool contains(std::string_view whole, std::string_view part) {
  return whole.find(part) != std::string_view::npos;
}

TEST(Prelude, HasOnlyWhatTheBodyNeeds) {
  EXPECT_EQ(prelude_for(R"(int reload = 0; asm("cvt.f32.f16");  // load a bf16)"), "");
  const std::string prelude = prelude_for("Add::apply(a, b)");
  EXPECT_LT(prelude.find("#define DEVICE"), prelude.find(" wrapping("));
  EXPECT_LT(prelude.find(" wrapping("), prelude.find(" op_add("));
  EXPECT_LT(prelude.find(" op_add("), prelude.find("struct Add"));
  EXPECT_TRUE(contains(prelude, "struct Add"));
  for (const char* absent : {"op_mul", "Vec", "@helper", "ir/ops.h"})
    EXPECT_FALSE(contains(prelude, absent)) << absent;
}

// A section that used a later one would compile only where something else brings that one along.
TEST(Prelude, NeedsNothingThatItLacks) {
  constexpr std::string_view kMarker = "@helper ";
  for (size_t at = kDeviceText.find(kMarker); at != std::string_view::npos;
       at = kDeviceText.find(kMarker, at)) {
    at += kMarker.size();
    const std::string_view names = kDeviceText.substr(at, kDeviceText.find('\n', at) - at);
    const std::string prelude = prelude_for(names);
    EXPECT_NE(prelude, "") << names;
    EXPECT_EQ(prelude_for(text(names, "\n", prelude)), prelude) << names;
  }
}

TEST(Helpers, VectorsOfEveryShapeKeepTheirElements) {
  constexpr int kStride = 128;  // the bytes of the longest vector
  std::string body = "if (at != 0) return;\n";
  std::vector<uint8_t> in(size_t{2} * kStride);
  std::vector<uint8_t> expected;
  for (size_t at = 0; at < in.size(); ++at) in[at] = at * 37 + 11;
  for (const auto& [name, size] : {std::pair("i8", 1), {"i16", 2}, {"float", 4}, {"i64", 8}}) {
    for (int count = 1; count <= 16; count *= 2) {
      for (int align = size; align <= std::min(16, count * size); align *= 2) {
        body += text("{ using T = ", name, "; constexpr int N = ", count, ", A = ", align,
                     "; auto vec = load<N, A>((const T*)(in + A)); keep_packed(vec); T values[N];"
                     " UNROLL for (int i = 0; i < N; ++i) values[i] = get(vec, N - 1 - i);"
                     " store<A>((T*)(out + ",
                     expected.size(), "), pack<T>(values)); }\n");
        for (int element = count - 1; element >= 0; --element) {
          std::copy_n(&in[align + element * size], size, std::back_inserter(expected));
        }
        expected.resize((expected.size() / kStride + 1) * kStride);
      }
    }
  }
  std::vector<uint8_t> out(expected.size());
  run(written_kernel({}, "const u8* __restrict__ in, u8* __restrict__ out", body), std::as_const(in), out);
  EXPECT_EQ(out, expected);
}

TEST(Helpers, ParametersOfEveryWidthArrive) {
  std::vector<double> out(7);
  const Kernel kernel =
      written_kernel({}, "double* out, bool a, i8 b, bf16 c, float d, i64 e, double f, e4m3 g", R"(
    const double values[] = {double(a), double(widen(b)), widen(c), widen(d), double(e), f, widen(g)};
    if (at < 7) scatter_store(out + at, values[at]);)");
  run(kernel, out, true, int8_t{-3}, uint16_t{0xc020}, 0.25F, int64_t{1} << 40, 0.1, uint8_t{0x7e});
  EXPECT_EQ(out, (std::vector<double>{1, -3, -2.5, 0.25, 0x1p40, 0.1, 448}));
}

// The known answers of Random123, by Salmon, Moraes, Dror and Shaw.
TEST(Helpers, PhiloxMatchesItsPublishedVectors) {
  const Kernel kernel =
      written_kernel({}, "int* out, i64 seed, i64 stream, u64 block",
                     "if (at < 4) scatter_store(out + at, random_word(seed, stream, block, at));");
  const auto words = [&](uint64_t key, uint64_t counter_high, uint64_t counter_low) {
    std::vector<uint32_t> out(4);
    run(kernel, out, key, counter_high, counter_low);
    return out;
  };
  using HostTensor = std::vector<uint32_t>;
  EXPECT_EQ(words(0, 0, 0), (HostTensor{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(UINT64_MAX, UINT64_MAX, UINT64_MAX),
            (HostTensor{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(words(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88),
            (HostTensor{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Helpers, DivideIsExactAroundTheGreatestMultiple) {
  std::vector<int64_t> divisors(2000);
  std::iota(divisors.begin(), divisors.end(), 1);
  for (int64_t power = 2048; power <= INT32_MAX; power *= 2) {
    divisors.insert(divisors.end(), {power, power + 1, power + power / 3, 2 * power - 1});
  }
  std::vector<uint32_t> numbers;
  std::vector<uint64_t> magics;
  std::vector<uint32_t> expected;
  for (const int64_t divisor : divisors) {
    const int64_t multiple = INT32_MAX / divisor * divisor;
    for (const int64_t number :
         {int64_t{0}, divisor - 1, divisor, multiple - 1, multiple, int64_t{INT32_MAX}}) {
      numbers.push_back(number);
      magics.push_back(division_magic(divisor));
      expected.push_back(number / divisor);
    }
  }
  run(written_kernel({std::ssize(numbers) / 32}, "u32* n, const u64* magic",
                     "n[at] = divide(n[at], magic[at]);"),
      numbers, std::as_const(magics));
  EXPECT_EQ(numbers, expected);
  EXPECT_THROW(division_magic(0), Error);
  EXPECT_THROW(division_magic(int64_t{1} << 31), Error);
}

TEST(Helpers, ExpOfNonpositiveKeepsItsBound) {
  std::vector<float> in = {0, -HUGE_VALF, std::nanf("")};
  while (in.size() < 8192) in.push_back(-static_cast<float>(in.size() * in.size()) / 654321);
  std::vector<float> out = in;
  run(written_kernel({256}, "float* x", "x[at] = exp_of_nonpositive(x[at]);"), out);
  EXPECT_EQ(out[0], 1);
  EXPECT_EQ(out[1], 0);
  EXPECT_TRUE(std::isnan(out[2]));
  for (size_t at = 3; at < in.size(); ++at) ASSERT_NEAR(out[at], std::exp(double{in[at]}), 0x1p-21) << in[at];
}

class EachType : public testing::TestWithParam<DeviceType> {
 protected:
  static std::vector<uint8_t> bytes_of(const std::vector<int64_t>& values) {
    const int size = size_of(GetParam().dtype);
    std::vector<uint8_t> bytes(values.size() * size);
    for (size_t at = 0; at < values.size(); ++at) {
      const uint64_t bits = Scalar::integer(values[at]).converted(GetParam().dtype).bits(GetParam().dtype);
      std::memcpy(&bytes[at * size], &bits, size);
    }
    return bytes;
  }

  static Kernel kernel(Dimensions size, std::string_view body) {
    return written_kernel(size, text(GetParam().name, "* data"),
                          text("using T = ", GetParam().name, ";\n", body));
  }

  // `source` says whose value each of 128 threads ends with.
  static void expect_exchange(const Kernel& exchange, int (*source)(int)) {
    const auto value = [](int64_t thread) { return thread % 3 == 0 ? 0 : -thread * 0x123456789; };
    std::vector<int64_t> before;
    std::vector<int64_t> after;
    for (int thread = 0; thread < 128; ++thread) {
      before.push_back(value(thread));
      after.push_back(value(source(thread)));
    }
    std::vector<uint8_t> data = bytes_of(before);
    run(exchange, data);
    EXPECT_EQ(data, bytes_of(after));
  }
};

TEST_P(EachType, MovesWithinABlock) {
  const Kernel exchange = kernel({2, 64}, R"(
    SHARED T slots[64];
    wait_for_predecessor();
    shared_store(slots + threadIdx.x, shuffle(shuffle_xor(data[at], 5), (at + 1) % 32));
    block_barrier();
    release_successor();
    data[at] = shared_load(slots + (threadIdx.x ^ 32));)");
  expect_exchange(exchange, [](int at) { return (at / 32 * 32 + (at + 1) % 32) ^ 32 ^ 5; });
}

TEST_P(EachType, MovesWithinACluster) {
  const Kernel exchange = kernel({4, 32, 2}, R"(
    SHARED T slots[32];
    cluster_arrive();
    cluster_wait();
    cluster_store(slots + (threadIdx.x ^ 1), blockIdx.x % 2 ^ 1, data[at]);
    cluster_barrier();
    data[at] = shared_load(slots + threadIdx.x);)");
  expect_exchange(exchange, [](int at) { return at ^ 33; });
}

using EachWideType = EachType;

TEST_P(EachWideType, CombinesAtomicallyAndSparesItsNeighbours) {
  std::vector<uint8_t> data = bytes_of({9, 0, 1, 9, 50, 0, 9, 9});
  run(kernel({3}, R"(
    atomic_combine<Add>(data + 1, T(at % 4));
    atomic_combine<Mul>(data + 2, T(at % 32 == 7 ? -3 : 1));
    atomic_combine<Min>(data + 4, T(at - 20));
    atomic_combine<Max>(data + 5, T(at - 20));)"),
      data);
  EXPECT_EQ(data, bytes_of({9, 144, -27, 9, -20, 75, 9, 9}));
}

INSTANTIATE_TEST_SUITE_P(Device, EachType, testing::ValuesIn(kComputeTypes),
                         [](const auto& type) { return std::string(type.param.name); });
INSTANTIATE_TEST_SUITE_P(Device, EachWideType,
                         testing::ValuesIn(kComputeTypes.end() - 4, kComputeTypes.end()),
                         [](const auto& type) { return std::string(type.param.name); });

}  // namespace
}  // namespace fusewright
