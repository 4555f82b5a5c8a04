#include <algorithm>

#include "ir/definition/operations.h"
#include "library/internals.h"

namespace fusewright {
inline namespace v1 {

struct Expression::State {
  std::shared_ptr<Fusion> fusion;
  Value value;
};

namespace {

// Adds an operation to the definition that its operands belong to.
template <class Body>
Expression record(std::string_view name, const std::vector<Expression>& operands, const Body& body) {
  return with_standard_errors([&] {
    std::shared_ptr<Fusion> fusion;
    Values values;
    for (const Expression& operand : operands) {
      if (!fusion) fusion = Internals::fusion(operand);
      values.push_back(Internals::value(operand));
    }
    if (!fusion) fail(ErrorKind::Value, name, ": an operand must come from a definition, but none does");
    const Fusion::Scope scope(*fusion, name);
    return Internals::wrap(fusion, body(*fusion, values));
  });
}

std::optional<Value> value_of(const std::optional<Expression>& expression) {
  return expression ? std::optional(Internals::value(*expression)) : std::nullopt;
}

ops::Draw draw_like(Fusion& fusion, const Values& v) { return {v[1], v[2], fusion.sizes(v[0]), v[0].dtype}; }

}  // namespace

Expression Internals::wrap(const std::shared_ptr<Fusion>& fusion, const Value& value) {
  return Expression(std::make_shared<const Expression::State>(Expression::State{fusion, value}));
}

const Value& Internals::value(const Expression& expression) { return expression.state_->value; }

const std::shared_ptr<Fusion>& Internals::fusion(const Expression& expression) {
  return expression.state_->fusion;
}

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
  with_standard_errors([&] { ops::add_output(state_->fusion, Internals::value(value)); });
}

Expression elementwise(std::string_view name, const std::vector<Expression>& operands) {
  return record(name, operands, [&](Fusion& fusion, const Values& x) { return ops::apply(fusion, name, x); });
}

Expression reduce(std::string_view name, const Expression& x, const std::vector<int>& axes, bool keep_axes) {
  return record(name, {x}, [&](Fusion& fusion, const Values& v) {
    return ops::reduce(fusion, name, v[0], axes, keep_axes);
  });
}

Expression softmax(const Expression& x, int axis) {
  return record("softmax", {x},
                [&](Fusion& fusion, const Values& v) { return composites::softmax(fusion, v[0], axis); });
}

Expression cast(const Expression& x, ElementType type) {
  return record("cast", {x},
                [&](Fusion& fusion, const Values& v) { return fusion.cast(v[0], dtype_of(type)); });
}

Expression reshape(const Expression& x, const std::vector<int64_t>& sizes) {
  return record("reshape", {x}, [&](Fusion& fusion, const Values& v) {
    return fusion.reshape(v[0], Values(sizes.begin(), sizes.end()));
  });
}

Expression permute(const Expression& x, const std::vector<int>& order) {
  return record("permute", {x}, [&](Fusion& fusion, const Values& v) { return fusion.permute(v[0], order); });
}

Expression slice(const Expression& x, int axis, int64_t start, int64_t stop, int64_t step) {
  return record("slice", {x}, [&](Fusion& fusion, const Values& v) {
    const std::optional<Value> end = stop == INT64_MAX ? std::nullopt : std::optional<Value>(stop);
    return fusion.slice(v[0], axis, Value(start), end, step);
  });
}

Expression concat(const std::vector<Expression>& pieces, int axis) {
  return record("concat", pieces, [&](Fusion& fusion, const Values& v) { return fusion.cat(v, axis); });
}

Expression pad(const Expression& x, const std::vector<int64_t>& widths, const Expression& fill) {
  return record("pad", {x, fill}, [&](Fusion& fusion, const Values& v) {
    return ops::pad(fusion, v[0], Values(widths.begin(), widths.end()), v[1]);
  });
}

Expression scan(std::string_view name, const Expression& x, int axis) {
  return record(name, {x},
                [&](Fusion& fusion, const Values& v) { return ops::scan(fusion, name, v[0], axis); });
}

Expression layer_norm(const Expression& x, int axis_count, const std::optional<Expression>& weight,
                      const std::optional<Expression>& bias, const Expression& epsilon) {
  return record("layer_norm", {x, epsilon}, [&](Fusion& fusion, const Values& v) {
    return ops::layer_norm(fusion, v[0], Values(std::max(axis_count, 0), -1), value_of(weight),
                           value_of(bias), v[1]);
  });
}

Expression rms_norm(const Expression& x, int axis_count, const std::optional<Expression>& weight,
                    const std::optional<Expression>& epsilon) {
  return record("rms_norm", {x}, [&](Fusion& fusion, const Values& v) {
    return ops::rms_norm(fusion, v[0], Values(std::max(axis_count, 0), -1), value_of(weight),
                         value_of(epsilon));
  });
}

Expression take(const Expression& x, const Expression& index, int axis) {
  return record("take", {x, index},
                [&](Fusion& fusion, const Values& v) { return ops::take(fusion, v[0], v[1], axis, false); });
}

Expression gather(const Expression& x, const Expression& index, int axis) {
  return record("gather", {x, index},
                [&](Fusion& fusion, const Values& v) { return ops::gather(fusion, v[0], v[1], axis); });
}

Expression scatter(const Expression& x, const Expression& index, const Expression& source, int axis) {
  return record("scatter", {x, index, source}, [&](Fusion& fusion, const Values& v) {
    return ops::scatter(fusion, v[0], v[1], v[2], axis, Op::Copy);
  });
}

Expression scatter_add(const Expression& x, const Expression& index, const Expression& source, int axis) {
  return record("scatter_add", {x, index, source}, [&](Fusion& fusion, const Values& v) {
    return ops::scatter(fusion, v[0], v[1], v[2], axis, Op::Add);
  });
}

Expression rand_like(const Expression& x, const Expression& seed, const Expression& offset) {
  return record("rand_like", {x, seed, offset}, [&](Fusion& fusion, const Values& v) {
    return ops::uniform(fusion, draw_like(fusion, v), 0, 1);
  });
}

Expression randn_like(const Expression& x, const Expression& seed, const Expression& offset) {
  return record("randn_like", {x, seed, offset}, [&](Fusion& fusion, const Values& v) {
    return ops::normal(fusion, draw_like(fusion, v), 0, 1);
  });
}

}  // namespace v1
}  // namespace fusewright
