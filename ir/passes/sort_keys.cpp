#include "ir/passes/sort_keys.h"

#include "ir/passes/formula.h"

namespace fusewright {
namespace {

using namespace formula;

// The bits of a float in its compute type.
struct FloatLayout {
  explicit FloatLayout(DType type)
      : real(compute_type(type)),
        integer(real == DType::Float64 ? DType::Int64 : DType::Int32),
        unused(info(real).fraction_bits - info(type).fraction_bits),
        infinity(static_cast<int64_t>(highest(real).bits(real))) {}

  Real bits_of(const Real& value) const { return value.to(real).with_bits_as(integer); }

  DType real;
  DType integer;
  int unused;  // the low bits, which are 0 in a widened narrow float
  int64_t infinity;
};

}  // namespace

int FloatKeys::bits() const { return info(compute_type(type)).bits - FloatLayout(type).unused; }

NodeId FloatKeys::is_negative(Builder& builder, NodeId value) const {
  const FloatLayout layout(type);
  const int64_t minus_infinity = lowest(layout.integer).as_integer() + layout.infinity;
  return map(Op::Le, {layout.bits_of({builder, value}), minus_infinity}).id();
}

NodeId FloatKeys::encode(Builder& builder, NodeId value) const {
  const FloatLayout layout(type);
  const int64_t least_nan = layout.infinity + (int64_t{1} << layout.unused);
  Real size =
      map(Op::Min, {layout.bits_of({builder, value}) & highest(layout.integer).as_integer(), least_nan});
  if (layout.unused > 0) size = map(Op::ShiftRight, {size, layout.unused});
  const Real negative(builder, is_negative(builder, value));
  const Real mirrored = equates_zeros ? -size : ~size;
  return (descending ? where(negative, size, mirrored) : where(negative, mirrored, size)).id();
}

NodeId FloatKeys::decode(Builder& builder, NodeId keys, NodeId negative) const {
  const FloatLayout layout(type);
  const Real key(builder, keys);
  Real size = equates_zeros ? abs(key) : map(Op::Max, {key, ~key});
  if (layout.unused > 0) size = map(Op::ShiftLeft, {size, layout.unused});
  const int64_t quiet_nan = layout.infinity + (int64_t{1} << (info(layout.real).fraction_bits - 1));
  size = where(size > layout.infinity, quiet_nan, size);
  const Real has_sign = equates_zeros ? Real(builder, negative) : descending ? key >= 0 : key < 0;
  const Real bits = where(has_sign, size | lowest(layout.integer).as_integer(), size);
  return bits.with_bits_as(layout.real).to(type).id();
}

NodeId order_keys(Builder& builder, NodeId value, bool descending) {
  const DType type = builder.dtype(value);
  if (is_floating(type)) return FloatKeys{type, descending}.encode(builder, value);
  const Real wide = Real(builder, value).to(at_least_32_bits(type));
  return (descending ? ~wide : wide).id();
}

}  // namespace fusewright
