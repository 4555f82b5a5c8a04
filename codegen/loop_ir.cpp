#include "codegen/loop_ir.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace fusewright {

Expr Expr::of(Node node) {
  Expr expr;
  expr.node_ = std::make_shared<const Node>(std::move(node));
  return expr;
}

Expr Expr::integer(int64_t number) { return of(Literal{Scalar::integer(number)}); }

Expr Expr::binary(Operator op, const Expr& left, const Expr& right) {
  if (op == Operator::Add || op == Operator::And) {
    if (left.empty() || right.empty()) return left.empty() ? right : left;
    // Both are associative. A chain that leans left needs no parentheses.
    if (const auto* chain = right.as<Binary>(); chain != nullptr && chain->op == op)
      return binary(op, binary(op, left, chain->left), chain->right);
  }
  return of(Binary{op, left, right});
}

const std::string& Expr::name() const { return std::get<Variable>(*node_).name; }
Expr Expr::operator[](Expr index) const { return of(Element{*this, std::move(index)}); }
Expr Expr::operator-() const { return of(Unary{Operator::Negate, *this}); }

bool Expr::operator==(const Expr& other) const {
  return node_ == other.node_ || (!empty() && !other.empty() && *node_ == *other.node_);
}

CType::CType(DType element) : name(element) {}
CType::CType(std::string name, TemplateArguments arguments)
    : name(std::move(name)), arguments(std::move(arguments)) {}
bool CType::operator==(const CType& other) const = default;

CType CType::pointer() const {
  CType type = *this;
  type.indirection = Pointer::Mutable;
  return type;
}

CType CType::const_pointer(bool is_restricted) const {
  CType type = *this;
  type.indirection = is_restricted ? Pointer::ConstRestrict : Pointer::Const;
  return type;
}

Expr literal(Scalar value, DType type) {
  const DType held = compute_type(type);
  return Expr::of(Expr::Literal{is_floating(held) ? value.converted(held) : value, held});
}

Expr boolean(bool value) { return literal(Scalar::integer(value ? 1 : 0), DType::Bool); }
Expr bit_mask(unsigned bits) { return Expr::of(Expr::Literal{Scalar::integer(bits), DType::Int32, true}); }

Expr call(std::string function, std::vector<Expr> arguments) {
  return call(std::move(function), {}, std::move(arguments));
}

Expr call(std::string function, TemplateArguments template_arguments, std::vector<Expr> arguments,
          std::string scope) {
  return Expr::of(
      Expr::Call{std::move(function), std::move(template_arguments), std::move(arguments), std::move(scope)});
}

Expr cast(CType type, Expr operand) { return Expr::of(Expr::Cast{std::move(type), std::move(operand)}); }

Expr parenthesized(Expr operand) {
  return Expr::of(Expr::Unary{Expr::Operator::Parenthesize, std::move(operand)});
}

Expr conditional(Expr condition, Expr if_true, Expr if_false) {
  return Expr::of(Expr::Conditional{std::move(condition), std::move(if_true), std::move(if_false)});
}

Statement register_array(CType type, Expr variable, int count, bool is_zeroed) {
  using enum DeclareArray::Storage;
  return DeclareArray{is_zeroed ? ZeroedRegisters : Registers, std::move(type), std::move(variable), {count}};
}

Statement shared_array(CType type, Expr variable, int count) {
  return DeclareArray{DeclareArray::Storage::Shared, std::move(type), std::move(variable), {count}};
}

Block guarded(const Expr& condition, Block body) {
  if (condition.empty()) return body;
  Block block;
  block += If{condition, std::move(body)};
  return block;
}

void operator+=(Block& block, Statement statement) { block.push_back(std::move(statement)); }
void operator+=(Block& block, Block statements) { std::ranges::move(statements, std::back_inserter(block)); }

}  // namespace fusewright
