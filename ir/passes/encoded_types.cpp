#include "ir/passes/encoded_types.h"

#include <algorithm>

#include "ir/address.h"
#include "ir/passes/complex_math.h"
#include "ir/rewrite.h"

namespace fusewright {
namespace {

using namespace formula;
using Parts = std::vector<Real>;

constexpr int kMantissaBits = 23;                   // of a float32
constexpr int kHalfway = 1 << (kMantissaBits - 1);  // the top bit of the mantissa
constexpr int kNanExponent = 255;
constexpr int64_t kPowerPeriod = int64_t{1} << 62;  // x^(n + this) = x^n modulo 2^64, for odd x

// The signed type that holds an unsigned integer.
DType part_type(DType type) { return type == DType::UInt16 ? DType::Int32 : DType::Int64; }

// Drops the bits that the unsigned type does not have.
Real wrapped(const Real& x, DType type) { return type == DType::UInt64 ? x : x & highest(type).as_integer(); }

// Flips the top bit of a uint64, so that signed comparisons give its order. It is its own inverse.
Real order_key(const Real& x, DType type = DType::UInt64) {
  return type == DType::UInt64 ? map(Op::BitXor, {x, INT64_MIN}) : x;
}

// Unsigned division by signed: (a >> 1) / b * 2 is at most 1 too low, which the remainder shows.
Real quotient(const Real& a, const Real& b) {
  const Real estimate = where(b < 0, 0, map(Op::ShiftRightLogical, {a, 1}) / b * 2);
  return where(eq(b, 0), 0, estimate + (order_key(a - estimate * b) >= order_key(b)).to(DType::Int64));
}

Real remainder(const Real& a, const Real& b) { return where(eq(b, 0), 0, a - quotient(a, b) * b); }

// A binary operation of uint64, on its bits.
Real uint64_map(Op op, const Real& a, const Real& b) {
  switch (op) {
    case Op::Lt:
    case Op::Le:
    case Op::Gt:
    case Op::Ge: return map(op, {order_key(a), order_key(b)});
    case Op::Min:
    case Op::Max: return order_key(map(op, {order_key(a), order_key(b)}));
    case Op::Div:
    case Op::FloorDiv: return quotient(a, b);
    case Op::Fmod:
    case Op::Remainder: return remainder(a, b);
    case Op::ShiftRight: return map(Op::ShiftRightLogical, {a, b});
    case Op::Pow: return map(op, {a, where(b < 0, (b & (kPowerPeriod - 1)) | kPowerPeriod, b)});
    case Op::Gcd: {  // two of Euclid's steps leave numbers below 2^63
      const Real small = uint64_map(Op::Min, a, b);
      const Real large = uint64_map(Op::Max, a, b);
      const Real rest = remainder(large, small);
      return where(eq(small, 0), large, where(eq(rest, 0), small, map(op, {rest, remainder(small, rest)})));
    }
    default: return map(op, {a, b});
  }
}

Real unsigned_map(Op op, const Parts& x, DType type) {
  if (op == Op::Abs) return x[0];
  if (op == Op::Signbit) return ne(x[0], x[0]);
  const Real result = x.size() == 1           ? map(op, {x[0]})
                      : type == DType::UInt64 ? uint64_map(op, x[0], x[1])
                                              : map(op, {x[0], x[1]});
  return result.dtype() == DType::Bool ? result : wrapped(result, type);
}

// Codes 0 (2^-127, a subnormal) and 255 (NaN) also need the top bit of the mantissa.
Real from_e8m0(const Real& exponent) {
  const Real wide = exponent.to(DType::Int32);
  const Real bits = map(Op::ShiftLeft, {wide, kMantissaBits});
  return where(eq(wide, 0) | eq(wide, kNanExponent), bits | kHalfway, bits).with_bits_as(DType::Float32);
}

// Rounds |x| to the nearest power of two, ties up. Code 0 is a subnormal, so it has its own threshold.
Real to_e8m0(const Real& x) {
  const Real bits = x.with_bits_as(DType::Int32) & INT32_MAX;
  const Real finite = map(Op::Min, {bits, kNanExponent << kMantissaBits});
  return where(bits < kHalfway + kHalfway / 2, 0, map(Op::ShiftRight, {finite + kHalfway, kMantissaBits}))
      .to(DType::UInt8);
}

// The first half of a cast: turns the parts into one plain value, which remains to be cast to `to`.
Real decoded(const Parts& x, DType from, DType to) {
  if (from == DType::Float8E8M0) return from_e8m0(x[0]);
  if (is_complex(from) && to == DType::Bool) return ne(x[0], 0) | ne(x[1], 0);
  if (from != DType::UInt64 || !is_floating(to)) return x[0];
  // A uint64 from 2^63 up is halved first. Its low bit stays as a sticky bit, for correct rounding.
  const Real half = map(Op::ShiftRightLogical, {x[0], 1}) | (x[0] & 1);
  return where(x[0] < 0, half.to(to) * 2, x[0].to(to));
}

Parts converted(const Parts& x, DType from, DType to) {
  const DType real = real_type(to);
  if (is_complex(from) && is_complex(to)) return {x[0].to(real), x[1].to(real)};
  const Real plain = decoded(x, from, real);
  if (is_complex(to)) return {plain.to(real), plain.to(real).filled(0)};
  if (!is_encoded(to)) return {plain.to(to)};
  if (to == DType::Float8E8M0) return {to_e8m0(plain)};
  if (to != DType::UInt64 || !is_floating(plain.dtype()))
    return {wrapped(plain.to(DType::Int64).to(part_type(to)), to)};
  return {where(plain >= 0x1p63, (plain - 0x1p63).to(DType::Int64) | INT64_MIN, plain.to(DType::Int64))};
}

Parts unpacked(const Real& memory) {
  const DType type = memory.dtype();
  if (is_complex(type)) return {map(Op::RealPart, {memory}), map(Op::ImagPart, {memory})};
  const Real bits = memory.with_bits_as(storage_type(type));
  return {is_integer(type) ? wrapped(bits.to(part_type(type)), type) : bits};
}

NodeId packed(const Parts& x, DType type) {
  return (is_complex(type) ? map(Op::MakeComplex, {x[0], x[1]})
                           : x[0].to(storage_type(type)).with_bits_as(type))
      .id();
}

// Between a type and its storage type.
Parts reinterpreted(const Parts& x, DType from, DType to) {
  if (from == DType::Float8E8M0 || to == DType::Float8E8M0) return x;  // its part is its bits
  return converted(x, from, to);
}

class Expansion {
 public:
  explicit Expansion(const Graph& graph) : graph_(graph), parts_(graph.size()) {}

  // Records the node's parts, which its users compute on. Returns its form in memory if it has one.
  NodeId replace(Builder& b, NodeId id, Node node) {
    const bool reads_encoded =
        std::ranges::any_of(graph_[id].operands, [&](NodeId x) { return is_encoded(graph_[x].dtype); });
    const bool unpacks = reads_encoded && (node.is<Map>() || node.is<Cast>());
    if (node.is<ArgSort>() && reads_encoded)
      node.operands = {order_key(operand(id, 0)[0], graph_[graph_[id].operands[0]].dtype).id()};
    if (!is_encoded(node.dtype) && !unpacks) return (parts_[id] = {{b, b.add(std::move(node))}})[0].id();
    if (node.is<Input>() || (node.is<Result>() && is_memory(graph_, id))) {
      const NodeId memory = b.add(std::move(node));
      parts_[id] = unpacked({b, memory});
      return memory;
    }
    const Parts& first = operand(id, 0);
    if (node.is<Store>()) {
      node.operands = {packed(first, node.dtype)};
      const NodeId memory = b.add(node);
      parts_[id] = node.as<Store>().ends_kernel ? unpacked({b, memory}) : first;
      return memory;
    }
    if (node.is<Reduce>() && node.as<Reduce>().combiner().is_online()) {  // argmin or argmax
      return b.add({node.operation, first[0].dtype(), node.shape, {order_key(first[0], node.dtype).id()}});
    }
    const Parts& parts = parts_[id] = compute(b, id, node);
    if (node.is<Scatter>()) return b.store(packed(parts, node.dtype), memory_strides(graph_, id));
    return node.is<View>() && address_of(graph_, id) ? b.add(std::move(node)) : parts[0].id();
  }

 private:
  const Parts& operand(NodeId id, int position) const { return parts_[graph_[id].operands[position]]; }

  Parts compute(Builder& b, NodeId id, const Node& node) const {
    if (node.is<Cast>()) {
      const auto cast = node.as<Cast>().reinterpret ? reinterpreted : converted;
      return cast(operand(id, 0), graph_[graph_[id].operands[0]].dtype, node.dtype);
    }
    if (node.is<Map>() && node.as<Map>().op != Op::Where && node.as<Map>().op != Op::Copy)
      return elementwise(id);
    if (node.is<Result>()) {
      return {order_key({b, b.add({node.operation, part_type(node.dtype), node.shape, node.operands})},
                        node.dtype)};
    }
    Op combine = Op::Copy;
    if (node.is<Reduce>()) combine = node.as<Reduce>().combiner().combine;
    if (node.is<Scan>()) combine = node.as<Scan>().combine;
    if (node.is<Scatter>()) combine = node.as<Scatter>().combine;
    if (is_complex(node.dtype) && combine == Op::Mul) return product(b, node, operand(id, 0));
    Parts parts;
    for (int k = 0; k < (is_complex(node.dtype) ? 2 : 1); ++k)
      parts.push_back(on_part(b, id, node, k, combine));
    return parts;
  }

  Parts elementwise(NodeId id) const {
    const Node& node = graph_[id];
    const Op op = node.as<Map>().op;
    const DType type = graph_[node.operands[0]].dtype;
    Parts reals;
    std::vector<Complex> numbers;
    for (const NodeId x : node.operands) {
      reals.push_back(parts_[x][0]);
      numbers.push_back({parts_[x][0], parts_[x].back()});
    }
    if (op == Op::MakeComplex) return reals;
    if (!is_complex(type)) return {unsigned_map(op, reals, type)};
    const Complex result = complex_map(op, numbers);
    return is_complex(node.dtype) ? Parts{result.re, result.im} : Parts{result.re};
  }

  // Applies the node to part k of its encoded operands: right for nodes that move, add or compare elements.
  Real on_part(Builder& b, NodeId id, Node node, int k, Op combine) const {
    const DType type = node.dtype;
    const bool compares = combine == Op::Min || combine == Op::Max;
    for (int position = 0; position < length(node.operands); ++position) {
      if (!is_encoded(graph_[graph_[id].operands[position]].dtype)) continue;
      const Real& part = operand(id, position)[k];
      node.operands[position] = (compares ? order_key(part, type) : part).id();
      node.dtype = part.dtype();
    }
    if (node.is<Scatter>()) node.operands[0] = b.store(node.operands[0], memory_strides(graph_, id));
    const Real result(
        b, node.is<View>() ? b.view(node.operands[0], node.shape, node.as<View>().source) : b.add(node));
    if (compares) return order_key(result, type);
    return combine != Op::Copy && is_integer(type) ? wrapped(result, type) : result;
  }

  static Parts product(Builder& b, const Node& node, const Parts& z) {
    const Complex result = complex_product({z[0], z[1]}, [&](Op op, const Real& x) {
      return Real(b, node.is<Scan>() ? b.scan(op, x.id(), node.as<Scan>().axis)
                                     : b.reduce(plain_reducer(op), x.id(), node.as<Reduce>().axes));
    });
    return {result.re, result.im};
  }

  const Graph& graph_;
  std::vector<Parts> parts_;  // by node; a plain value is its own one part
};

}  // namespace

Graph expand_encoded_types(Graph graph) {
  if (std::ranges::none_of(graph.nodes, is_encoded, &Node::dtype)) return graph;
  Expansion expansion(graph);
  return without_dead_nodes(
      rewrite(graph, [&](Builder& builder, NodeId id, Node node, const auto& /*renamed*/) {
        return expansion.replace(builder, id, std::move(node));
      }));
}

}  // namespace fusewright
