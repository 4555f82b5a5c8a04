// Graph nodes with C++'s operators, so that a pass's arithmetic reads as its formula.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>

#include "ir/builder.h"

namespace fusewright::formula {

// A node of any type, not only a float; or a literal, which takes the type and shape of another operand.
class Real {
 public:
  Real(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}
  // NOLINTBEGIN(google-explicit-constructor)
  Real(double literal) : literal_(Scalar::real(literal)) {}
  Real(std::integral auto literal) : literal_(Scalar::integer(literal)) {}
  // NOLINTEND(google-explicit-constructor)

  NodeId id() const { return id_; }
  DType dtype() const { return builder_->dtype(id_); }
  Real to(DType type) const { return {*builder_, builder_->cast(id_, type)}; }
  Real with_bits_as(DType type) const { return {*builder_, builder_->reinterpret(id_, type)}; }
  // A node like this one, in which every element is the literal.
  Real filled(const Real& literal) const {
    return {*builder_, builder_->constant_like(id_, literal.literal_)};
  }
  std::optional<double> constant() const {
    const Node& node = (*builder_)[id_];
    return node.is<Constant>() ? std::optional(node.as<Constant>().value.as_real()) : std::nullopt;
  }

  // At least one operand, other than the condition of a Where, must be a node.
  friend Real map(Op op, std::initializer_list<Real> operands);

 private:
  Builder* builder_ = nullptr;
  NodeId id_ = -1;
  Scalar literal_;
};

inline Real map(Op op, std::initializer_list<Real> operands) {
  const Real* model = operands.end() - 1;
  while (model->builder_ == nullptr) --model;
  std::vector<NodeId> ids;
  for (const Real& x : operands) ids.push_back(x.builder_ != nullptr ? x.id_ : model->filled(x).id_);
  return {*model->builder_, model->builder_->map(op, std::move(ids))};
}

inline Real operator-(const Real& x) { return map(Op::Neg, {x}); }
inline Real operator~(const Real& x) { return map(Op::BitNot, {x}); }
inline Real operator+(const Real& a, const Real& b) { return map(Op::Add, {a, b}); }
inline Real operator-(const Real& a, const Real& b) { return map(Op::Sub, {a, b}); }
inline Real operator*(const Real& a, const Real& b) { return map(Op::Mul, {a, b}); }
inline Real operator/(const Real& a, const Real& b) { return map(Op::Div, {a, b}); }
inline Real operator&(const Real& a, const Real& b) { return map(Op::BitAnd, {a, b}); }
inline Real operator|(const Real& a, const Real& b) { return map(Op::BitOr, {a, b}); }
inline Real operator<(const Real& a, const Real& b) { return map(Op::Lt, {a, b}); }
inline Real operator>(const Real& a, const Real& b) { return map(Op::Gt, {a, b}); }
inline Real operator>=(const Real& a, const Real& b) { return map(Op::Ge, {a, b}); }
inline Real eq(const Real& a, const Real& b) { return map(Op::Eq, {a, b}); }
inline Real ne(const Real& a, const Real& b) { return map(Op::Ne, {a, b}); }
inline Real abs(const Real& x) { return map(Op::Abs, {x}); }
inline Real fma(const Real& a, const Real& b, const Real& c) { return map(Op::Fma, {a, b, c}); }
inline Real where(const Real& test, const Real& a, const Real& b) { return map(Op::Where, {test, a, b}); }

}  // namespace fusewright::formula
