// The loop IR: one kernel as a tree of statements and expressions. Lowering builds it with the functions
// and operators here, and cuda_printer.h turns it into text. Nodes compare by structure.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/dtype.h"
#include "ir/support/text.h"

namespace fusewright {

// An immutable expression, cheap to copy. The default one is empty: `+` and `&&` skip an empty operand, so it
// is the start of a sum, and the condition that always holds.
class Expr {
 public:
  // Arithmetic is for indices and pointers. Tensor elements go through the `op_` helpers.
  enum class Operator : uint8_t {
    Negate,
    Parenthesize,  // parentheses that are only for the reader; the printer adds those that C needs
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    Offset,  // a pointer plus an index
    Less,
    AtLeast,
    Equal,
    BitAnd,
    And,
  };
  struct Variable;
  struct Literal;
  struct String;
  struct Element;
  struct Call;
  struct Cast;
  struct Unary;
  struct Binary;
  struct Conditional;
  struct Node;  // any of the above

  Expr() = default;
  // Not from bool, so that `a == b` cannot be taken for `equal(a, b)`.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Expr(T number) : Expr(integer(number)) {}  // NOLINT(google-explicit-constructor)
  static Expr of(Node node);

  bool empty() const { return node_ == nullptr; }
  const Node& node() const { return *node_; }
  // Null unless the expression is a T.
  template <class T>
  const T* as() const;
  // Of a variable.
  const std::string& name() const;
  Expr or_zero() const { return empty() ? 0 : *this; }

  Expr operator[](Expr index) const;
  Expr operator-() const;
  friend Expr operator*(const Expr& a, const Expr& b) { return binary(Operator::Multiply, a, b); }
  friend Expr operator/(const Expr& a, const Expr& b) { return binary(Operator::Divide, a, b); }
  friend Expr operator%(const Expr& a, const Expr& b) { return binary(Operator::Remainder, a, b); }
  friend Expr operator+(const Expr& a, const Expr& b) { return binary(Operator::Add, a, b); }
  friend Expr operator-(const Expr& a, const Expr& b) { return binary(Operator::Subtract, a, b); }
  friend Expr operator<(const Expr& a, const Expr& b) { return binary(Operator::Less, a, b); }
  friend Expr operator>=(const Expr& a, const Expr& b) { return binary(Operator::AtLeast, a, b); }
  friend Expr operator&(const Expr& a, const Expr& b) { return binary(Operator::BitAnd, a, b); }
  friend Expr operator&&(const Expr& a, const Expr& b) { return binary(Operator::And, a, b); }
  friend Expr equal(const Expr& a, const Expr& b) { return binary(Operator::Equal, a, b); }
  friend Expr address(const Expr& base, const Expr& index) { return binary(Operator::Offset, base, index); }
  Expr& operator+=(const Expr& term) { return *this = *this + term; }
  bool operator==(const Expr& other) const;

 private:
  static Expr integer(int64_t number);
  static Expr binary(Operator op, const Expr& left, const Expr& right);

  std::shared_ptr<const Node> node_;
};

struct CType;
using TemplateArguments = std::vector<std::variant<CType, Expr>>;

// A type in the kernel: an element type, or one that CUDA, a device helper or an Alias names.
struct CType {
  using Name = std::variant<DType, std::string>;

  CType(DType element);  // NOLINT(google-explicit-constructor)
  explicit CType(std::string name, TemplateArguments arguments = {});
  CType pointer() const;
  CType const_pointer(bool is_restricted = false) const;
  bool operator==(const CType& other) const;

  Name name;
  TemplateArguments arguments;
  enum class Pointer : uint8_t { None, Mutable, Const, ConstRestrict } indirection = Pointer::None;
};

struct Expr::Variable {
  std::string name;
  bool operator==(const Variable&) const = default;
};

struct Expr::Literal {
  Scalar value;
  DType type = DType::Int32;
  bool is_mask = false;  // printed in binary
  bool operator==(const Literal&) const = default;
};

struct Expr::String {
  std::string characters;  // none of which needs an escape
  bool operator==(const String&) const = default;
};

struct Expr::Element {
  Expr array, index;
  bool operator==(const Element&) const = default;
};

// Of a device helper, or of another function of the kernel.
struct Expr::Call {
  std::string function;
  TemplateArguments template_arguments;
  std::vector<Expr> arguments;
  std::string scope;  // the Alias of which the function is a static member, if any
  bool operator==(const Call&) const = default;
};

struct Expr::Cast {
  CType type;
  Expr operand;
  bool operator==(const Cast&) const = default;
};

struct Expr::Unary {
  Operator op;
  Expr operand;
  bool operator==(const Unary&) const = default;
};

struct Expr::Binary {
  Operator op;
  Expr left, right;
  bool operator==(const Binary&) const = default;
};

struct Expr::Conditional {
  Expr condition, if_true, if_false;
  bool operator==(const Conditional&) const = default;
};

struct Expr::Node : std::variant<Variable, Literal, String, Element, Call, Cast, Unary, Binary, Conditional> {
  using variant::variant;
};

template <class T>
const T* Expr::as() const {
  return std::get_if<T>(node_.get());
}

// var("thread", 1) is the variable `thread1`.
template <class... Pieces>
Expr var(const Pieces&... name) {
  return Expr::of(Expr::Variable{text(name...)});
}
inline Expr thread_index() { return var("threadIdx.x"); }
inline Expr block_index() { return var("blockIdx.x"); }
Expr literal(Scalar value, DType type);
Expr boolean(bool value);
Expr bit_mask(unsigned bits);
Expr call(std::string function, std::vector<Expr> arguments = {});
Expr call(std::string function, TemplateArguments template_arguments, std::vector<Expr> arguments,
          std::string scope = {});
Expr cast(CType type, Expr operand);
Expr parenthesized(Expr operand);
Expr conditional(Expr condition, Expr if_true, Expr if_false);

struct Statement;
using Block = std::vector<Statement>;

// A scalar and its first value.
struct Let {
  CType type;
  Expr variable, value;
  bool is_mutable = false;
  bool operator==(const Let&) const = default;
};

struct DeclareArray {
  enum class Storage : uint8_t { Registers, ZeroedRegisters, Shared } storage;
  CType type;
  Expr variable;
  std::vector<int> extents;
  bool operator==(const DeclareArray&) const = default;
};

struct Assign {
  Expr target, value;
  bool operator==(const Assign&) const = default;
};

// A loop that indexes register arrays, and so must be unrolled.
struct Unrolled {
  Expr variable;
  int count = 1;
  Block body;
  bool descends = false;
  bool operator==(const Unrolled&) const = default;
};

// A loop that is never unrolled.
struct Serial {
  CType type;
  Expr variable, first, end, stride;
  Block body;
  bool operator==(const Serial&) const = default;
};

struct If {
  Expr condition;  // if empty, the body is only a scope
  Block body;
  bool operator==(const If&) const = default;
};

struct Alias {
  std::string name;
  CType type;
  bool operator==(const Alias&) const = default;
};

struct Comment {
  std::string line;
  bool operator==(const Comment&) const = default;
};

// An Expr as a statement is a call with an effect: a store, a collective or a barrier.
struct Statement : std::variant<Let, DeclareArray, Assign, Expr, Unrolled, Serial, If, Alias, Comment> {
  using variant::variant;
};

Statement register_array(CType type, Expr variable, int count, bool is_zeroed = false);
Statement shared_array(CType type, Expr variable, int count);
// The body under the condition, or the body itself if the condition is empty.
Block guarded(const Expr& condition, Block body);
void operator+=(Block& block, Statement statement);
void operator+=(Block& block, Block statements);

struct Parameter {
  CType type;
  Expr variable;
  bool operator==(const Parameter&) const = default;
};

struct Function {
  std::vector<std::string> comments;
  std::string name;
  int threads = 1;  // these three are a kernel's launch bounds
  int resident_blocks = 1;
  int cluster = 1;
  std::vector<Parameter> parameters;
  int table_words = 0;  // if not 0, the only parameter is `table`, with this many 64-bit words
  Block body;
  bool is_kernel = true;  // else it is a device function
  bool operator==(const Function&) const = default;
};

}  // namespace fusewright
