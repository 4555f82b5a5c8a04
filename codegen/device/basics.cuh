// Types and declarations that the other helpers build on.
//
// A marker line starts a section and lists the names that it defines. A kernel gets the sections that it
// names, and those that they name in turn; text above a file's first section is in no kernel. A section
// may use only earlier ones, in the order of codegen/meson.build. Whatever stands under
// `#ifndef FUSEWRIGHT_SIMULATOR` has its counterpart in runtime/simulator/kernel/.

// @helper DEVICE UNROLL KERNEL
#ifndef FUSEWRIGHT_SIMULATOR
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KERNEL(threads, resident_blocks) \
  extern "C" __global__ __launch_bounds__(threads, resident_blocks) void
#endif

// @helper NO_UNROLL
#define NO_UNROLL _Pragma("unroll 1")

// @helper CLUSTER_KERNEL
#ifndef FUSEWRIGHT_SIMULATOR
#define CLUSTER_KERNEL(threads, resident_blocks, cluster) \
  extern "C" __global__ __launch_bounds__(threads, resident_blocks) __cluster_dims__(cluster, 1, 1) void
#endif

// @helper SHARED
#ifndef FUSEWRIGHT_SIMULATOR
#define SHARED __shared__ __align__(16)
#endif

// @helper u8 i8 u16 i16 u32 i64 u64
using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// @helper kIsFloat
template <class T>
constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);

// @helper kIsSigned
template <class T>
constexpr bool kIsSigned = T(-1) < T(1);

// @helper kIsBool
template <class T>
constexpr bool kIsBool = T(2) == T(1);

// @helper reinterpret
template <class To, class From>
DEVICE To reinterpret(From from) {
  union {
    From from;
    To to;
  } bits = {from};
  return bits.to;
}

// @helper kInfinity
#define kInfinity reinterpret<float>(0x7f800000u)

// @helper kNaN
#define kNaN reinterpret<float>(0x7fc00000u)

// @helper convert
// A float truncates and saturates, to 64 bits unless the target is int; NaN gives 0.
template <class To, class From>
DEVICE To convert(From x) {
  constexpr bool kIsInt = sizeof(To) == 4 && kIsSigned<To>;
  if constexpr (kIsFloat<To> || kIsBool<To> || !kIsFloat<From>) {
    return To(x);
  } else {
#ifdef __CUDA_ARCH__
    // The instructions saturate. For NaN they give 0 or the top bit alone, which a narrow type drops.
    if (sizeof(To) >= 4 && x != x) return 0;
    if constexpr (kIsInt) return sizeof(From) == 4 ? __float2int_rz(x) : __double2int_rz(x);
    return To(sizeof(From) == 4 ? __float2ll_rz(x) : __double2ll_rz(x));
#else
    constexpr i64 kMost = kIsInt ? 0x7fffffff : 0x7fffffffffffffff;
    constexpr From kLimit = kIsInt ? 0x1p31 : 0x1p63;
    return To(x != x ? 0 : x >= kLimit ? kMost : x <= -kLimit ? ~kMost : i64(x));
#endif
  }
}

// @helper divide
// n / divisor for n < 2^31, by a multiplication. codegen/lowering/division.h computes the magic number.
DEVICE u32 divide(u32 n, u64 magic) { return __umulhi(2 * n, u32(magic)) >> u32(magic >> 32); }

// @helper random_word
// One of the four 32-bit words that Philox-4x32-10 gives for the counter `block`. The compiler computes the
// rounds once for calls with the same counter.
DEVICE int random_word(i64 seed, i64 stream, u64 block, int word) {
  u32 a = u32(block), b = u32(block >> 32), c = u32(stream), d = u32(u64(stream) >> 32);
  u32 key_low = u32(seed), key_high = u32(u64(seed) >> 32);
  UNROLL for (int step = 0; step < 10; ++step) {
    const u32 high = __umulhi(0xD2511F53u, a), low = 0xD2511F53u * a;
    a = __umulhi(0xCD9E8D57u, c) ^ b ^ key_low;
    b = 0xCD9E8D57u * c;
    c = high ^ d ^ key_high;
    d = low;
    key_low += 0x9E3779B9u;
    key_high += 0xBB67AE85u;
  }
  return int(word == 0 ? a : word == 1 ? b : word == 2 ? c : d);
}
