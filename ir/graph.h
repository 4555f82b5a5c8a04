// The graph on concrete sizes: immutable nodes with integer ids, in topological order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/dtype.h"
#include "ir/index.h"
#include "ir/ops.h"
#include "ir/shape.h"

namespace fusewright {

using NodeId = int;

// The widest access that a kernel makes, in bytes. No larger alignment matters.
inline constexpr int kMaxAlignment = 16;

struct Input {
  int position = 0;
  Shape strides;                  // may be zero or negative
  int alignment = kMaxAlignment;  // a power of two that divides the address of element 0
  bool by_value = false;          // a number or a 0-d host tensor, passed as a kernel parameter
  int overlap_class = -1;         // inputs that may share memory with a written one have one class
  bool operator==(const Input&) const = default;
};

// Every element has this value. The type is no narrow float: such a constant is a cast of a float32.
struct Constant {
  Scalar value;
  bool from_sizes = false;  // changes with the inputs' sizes, so kernels take it as a parameter
  bool operator==(const Constant&) const = default;
};

// int64, of rank 1: each element is its own index.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// Operands have the node's shape.
struct Map {
  Op op = Op::Copy;
  bool operator==(const Map&) const = default;
};

// A narrow float is cast only to and from float32. Floats round to the nearest even; overflow gives
// infinity, or NaN in float8_e4m3fn. A float becomes an int32 or int64 by truncating and saturating,
// NaN giving 0, and a smaller integer by way of int64. Integers wrap. Bool is `!= 0`.
struct Cast {
  bool reinterpret = false;  // keeps the bits: between int32 and float32, or int64 and float64
  bool operator==(const Cast&) const = default;
};

// Element i is operand[source(i)]; variable k stands for the node's axis k.
struct View {
  Indices source;
  bool operator==(const View&) const = default;
};

// The operands, one after another along an axis. Pads, rolls and slice updates are made of these.
struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

inline constexpr std::string_view kIndexOutOfRange = "index out of range";

// A view that also depends on data. Operands: the source, then int64 tensors of the node's shape.
// Variable rank + j stands for the value of the j-th of those; outside [0, limits[j]) it is an error.
struct Gather {
  Indices source;
  Shape limits;
  std::string failure{kIndexOutOfRange};  // the message of that error, in plain ASCII with no quotes
  bool operator==(const Gather&) const = default;
};

// Operands: the base, the updates, then int64 tensors of the updates' shape. The result is the base
// with update i combined into element target(i); variables are as in Gather, over the updates' axes.
// The base is a Store with no other use, or an Input, and the result takes over its memory.
struct Scatter {
  Indices target;
  Shape limits;
  Op combine = Op::Copy;  // Copy replaces, and alone takes narrow floats; else Add, Mul, Min or Max
  std::string failure{kIndexOutOfRange};
  bool operator==(const Scatter&) const = default;
};

// The last four give two results, picked by Result nodes: a centre, and a second value about it.
enum class Reducer : uint8_t {
  Sum,
  Prod,
  Min,
  Max,
  ArgMin,      // min v; the first row-major position over the reduced axes that has it (int64)
  ArgMax,      // likewise; NaN is the extreme of both
  MaxSumExp,   // max v; sum(exp(v - max v)), which is NaN where the max is infinite
  SumSquares,  // sum v; sum((v - mean v)^2)
};

// Reduced axes stay, with size 1. The type is the operand's, which is no narrow float.
struct Reduce {
  Reducer reducer = Reducer::Sum;
  std::vector<int> axes;  // ascending
  bool operator==(const Reduce&) const = default;
};

// Inclusive, from index 0 up. Fma makes it the recurrence h[t] = a[t] * h[t - 1] + b[t] over the operands
// a and b, where h starts as 0.
struct Scan {
  Op combine = Op::Add;  // Add, Mul, Min, Max, LogAddExp or Fma
  int axis = 0;
  bool reverse = false;  // a recurrence that runs from the last index down
  bool operator==(const Scan&) const = default;
};

// Operands: values of rank 2, then splits, which are int32 or int64 of rank 1. Row r combines the values
// from splits[r] up to splits[r + 1] along axis 0. Splits that decrease or leave the values are an error.
struct Segments {
  Op combine = Op::Add;  // Add, Min or Max
  // Only plans cut the values into chunks, and check the splits elsewhere. Row r then ends with the chunk
  // in which it starts, and is undefined if empty. One more row for each chunk holds what that chunk has
  // of an earlier row, if anything.
  int64_t chunk = 0;
  bool operator==(const Segments&) const = default;
};

// Of rank 1, int32 or int64: element i counts the splits that are at most i * step. Operands: splits as
// in Segments, then in plans perhaps a lower and an upper bound on each count.
struct RowSearch {
  int64_t step = 1;
  bool operator==(const RowSearch&) const = default;
};

// Only in plans. Operands: a table of rank 2, then `first` and `end`, int64 of the node's shape. Element
// (i, j) combines column j of the table from row first[i, j] up to end[i, j].
struct Fold {
  Op combine = Op::Add;
  bool operator==(const Fold&) const = default;
};

// int32 bits. Operands: a seed and a stream, int64 of rank 0. The element at row-major position p is
// word p % 4 of Philox-4x32-10 with key (seed low, high) and counter (p / 4 low, high, stream low, high).
struct Random {
  bool operator==(const Random&) const = default;
};

// A call that the host makes. Calls keep their order and are never dropped. Operands are addressable.
struct Opaque {
  int callee = 0;               // the host's number for the call
  std::string name;             // for people
  std::vector<Scalar> numbers;  // arguments that binding worked out, such as sizes
  bool operator==(const Opaque&) const = default;
};

// One result of an Opaque, which the host delivers with these strides and aligned, or of a Reduce.
struct Result {
  int position = 0;
  Shape strides;
  bool operator==(const Result&) const = default;
};

// The operand, in memory with these strides.
struct Store {
  Shape strides;
  bool fresh = true;  // is never shared with an equal node
  // The position of the input that is overwritten. Every other node sees the input's old value, and
  // no node uses this one.
  std::optional<int> into;
  bool ends_kernel = false;  // whatever reads it runs in a later kernel
  bool operator==(const Store&) const = default;
};

using Operation = std::variant<Input, Constant, Iota, Map, Cast, View, Concat, Gather, Scatter, Reduce, Scan,
                               Segments, RowSearch, Fold, Random, Opaque, Result, Store>;

struct Node {
  Operation operation;
  DType dtype = DType::Float32;
  Shape shape;
  std::vector<NodeId> operands;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(operation);
  }
  template <class Kind>
  const Kind& as() const {
    return std::get<Kind>(operation);
  }
  int rank() const { return length(shape); }
  int64_t elements() const { return element_count(shape); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  size_t hash() const;
  bool operator==(const Node&) const = default;
};

struct Output {
  NodeId node = 0;  // addressable: see ir/address.h
  Shape strides;    // as the caller sees them; they differ from the address's only where that is harmless
  bool operator==(const Output&) const = default;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> inputs;  // by position
  std::vector<Output> outputs;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  int size() const { return length(nodes); }
  size_t hash() const;
  bool operator==(const Graph&) const = default;
};

constexpr bool has_two_results(Reducer reducer) { return reducer >= Reducer::ArgMin; }
std::string_view name_of(Reducer reducer);
// How the first result, and the second, combine two partial values.
Op centre_op(Reducer reducer);
Op second_op(Reducer reducer);
// The reducer with one result that combines by Add, Mul, Min or Max.
Reducer plain_reducer(Op combine);
// The operand that the node reads at places of its own choosing, and that must therefore lie in memory.
std::optional<NodeId> table_of(const Node& node);
// The message with which a Gather or a Scatter refuses an index. Empty for any other node.
std::string_view failure_of(const Node& node);
// The position of the input that the node writes to, if any.
std::optional<int> overwritten_input(const Graph& graph, NodeId id);
// Whether the node must run even if no output depends on it.
bool has_effect(const Graph& graph, NodeId id);

}  // namespace fusewright
