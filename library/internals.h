// What stands behind the public classes.
#pragma once

#include <stdexcept>

#include "ir/definition/fusion.h"
#include "library/include/fusewright/fusewright.h"

namespace fusewright {
inline namespace v1 {

struct Expression::State {
  std::shared_ptr<Fusion> fusion;  // null for a literal
  Value value;
};

struct Definition::State {
  Fusion fusion;
};

struct Internals {
  static Expression wrap(const std::shared_ptr<Fusion>& fusion, const Value& value) {
    return Expression(std::make_shared<const Expression::State>(Expression::State{fusion, value}));
  }
  static const Expression::State& state(const Expression& expression) { return *expression.state_; }
  static const Fusion& fusion(const Definition& definition) { return definition.state_->fusion; }
};

// The two enumerations agree, and the public one must never change.
static_assert(static_cast<int>(ElementType::Float8E4M3) == static_cast<int>(DType::Float8E4M3) &&
              static_cast<int>(ElementType::Complex128) == static_cast<int>(DType::Complex128));

inline DType dtype_of(ElementType type) {
  if (type > ElementType::Complex128)
    fail(ErrorKind::Type, "no element type has the number ", static_cast<int>(type));
  return static_cast<DType>(type);
}

// Runs `body`, and turns our errors into the standard ones.
template <class Body>
auto with_standard_errors(const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Index) throw std::out_of_range(error.what());
    if (error.kind() == ErrorKind::Value || error.kind() == ErrorKind::Type)
      throw std::invalid_argument(error.what());
    throw std::runtime_error(error.what());
  }
}

}  // namespace v1
}  // namespace fusewright
