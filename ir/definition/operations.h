// The public operations, with nvFuser's semantics and type promotion: see docs/definition-api.md. Those that
// need no type rule, such as cast, reshape and cat, are methods of Fusion.
#pragma once

#include "ir/definition/composites.h"

namespace fusewright::ops {

// Type promotion, as in PyTorch. Tensors of rank 1 or more outrank those of rank 0, which outrank scalars. A
// lower tier decides only if its category (bool, integer, float) is higher.
DType common_type(const Values& operands);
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

  std::string_view name;        // in `fd.ops` and the C++ library; empty if they lack it
  std::string_view array_name;  // in the array namespace of `fuse`; empty if that lacks it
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

// Both norms work on the last axes, which must have the sizes `normalized`; -1 is any size.
Value layer_norm(Fusion& fusion, const Value& x, const Values& normalized,
                 const std::optional<Value>& weight = {}, const std::optional<Value>& bias = {},
                 const Value& epsilon = 1e-5);
Value rms_norm(Fusion& fusion, const Value& x, const Values& normalized,
               const std::optional<Value>& weight = {}, const std::optional<Value>& epsilon = {});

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
