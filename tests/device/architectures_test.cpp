#include <gtest/gtest.h>

#include "ir/support/error.h"
#include "runtime/cuda/nvrtc.h"
#include "tests/device/operations.h"

namespace fusewright {
namespace {

constexpr std::string_view kStorageHelpers = R"({
  T* p = (T*)memory + at * 16;
  auto vec = load<16, 16>(p);
  keep_packed(vec);
  decltype(get(vec, 0)) values[16];
  UNROLL for (int i = 0; i < 16; ++i) values[i] = get(vec, i);
  values[0] = get(load<2, sizeof(T)>(p + 99), 1);
  store<16>(p, pack<T>(values));
  store<sizeof(T)>(p + 999, pack<T>(values));
  scatter_store(p + 9999, widen(p[99999]));
})";

constexpr std::string_view kComputeHelpers = R"({
  T* p = (T*)memory + at;
  SHARED T slots[64];
  shared_store(slots + threadIdx.x, shuffle(shuffle_xor(*p, 1), 2));
  block_barrier();
  cluster_arrive();
  cluster_wait();
  cluster_store(slots + 32 + threadIdx.x, 0, *p);
  cluster_barrier();
  *p = shared_load(slots + at % 64);
})";

constexpr std::string_view kAtomicHelpers = R"({
  T* p = (T*)memory + at;
  const T value = p[64];
  atomic_combine<Add>(p, value);
  atomic_combine<Mul>(p, value);
  atomic_combine<Min>(p, value);
  atomic_combine<Max>(p, value);
})";

constexpr std::string_view kOtherHelpers = R"(
  wait_for_predecessor();
  release_successor();
  float* x = (float*)memory + divide(at, u64(memory));
  *x = round_to<f16>(round_to<bf16>(round_to<e4m3>(round_to<e5m2>(*x))));
  *x = LogAddExp::apply(exp_of_nonpositive(*x), float(exp_of_nonpositive(double(x[1]))));
  if (scaled_reciprocal(*x) == kInfinity) *x = kNaN;
  *x = clamp_magnitude(*x, 448);
  prefetch_line<16>(x, at, 64);
  if (random_word(at, gridDim.x, at, at) == reinterpret<int>(*x)) fail_assertion("equal");
)";

class Architecture : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    try {
      const NvrtcInfo nvrtc = nvrtc_info();
      if (GetParam() >= 100 && nvrtc.major == 12 && nvrtc.minor < 8) GTEST_SKIP() << "needs NVRTC 12.8";
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static std::string ptx_of(const Kernel& kernel) { return compile_cuda(kernel.source, GetParam())->ptx; }

  static int count(std::string_view whole, std::string_view part) {
    int found = 0;
    for (size_t at = whole.find(part); at != std::string_view::npos; at = whole.find(part, at + 1)) ++found;
    return found;
  }
};

TEST_P(Architecture, CompilesEveryOperation) {
  for (const DeviceType& type : kComputeTypes) {
    std::vector<Op> ops = operations_on(type.dtype);
    // The special functions are slow to compile, and are the same text for every architecture.
    if (GetParam() != 90) std::erase_if(ops, [](Op op) { return op >= Op::BesselJ0 && op <= Op::Hermite; });
    EXPECT_EQ(count(ptx_of(operations_kernel(type, 32, ops)), ".entry fw_test"), 1) << type.name;
  }
}

TEST_P(Architecture, CompilesEveryOtherHelper) {
  std::string body(kOtherHelpers);
  for (const DeviceType& type : kComputeTypes) {
    body += text("{ using T = ", type.name, ";", kStorageHelpers, kComputeHelpers,
                 size_of(type.dtype) >= 4 ? kAtomicHelpers : "", "}\n");
  }
  for (const char* narrow : {"f16", "bf16", "e4m3", "e5m2"}) {
    body += text("{ using T = ", narrow, ";", kStorageHelpers, "}\n");
  }
  const int cluster = GetParam() >= 90 ? 2 : 1;
  const std::string ptx = ptx_of(written_kernel({2, 32, cluster}, "void* memory", body));
  EXPECT_EQ(count(ptx, "griddepcontrol.wait"), GetParam() >= 90 ? 1 : 0);
  EXPECT_EQ(count(ptx, "cvt.rn.satfinite.e4m3x2") > 0, GetParam() >= 89);
}

TEST_P(Architecture, SixteenBytesAreOneAccess) {
  const std::string ptx = ptx_of(written_kernel({}, "const bf16* __restrict__ in, bf16* __restrict__ out", R"(
    const auto vec = load<8, 16>(in + 8 * at);
    float values[8];
    UNROLL for (int i = 0; i < 8; ++i) values[i] = op_max(get(vec, i), 1.f);
    store<16>(out + 8 * at, pack<bf16>(values));)"));
  EXPECT_EQ(count(ptx, "ld.global"), 1);
  EXPECT_EQ(count(ptx, "ld.global.nc.v4"), 1);
  EXPECT_EQ(count(ptx, "st.global"), 1);
  EXPECT_EQ(count(ptx, "st.global.v4"), 1);
  EXPECT_EQ(count(ptx, "max.NaN.f32"), GetParam() >= 80 ? 8 : 0);
  EXPECT_EQ(count(ptx, "cvt.rn.bf16x2.f32"), GetParam() >= 80 ? 4 : 0);
}

TEST_P(Architecture, FourRandomWordsShareTheirRounds) {
  const std::string ptx = ptx_of(written_kernel({}, "int* out, i64 seed, i64 stream", R"(
    int words[4];
    UNROLL for (int i = 0; i < 4; ++i) words[i] = random_word(seed, stream, at, i);
    store<16>(out + 4 * at, pack<int>(words));)"));
  EXPECT_EQ(count(ptx, "mul.hi.u32"), 20);
}

INSTANTIATE_TEST_SUITE_P(Device, Architecture, testing::Values(75, 80, 89, 90, 100, 120),
                         [](const auto& version) { return text("sm_", version.param); });

}  // namespace
}  // namespace fusewright
