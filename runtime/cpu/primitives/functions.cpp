// The transcendental functions. They come from libmvec, the vector maths of the GNU C library, which unlike
// Eigen's is right for infinities, subnormals and large arguments. What it lacks runs one element at a time.
#include <dlfcn.h>

#include <algorithm>
#include <limits>
#include <numbers>

#include "runtime/cpu/primitives/loops.h"
#include "runtime/evaluator/primitives.h"

namespace fusewright::cpu {
namespace {

// libmvec's float32 versions of these are within docs/accuracy.md. The others are computed in float64.
#ifdef __x86_64__
constexpr std::array kAccurateInFloat32 = {Op::Exp2, Op::Sinh, Op::Tanh, Op::Atanh, Op::Erfc, Op::Pow};
#else
constexpr std::array<Op, 0> kAccurateInFloat32 = {};
#endif

// exp is the exception. libmvec's is off by 2.5 ulps in float32, and takes the lanes that underflow one at a
// time, where a mask fills half a softmax with them. This is exp(x) = 2^k exp(r), with Taylor's series for a
// small r.
template <class T>
T exponential(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Limits = std::numeric_limits<T>;
  constexpr int kFractionBits = Limits::digits - 1;
  constexpr int kDegree = sizeof(T) == 4 ? 7 : 13;
  constexpr T kLog2 = std::numbers::ln2_v<T>;
  constexpr T kRestOfLog2 = sizeof(T) == 4 ? -1.904654299957768e-9 : 2.3190468138462996e-17;
  // A whole number that is added to this ends up in the low bits, with the bias of an exponent.
  constexpr T kShift = T{3} * (Bits{1} << (kFractionBits - 1)) + 2 * (Limits::max_exponent - 1);
  constexpr T kHighest = (Limits::max_exponent + 1) * kLog2;
  const bool vanishes = x < (Limits::min_exponent - Limits::digits - 2) * kLog2;
  x = vanishes ? 0 : x > kHighest ? kHighest : x;
  const T shifted = std::fma(x, std::numbers::log2e_v<T>, kShift);
  const T k = shifted - kShift;
  const T r = std::fma(k, -kRestOfLog2, std::fma(k, -kLog2, x));
  constexpr auto kCoefficients = [] {
    std::array<double, kDegree + 1> each = {1};
    for (int n = 1; n <= kDegree; ++n) each[n] = each[n - 1] / n;
    return each;
  }();
  T sum = kCoefficients[kDegree];
#pragma GCC unroll 16
  for (int n = kDegree - 1; n >= 0; --n) sum = std::fma(sum, r, static_cast<T>(kCoefficients[n]));
  // 2^k is applied in two halves, each of which is a normal number.
  const Bits exponents = std::bit_cast<Bits>(shifted);
  const T half = std::bit_cast<T>(exponents >> 1 << kFractionBits);
  return vanishes ? 0 : sum * half * std::bit_cast<T>((exponents + 1) >> 1 << kFractionBits);
}

template <class T>
void exponential_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  for (int64_t i = 0; i < count; ++i) write(result, i, exponential(read<T>(operands[0], i)));
}

// Null if this C library has no such function. Their names follow the processor's vector function ABI.
void* find_function(Op op, DType type, int bytes) {
  static void* const library = ::dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
#ifdef __x86_64__
  const char instructions = bytes == 64 ? 'e' : bytes == 32 ? 'd' : 'b';
#else
  const char instructions = 'n';
#endif
  const std::string name =
      text("_ZGV", instructions, 'N', bytes / size_of(type), std::string(info(op).arity, 'v'), '_',
           info(op).name, type == DType::Float32 ? "f" : "");
  return library != nullptr ? ::dlsym(library, name.c_str()) : nullptr;
}

// Defines a loop over whole vectors of T, for a function that computes in Wide. Vectors are passed in
// registers, so the loop's own text must be compiled for their instructions.
#define FUSEWRIGHT_VECTOR_LOOP(bytes, ...)                                           \
  template <class T, class Wide, int Arity>                                          \
  [[__VA_ARGS__]] void call_on_##bytes(void* function, const Arguments& arguments) { \
    using Vector [[gnu::vector_size(bytes)]] = Wide;                                 \
    using Given [[gnu::vector_size((bytes) / sizeof(Wide) * sizeof(T))]] = T;        \
    const auto [result, operands, outer, reduced, count, start] = arguments;         \
    for (int64_t at = 0; at < count * int64_t{sizeof(T)}; at += sizeof(Given)) {     \
      Given x, y;                                                                    \
      std::memcpy(&x, operands[0] + at, sizeof x);                                   \
      Vector wide = __builtin_convertvector(x, Vector);                              \
      if constexpr (Arity == 2) {                                                    \
        std::memcpy(&y, operands[1] + at, sizeof y);                                 \
        const Vector other = __builtin_convertvector(y, Vector);                     \
        wide = reinterpret_cast<Vector (*)(Vector, Vector)>(function)(wide, other);  \
      } else {                                                                       \
        wide = reinterpret_cast<Vector (*)(Vector)>(function)(wide);                 \
      }                                                                              \
      y = __builtin_convertvector(wide, Given);                                      \
      std::memcpy(result + at, &y, sizeof y);                                        \
    }                                                                                \
  }

FUSEWRIGHT_VECTOR_LOOP(16)
#ifdef __x86_64__
FUSEWRIGHT_VECTOR_LOOP(32, FUSEWRIGHT_VECTORS_OF_32)
FUSEWRIGHT_VECTOR_LOOP(64, FUSEWRIGHT_VECTORS_OF_64)
#endif

// The last elements also go through a vector, so that a result does not depend on its place in a block.
template <class T, class Wide, int Arity>
Primitive calling(void* function, [[maybe_unused]] int bytes) {
  auto loop = call_on_16<T, Wide, Arity>;
#ifdef __x86_64__
  if (bytes > 16) loop = bytes == 32 ? call_on_32<T, Wide, Arity> : call_on_64<T, Wide, Arity>;
#endif
  return [function, loop](const Arguments& arguments) {
    constexpr int64_t kLanes = 64 / sizeof(Wide);
    const int64_t rest = arguments.inner % kLanes;
    const int64_t whole = arguments.inner - rest;
    loop(function, {.result = arguments.result, .operands = arguments.operands, .inner = whole});
    if (rest == 0) return;
    std::array<std::array<std::byte, 64>, 2> padded = {};
    for (int k = 0; k < Arity; ++k) {
      for (int64_t i = 0; i < kLanes; ++i)
        write(padded[k].data(), i, read<T>(arguments.operands[k], whole + std::min(i, rest - 1)));
    }
    loop(function,
         {.result = padded[0].data(), .operands = {padded[0].data(), padded[1].data()}, .inner = kLanes});
    std::memcpy(arguments.result + whole * sizeof(T), padded[0].data(), rest * sizeof(T));
  };
}

template <class T, class Wide>
Primitive from_libmvec(Op op) {
  const int bytes = vector_bytes();
  void* const function = find_function(op, sizeof(Wide) == 4 ? DType::Float32 : DType::Float64, bytes);
  if (function == nullptr) return {};
  return info(op).arity == 2 ? calling<T, Wide, 2>(function, bytes) : calling<T, Wide, 1>(function, bytes);
}

bool has_fused_multiply_add() {
#ifdef FP_FAST_FMA
  return true;
#else
  return vector_bytes() > 16;
#endif
}

}  // namespace

Primitive vector_function(Op op, DType type) {
  if (op == Op::Exp && has_fused_multiply_add())
    return type == DType::Float32 ? vectorized<exponential_loop<float>>()
                                  : vectorized<exponential_loop<double>>();
  if (type == DType::Float64) return from_libmvec<double, double>(op);
  return std::ranges::count(kAccurateInFloat32, op) > 0 ? from_libmvec<float, float>(op)
                                                        : from_libmvec<float, double>(op);
}

Primitive scalar_function(Op op, DType type) {
  return [op, type](const Arguments& arguments) {
    const size_t bytes = arguments.inner * sizeof(double);
    std::array<evaluator::HostTensor, 3> operands;
    std::vector<const evaluator::HostTensor*> given;
    for (int k = 0; k < info(op).arity; ++k) {
      operands[k].resize(arguments.inner);
      std::memcpy(operands[k].data(), arguments.operands[k], bytes);
      given.push_back(&operands[k]);
    }
    std::memcpy(arguments.result, evaluator::map(op, type, given, Precision::Declared).data(), bytes);
  };
}

}  // namespace fusewright::cpu
