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
    return Internals::wrap(fusion, body(*fusion, values));
  });
}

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

}  // namespace v1
}  // namespace fusewright
