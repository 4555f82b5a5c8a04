// The public operations, with nvFuser's semantics and type promotion: see docs/definition-api.md. Those that
// need no type rule, such as cast, reshape and cat, are methods of Fusion.
#pragma once

#include "ir/definition/composites.h"

namespace fusewright::ops {

using OptionalValues = std::vector<std::optional<Value>>;

// What a floating scalar makes of an integer tensor: the scalar's own type, or float32.
enum class Promotion : uint8_t { NvFuser, PyTorch };
// Tensors of rank 1 or more outrank those of rank 0, which outrank scalars. A lower tier decides only if its
// category (bool, integer, float) is higher. Complex operands count as their parts, and make the result
// complex.
DType common_type(const Values& operands, Promotion policy = Promotion::NvFuser);
// Casts integers and bools to float32.
Value as_floating(Fusion& fusion, const Value& x);

// A row of the table in elementwise.cpp, from which every front end gets its elementwise operations.
struct ElementwiseOp {
  // The type that the operands are cast to before `body` runs.
  enum class Rule : uint8_t {
    Promote,    // the common type; narrow floats become float32, and so does the result
    Float,      // as Promote, and integers and bools become float32
    Keep,       // as Promote, and the result is cast back to the first operand's type
    Predicate,  // as Promote, for a body that gives bool
    Logical,    // bool
    Custom,     // no cast: the body has a rule of its own
  };

  std::string_view name;
  int arity;
  Rule rule;
  Value (*body)(Fusion&, const Values&);
  std::string_view doc;  // the operands are x, or x1, x2, ...

  Value apply(Fusion& fusion, const Values& operands) const;
};

std::span<const ElementwiseOp> elementwise_table();
// Applies the row with this `name`: apply(fusion, "add", {x, 1.0}).
Value apply(Fusion& fusion, std::string_view name, const Values& operands);
Value clamp(Fusion& fusion, const Value& x, const std::optional<Value>& low,
            const std::optional<Value>& high);

// A reduction with one result: sum, prod, max, min, mean, argmax, argmin, any, all or logsumexp.
// Without axes it reduces them all. `type` casts the input first, for sum, prod and mean.
Value reduce(Fusion& fusion, std::string_view name, const Value& x, const std::optional<Axes>& axes = {},
             bool keep_axes = false, std::optional<DType> type = {});
Value var(Fusion& fusion, const Value& x, const Axes& axes, const Value& correction = 1,
          bool keep_axes = false);
std::pair<Value, Value> var_mean(Fusion& fusion, const Value& x, const Axes& axes,
                                 const Value& correction = 1, bool keep_axes = false);
// The mean, the sum of squared deviations, and the count.
Values welford(Fusion& fusion, const Value& x, const Axes& axes);
// cumsum, cumprod, cummin or cummax.
Value scan(Fusion& fusion, std::string_view name, const Value& x, int axis,
           const std::optional<Value>& initial = {});

// Both norms work on the last axes, which must have the sizes `normalized`; -1 is any size.
Value layer_norm(Fusion& fusion, const Value& x, const Values& normalized,
                 const std::optional<Value>& weight = {}, const std::optional<Value>& bias = {},
                 const Value& epsilon = 1e-5);
Value rms_norm(Fusion& fusion, const Value& x, const Values& normalized,
               const std::optional<Value>& weight = {}, const std::optional<Value>& epsilon = {});
struct BatchNorm {
  std::optional<Value> weight, bias, running_mean, running_var;  // one element for each channel
  Value momentum = 0.1;
  Value epsilon = 1e-5;
  bool training = false;  // overwrites the running statistics, which must be inputs
};
// The result, and each channel's mean and inverse deviation, all in the compute type.
Values batch_norm(Fusion& fusion, const Value& x, int channel, const BatchNorm& how);

// x[indices], as in NumPy and PyTorch. An axis without an index is taken whole. With `wrap`, negative indices
// count from the end.
Value index(Fusion& fusion, const Value& x, const OptionalValues& indices, bool wrap);
// x with `values` combined into x[indices]. Negative indices count from the end.
Value index_put(Fusion& fusion, const Value& x, const OptionalValues& indices, const Value& values,
                Op combine);
// Replaces one axis of x by the axes of `positions`.
Value take(Fusion& fusion, const Value& x, const Value& positions, int axis, bool wrap);
// These three are PyTorch's functions of the same names. `source` may be a scalar.
Value gather(Fusion& fusion, const Value& x, const Value& index, int axis);
Value take_along_axis(Fusion& fusion, const Value& x, const Value& index, int axis, bool wrap);
Value scatter(Fusion& fusion, const Value& x, const Value& index, const Value& source, int axis, Op combine);
// Rows whose norm is above `max_norm` are scaled down to it.
Value embedding(Fusion& fusion, const Value& table, const Value& rows, const std::optional<Value>& max_norm,
                const Value& norm_type);
// triu or tril.
Value triangle(Fusion& fusion, const Value& x, const Value& diagonal, bool upper);

// One random tensor. Equal seeds and streams give equal bits.
struct Draw {
  Value seed, stream;
  Values sizes;
  DType type;
};
// From [low, high).
Value uniform(Fusion& fusion, const Draw& draw, const Value& low, const Value& high);
Value normal(Fusion& fusion, const Draw& draw, const Value& mean, const Value& deviation);

Axes axis_range(int first, int end);
// The shape that two shapes broadcast to, if they do.
Values broadcast_sizes(Fusion& fusion, Values a, Values b);
Value broadcast(Fusion& fusion, const Value& x, const std::vector<bool>& is_new_axis);
// Axis k of x becomes axis places[k] of the result.
Value broadcast_in_dim(Fusion& fusion, const Value& x, const Values& sizes, const Axes& places);
Value slice(Fusion& fusion, const Value& x, const Values& starts, const Values& ends,
            const std::optional<Values>& steps = {});
Value pad(Fusion& fusion, const Value& x, const Values& widths, const std::optional<Value>& fill = {});
Value iota(Fusion& fusion, const Value& count, const std::optional<Value>& start = {},
           const std::optional<Value>& step = {}, DType type = DType::Int64);
// The same values, laid out so that axis k has the order[k]-th smallest stride.
Value stride_order(Fusion& fusion, const Value& x, const Axes& order);

// An output that is a view of an input shares its memory. Any other gets its own, row-major by default.
void add_output(Fusion& fusion, const Value& x, const std::optional<Axes>& order = {});
// Writes x, cast to the input's type, over the input. It is not returned.
void alias_output(Fusion& fusion, const Value& x, const Value& input);

}  // namespace fusewright::ops
