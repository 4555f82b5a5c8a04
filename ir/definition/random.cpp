// The public random distributions, as arithmetic on Philox's bits.
#include <numbers>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

constexpr int64_t kHighWords = int64_t{1} << 62;  // marks the stream of a float64's upper bits

// Numbers in [0, 1) or (0, 1), in the compute type, with every digit random.
Value unit(Fusion& fusion, const Draw& draw, bool open_ends) {
  if (!is_floating(draw.type))
    fusion.reject(ErrorKind::Type, "the dtype must be floating, but is ", name_of(draw.type));
  const DType type = compute_type(draw.type);
  const Value seed = fusion.cast(draw.seed, DType::Int64);
  const Value stream = fusion.cast(draw.stream, DType::Int64);
  Value bits = fusion.random(seed, stream, draw.sizes);
  if (type == DType::Float64) {
    const Value high = fusion.random(seed, fusion.map(Op::BitXor, {stream, kHighWords}), draw.sizes);
    bits = fusion.map(Op::Add, {fusion.map(Op::ShiftLeft, {fusion.cast(high, DType::Int64), 32}),
                                fusion.cast(bits, DType::Int64)});
  }
  const int64_t count = int64_t{2} << info(type).fraction_bits;
  Value whole = fusion.map(Op::BitAnd, {bits, count - 1});
  if (open_ends) whole = fusion.map(Op::BitOr, {whole, 1});
  return fusion.map(Op::Mul, {fusion.cast(whole, type), 1 / static_cast<double>(count)});
}

Value parameter(Fusion& fusion, const Value& scalar, const Value& drawn, std::string_view argument) {
  fusion.check_scalar(scalar, argument);
  return fusion.cast(scalar, drawn.dtype);
}

}  // namespace

Value uniform(Fusion& fusion, const Draw& draw, const Value& low, const Value& high) {
  const Fusion::Scope scope(fusion, "uniform");
  const Value fraction = unit(fusion, draw, false);
  const Value a = parameter(fusion, low, fraction, "minval");
  const Value b = parameter(fusion, high, fraction, "maxval");
  const Value drawn = fusion.cast(fusion.map(Op::Fma, {fraction, fusion.map(Op::Sub, {b, a}), a}), draw.type);
  // Rounding may reach the upper bound, which is excluded.
  return fusion.map(
      Op::Where, {fusion.map(Op::Eq, {drawn, fusion.cast(b, draw.type)}), fusion.cast(a, draw.type), drawn});
}

Value normal(Fusion& fusion, const Draw& draw, const Value& mean, const Value& deviation) {
  const Fusion::Scope scope(fusion, "normal");
  const Value centred = fusion.map(Op::Fma, {unit(fusion, draw, true), 2, -1});
  const Value standard = fusion.map(Op::Mul, {fusion.map(Op::Erfinv, {centred}), std::numbers::sqrt2});
  const Value offset = parameter(fusion, mean, standard, "mean");
  return fusion.cast(fusion.map(Op::Fma, {standard, parameter(fusion, deviation, standard, "std"), offset}),
                     draw.type);
}

}  // namespace fusewright::ops
