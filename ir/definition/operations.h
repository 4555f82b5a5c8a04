// The operations of the public API, with nvFuser's meanings and type rules: see docs/definition-api.md.
// Those that have no type rule of their own, such as cast, reshape and cat, are Fusion's methods.
#pragma once

#include "ir/definition/composites.h"

namespace fusewright::ops {

// The type that operands share. Tensors of rank 1 or more outrank those of rank 0, and these outrank
// scalars; a lower tier counts only if its category (bool, integer, float) is higher.
DType common_type(const Values& operands);

// An elementwise operation, by its name in the manual: apply(fusion, "add", {x, 1.0}).
Value apply(Fusion& fusion, std::string_view name, const Values& operands);
std::vector<std::string_view> elementwise_names();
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
// `places` says where the axes of x land.
Value broadcast_in_dim(Fusion& fusion, const Value& x, const Values& sizes, const Axes& places);
Value slice(Fusion& fusion, const Value& x, const Values& starts, const Values& ends,
            const std::optional<Values>& steps = {});
Value pad(Fusion& fusion, const Value& x, const Values& widths, const std::optional<Value>& fill = {});
Value iota(Fusion& fusion, const Value& count, const std::optional<Value>& start = {},
           const std::optional<Value>& step = {}, DType type = DType::Int64);
// The same values, laid out so that axis k has the order[k]-th smallest stride.
Value stride_order(Fusion& fusion, const Value& x, const Axes& order);

// A view of an input shares the input's memory. Every other output has its own, row-major by default.
void add_output(Fusion& fusion, const Value& x, const std::optional<Axes>& order = {});
// Writes x, cast to the input's type, over the input. It is not returned.
void alias_output(Fusion& fusion, const Value& x, const Value& input);

}  // namespace fusewright::ops
