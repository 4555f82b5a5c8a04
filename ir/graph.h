// The IR that the scheduler and the evaluator read: a dataflow graph of tensors with concrete sizes. Nodes
// are immutable, have integer ids, and are in topological order. Each struct below is one kind of node, and
// its comment defines the semantics. ir/verifier.h checks the rules, and ir/builder.h builds graphs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/combiners.h"
#include "ir/dtype.h"
#include "ir/index.h"
#include "ir/ops.h"
#include "ir/shape.h"

namespace fusewright {

using NodeId = int;

// The widest access that a kernel makes, in bytes. No larger alignment matters.
inline constexpr int kMaxAlignment = 16;

// An argument of the call.
struct Input {
  int position = 0;
  Shape strides;                  // may be zero or negative
  int alignment = kMaxAlignment;  // a power of two that divides the address of element 0
  bool by_value = false;          // a number or a 0-d host tensor, passed as a kernel parameter
  int overlap_class = -1;         // the same for inputs that may alias an overwritten one
  bool operator==(const Input&) const = default;
};

// Every element has this value. A constant of a narrow float or an encoded type is a Cast of a plain one.
struct Constant {
  Scalar value;
  bool from_sizes = false;  // computed from input sizes, so kernels take it as a parameter
  bool operator==(const Constant&) const = default;
};

// int64, of rank 1: each element is its own index.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// An elementwise operation of ir/ops.h. Operands have the node's shape: broadcasts are explicit Views.
struct Map {
  Op op = Op::Copy;
  bool operator==(const Map&) const = default;
};

// A narrow float is cast only to and from float32. Floats round to the nearest even; overflow gives
// infinity, or NaN in float8_e4m3fn. A float becomes an int32 or int64 by truncating and saturating,
// NaN giving 0, and a smaller integer by way of int64. Integers wrap. Bool is `!= 0`.
struct Cast {
  bool reinterpret =
      false;  // keeps the bits: between int32 and float32, int64 and float64, or a type and its storage type
  bool operator==(const Cast&) const = default;
};

// Any broadcast, permutation, reshape or slice. Element i is operand[source(i)], where variable k of the
// index expressions is the position along this node's axis k.
struct View {
  Indices source;
  // Set only by the scheduler, on a view that flips one bit of the position along one axis. A kernel may then
  // take each element from the thread that computed it, and not compute it again.
  bool is_exchange = false;
  bool operator==(const View&) const = default;
};

// Joins the operands along an axis. Padding, rolls and slice updates are built from it.
struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

inline constexpr std::string_view kIndexOutOfRange = "index out of range";

// A view whose indices also depend on data. Operands: the source, then int64 index tensors of the node's
// shape. Variable rank + j is the value of index tensor j, and a value outside [0, limits[j]) is an error.
struct Gather {
  Indices source;
  Shape limits;
  std::string failure{kIndexOutOfRange};  // the message of that error, in plain ASCII with no quotes
  bool operator==(const Gather&) const = default;
};

// Operands: the base, the updates, then int64 index tensors of the updates' shape. The result is the base
// with update i combined into element target(i); variables are as in Gather, over the updates' axes. It works
// in place, so the base is a Store with no other user. The scheduler also makes scatters that update an input
// (scheduler/passes/updates.h). Their base is that Input or its last such update, whose other users see the
// old value, and they may have no index tensors.
struct Scatter {
  Indices target;
  Shape limits;
  Op combine = Op::Copy;  // Copy (replace), Add, Mul, Min or Max; only Copy takes narrow floats
  std::string failure{kIndexOutOfRange};
  bool operator==(const Scatter&) const = default;
};

// A reduction of ir/combiners.h. Reduced axes are kept, with size 1. The type is the operands', and is not a
// narrow float. An online reduction has two results, which Result nodes select.
struct Reduce {
  Reducer reducer = Reducer::Sum;
  std::vector<int> axes;  // ascending
  double rate = 1;        // of the sums of exponentials, whose terms are exp(rate * (v - max v)); positive
  bool finishes = true;   // false where the results are partial ones, which a later reduction merges
  bool is_contraction = false;  // the Sum of a matrix product (ir/contraction.h)

  const Combiner& combiner() const { return combiner_of(reducer); }
  bool operator==(const Reduce&) const = default;
};

// An inclusive scan along an axis. With Fma it is the linear recurrence h[t] = a[t] * h[t - 1] + b[t] over
// the operands a and b, where h starts as 0.
struct Scan {
  Op combine = Op::Add;  // Add, Mul, Min, Max, LogAddExp or Fma
  int axis = 0;
  bool reverse = false;  // a recurrence that runs from the last index down
  bool operator==(const Scan&) const = default;
};

// The positions that sort the operand along an axis, as int64. The node may be shorter than its operand along
// that axis, and then has the first positions only, as top-k does. NaN is the greatest value, -0 equals +0,
// and equal values keep their order. The sorted values are a Gather at these positions (ir/sorts.h).
struct ArgSort {
  int axis = 0;
  bool descending = false;
  bool stable = true;  // if false, and only the sorted values are used, -0 may count as less than +0
  bool operator==(const ArgSort&) const = default;
};

// The operand's int32 or int64 keys in ascending order along an axis; or the first of them, if the node is
// shorter. Only the scheduler creates it (scheduler/passes/sorts.h). Most kinds need a row that a cluster
// holds.
struct Sort {
  enum class Kind : uint8_t {
    Any,
    Merge,  // each row descends and then ascends, so one merge sorts it
    // The row may have any length, and the node is shorter. One thread streams over the row, and keeps the
    // least keys so far in its registers.
    Running,
    Select,  // the least keys may come in any order
    // A second operand has an int32 rank for each row, broadcast along it. Every element of the result is the
    // key that sorting would put after that many others.
    Rank,
  };
  int axis = 0;
  Kind kind = Kind::Any;
  // For the last two kinds. A key's high word, which is all of an int32, fits a signed integer of
  // `high_bits`, and its low word an unsigned one of `low_bits`. The greatest key of the type, which pads
  // rows, is exempt.
  int high_bits = 32;
  int low_bits = 32;
  bool operator==(const Sort&) const = default;
};

// A segmented reduction. Operands: values of rank 2, then splits (row offsets), int32 or int64 of rank 1.
// Result row r reduces values[splits[r]:splits[r + 1]]. Splits that decrease or are out of range are an
// error.
struct Segments {
  Op combine = Op::Add;  // Add, Min or Max
  // Set only by the scheduler, which cuts the values into chunks of this length and checks the splits
  // separately. Row r then covers only its part in the chunk where it starts, and is undefined if empty. The
  // result has one extra row for each chunk: the partial result of a row that began in an earlier chunk, if
  // any.
  int64_t chunk = 0;
  bool operator==(const Segments&) const = default;
};

// A binary search in splits, like searchsorted: element i is the number of splits at or below i * step. The
// result is int32 or int64 of rank 1. Operands: splits as in Segments, to which the scheduler may add a lower
// and an upper bound on each element.
struct RowSearch {
  int64_t step = 1;
  bool operator==(const RowSearch&) const = default;
};

// A serial reduction over a range, which only the scheduler creates. Operands: a table of rank 2, then
// `first` and `end`, int64 of the node's shape. Element (i, j) reduces table[first[i, j]:end[i, j], j].
struct Fold {
  Op combine = Op::Add;
  bool operator==(const Fold&) const = default;
};

// Random int32 bits. Operands: a seed and a stream, int64 of rank 0. The element at row-major position p is
// output p % 4 of Philox-4x32-10 with key (seed low, high) and counter (p / 4 low, high, stream low, high).
struct Random {
  bool operator==(const Random&) const = default;
};

// A call back into the host, such as a library's matmul. Calls keep their order and are never eliminated.
// Operands are addressable (ir/address.h).
struct Opaque {
  int callee = 0;               // the host's id of the function
  std::string name;             // for plans and reports
  std::vector<Scalar> numbers;  // constant-folded arguments, such as sizes
  // Its one result is the matrix product of its last two operands, plus the first if there are three. It has
  // no other effect, so the scheduler may generate the product in its place.
  bool is_product = false;
  // By operand, or empty: the strides that the callee expects. See argument_address() in ir/address.h.
  std::vector<Shape> strides;
  bool operator==(const Opaque&) const = default;
};

// Selects one result of an online Reduce, or of an Opaque. The host delivers an Opaque's result aligned,
// and with these strides.
struct Result {
  int position = 0;
  Shape strides;
  bool operator==(const Result&) const = default;
};

// Materializes the operand in memory, with these strides.
struct Store {
  Shape strides;
  bool fresh = true;  // exempt from CSE
  // If set, the position of the input to overwrite. All other nodes see the input's old value, and no node
  // uses this one.
  std::optional<int> into;
  bool ends_kernel = false;  // whatever reads it runs in a later kernel
  bool is_check = false;     // it is there for the errors that computing its operand may raise
  bool operator==(const Store&) const = default;
};

using Operation = std::variant<Input, Constant, Iota, Map, Cast, View, Concat, Gather, Scatter, Reduce, Scan,
                               ArgSort, Sort, Segments, RowSearch, Fold, Random, Opaque, Result, Store>;

// The position, in its Fusion, of the primitive for which a node was first made, or -1. Only reports read it,
// so it never tells two nodes apart.
struct Origin {
  int primitive = -1;
  bool operator==(const Origin& /*other*/) const { return true; }
};

struct Node {
  Operation operation;
  DType dtype = DType::Float32;
  Shape shape;
  std::vector<NodeId> operands;
  Origin origin = {};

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
  Shape strides;    // as the caller sees them; they place each element where the node's address does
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

// The operand that the node reads at data-dependent positions, which must therefore be in memory.
std::optional<NodeId> table_of(const Node& node);
// The error message of a Gather's or a Scatter's bounds check. Empty for any other node.
std::string_view failure_of(const Node& node);
// The node that has the buffer in which this one lies: itself, or the first base of a chain of scatters.
NodeId buffer_owner(const Graph& graph, NodeId id);
// The position of the input that the node writes to, if any.
std::optional<int> overwritten_input(const Graph& graph, NodeId id);
// Whether the node must run even if no output depends on it.
bool has_effect(const Graph& graph, NodeId id);

}  // namespace fusewright
