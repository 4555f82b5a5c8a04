#include <algorithm>
#include <tuple>

#include "ir/definition/convolution.h"
#include "ir/definition/operations.h"
#include "library/internals.h"

namespace fusewright {
inline namespace v1 {

namespace {

// Turns the arguments of a public function into those of the IR, and notes their definition.
struct Unwrap {
  Value operator()(const Expression& x) {
    if (!fusion) fusion = Internals::state(x).fusion;
    return Internals::state(x).value;
  }
  Values operator()(const std::vector<Expression>& list) {
    Values values;
    for (const Expression& x : list) values.push_back((*this)(x));
    return values;
  }
  std::optional<Value> operator()(const std::optional<Expression>& x) {
    return x ? std::optional((*this)(*x)) : std::nullopt;
  }
  DType operator()(ElementType type) { return dtype_of(type); }
  auto operator()(const auto& other) { return other; }

  std::shared_ptr<Fusion> fusion;
};

// Adds `operation(fusion, arguments...)` to the definition that the arguments belong to.
Expression record(std::string_view name, const auto& operation, const auto&... arguments) {
  return with_standard_errors([&] {
    Unwrap unwrap;
    const std::tuple values{unwrap(arguments)...};
    if (!unwrap.fusion)
      fail(ErrorKind::Value, name, ": an operand must come from a definition, but none does");
    const Fusion::Scope scope(*unwrap.fusion, name);
    return Internals::wrap(unwrap.fusion,
                           std::apply(std::bind_front(operation, std::ref(*unwrap.fusion)), values));
  });
}

// A draw with the shape and type of x, from a distribution whose parameters are 0 and 1.
template <auto distribution>
Value draw_like(Fusion& fusion, const Value& x, const Value& seed, const Value& offset) {
  return distribution(fusion, {seed, offset, fusion.sizes(x), x.dtype}, 0, 1);
}

Sorted sorted(std::string_view name, const Expression& x, int axis, const std::optional<Value>& count,
              bool descending) {
  Value indices = 0;
  const auto values = [&](Fusion& fusion, const Value& value) {
    const auto both = fusion.sort(value, axis, count, descending, /*stable=*/!count);
    indices = both.second;
    return both.first;
  };
  // Braces evaluate from left to right.
  return {record(name, values, x), Internals::wrap(Internals::state(x).fusion, indices)};
}

}  // namespace

Expression::Expression(std::shared_ptr<const State> state) : state_(std::move(state)) {}
Expression::Expression(double literal) : Expression(Internals::wrap(nullptr, literal)) {}
Expression::Expression(int64_t literal) : Expression(Internals::wrap(nullptr, literal)) {}

Definition::Definition() : state_(std::make_shared<State>()) {}

Expression Definition::input(ElementType type, int rank) {
  return with_standard_errors([&] {
    if (rank < 0) fail(ErrorKind::Value, "input: rank must be 0 or more, but is ", rank);
    return Internals::wrap({state_, &state_->fusion},
                           state_->fusion.tensor_input(dtype_of(type), Shape(rank, -1)));
  });
}

Expression Definition::number_input() {
  return Internals::wrap({state_, &state_->fusion}, state_->fusion.number_input(DType::Float64));
}

void Definition::output(const Expression& value) {
  with_standard_errors([&] { ops::add_output(state_->fusion, Internals::state(value).value); });
}

Expression elementwise(std::string_view name, const std::vector<Expression>& operands) {
  return record(name, ops::apply, name, operands);
}

Expression reduce(std::string_view name, const Expression& x, const std::vector<int>& axes, bool keep_axes) {
  return record(name, ops::reduce, name, x, axes, keep_axes, std::nullopt);
}

Expression matmul(const Expression& a, const Expression& b) {
  const auto rounded = [](Fusion& fusion, const Value& left, const Value& right) {
    return fusion.cast(fusion.product(left, right), left.dtype);
  };
  return record("matmul", rounded, a, b);
}

Expression softmax(const Expression& x, int axis) { return record("softmax", composites::softmax, x, axis); }

Expression depthwise_conv(const Expression& x, const Expression& weight,
                          const std::optional<Expression>& bias, const std::vector<int64_t>& stride,
                          const std::vector<int64_t>& padding, const std::vector<int64_t>& dilation) {
  return record("depthwise_conv", composites::depthwise_conv, x, weight, bias,
                composites::Sliding{stride, padding, dilation});
}

Expression cast(const Expression& x, ElementType type) { return record("cast", &Fusion::cast, x, type); }

Expression reshape(const Expression& x, const std::vector<int64_t>& sizes) {
  return record("reshape", &Fusion::reshape, x, Values(sizes.begin(), sizes.end()));
}

Expression permute(const Expression& x, const std::vector<int>& order) {
  return record("permute", &Fusion::permute, x, order);
}

Expression slice(const Expression& x, int axis, int64_t start, int64_t stop, int64_t step) {
  const std::optional<Value> end = stop == INT64_MAX ? std::nullopt : std::optional<Value>(stop);
  return record("slice", &Fusion::slice, x, axis, Value(start), end, step);
}

Expression concat(const std::vector<Expression>& pieces, int axis) {
  return record("concat", &Fusion::cat, pieces, axis);
}

Expression pad(const Expression& x, const std::vector<int64_t>& widths, const Expression& fill) {
  return record("pad", ops::pad, x, Values(widths.begin(), widths.end()), fill);
}

Expression scan(std::string_view name, const Expression& x, int axis) {
  return record(name, ops::scan, name, x, axis, std::nullopt);
}

Sorted sort(const Expression& x, int axis, bool descending) {
  return sorted("sort", x, axis, {}, descending);
}

Sorted topk(const Expression& x, int64_t k, int axis, bool largest) {
  return sorted("topk", x, axis, k, largest);
}

Expression layer_norm(const Expression& x, int axis_count, const std::optional<Expression>& weight,
                      const std::optional<Expression>& bias, const Expression& epsilon) {
  return record("layer_norm", ops::layer_norm, x, Values(std::max(axis_count, 0), -1), weight, bias, epsilon);
}

Expression rms_norm(const Expression& x, int axis_count, const std::optional<Expression>& weight,
                    const std::optional<Expression>& epsilon) {
  return record("rms_norm", ops::rms_norm, x, Values(std::max(axis_count, 0), -1), weight, epsilon);
}

Expression take(const Expression& x, const Expression& index, int axis) {
  return record("take", ops::take, x, index, axis, false);
}

Expression gather(const Expression& x, const Expression& index, int axis) {
  return record("gather", ops::gather, x, index, axis);
}

Expression scatter(const Expression& x, const Expression& index, const Expression& source, int axis) {
  return record("scatter", ops::scatter, x, index, source, axis, Op::Copy);
}

Expression scatter_add(const Expression& x, const Expression& index, const Expression& source, int axis) {
  return record("scatter_add", ops::scatter, x, index, source, axis, Op::Add);
}

Expression rand_like(const Expression& x, const Expression& seed, const Expression& offset) {
  return record("rand_like", draw_like<ops::uniform>, x, seed, offset);
}

Expression randn_like(const Expression& x, const Expression& seed, const Expression& offset) {
  return record("randn_like", draw_like<ops::normal>, x, seed, offset);
}

}  // namespace v1
}  // namespace fusewright
