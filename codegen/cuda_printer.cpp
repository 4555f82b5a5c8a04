// One walk over the loop IR, with one `put` for each kind of node.
#include "codegen/cuda_printer.h"

#include <bit>
#include <cmath>
#include <utility>

#include "codegen/prelude.h"

namespace fusewright {
namespace {

constexpr size_t kWrapColumn = 90;  // a parameter that would start past it starts a new line

// C's levels of precedence, from the loosest.
enum Precedence : uint8_t {
  kConditional,
  kAnd,
  kBitAnd,
  kEquality,
  kRelation,
  kSum,
  kProduct,
  kUnary,
  kPrimary
};

std::pair<const char*, Precedence> syntax_of(Expr::Operator op) {
  using enum Expr::Operator;
  switch (op) {
    case Multiply: return {" * ", kProduct};
    case Divide: return {" / ", kProduct};
    case Remainder: return {" % ", kProduct};
    case Add:
    case Offset: return {" + ", kSum};
    case Subtract: return {" - ", kSum};
    case Less: return {" < ", kRelation};
    case AtLeast: return {" >= ", kRelation};
    case Equal: return {" == ", kEquality};
    case BitAnd: return {" & ", kBitAnd};
    case And: return {" && ", kAnd};
    case Negate: return {"-", kUnary};
    default: return {"", kPrimary};
  }
}

Precedence precedence_of(const Expr& expr) {
  if (const auto* binary = expr.as<Expr::Binary>()) return syntax_of(binary->op).second;
  if (const auto* unary = expr.as<Expr::Unary>()) return syntax_of(unary->op).second;
  return expr.as<Expr::Conditional>() != nullptr ? kConditional : kPrimary;
}

class Printer {
 public:
  std::string print(std::span<const Function> functions) && {
    for (const Function& function : functions) write('\n', function);
    return prelude_for(symbols_) + out_;
  }

 private:
  // A name that a device helper may define. The printer collects them for the prelude.
  struct Symbol {
    std::string_view name;
  };
  // An expression that needs parentheses if it binds more loosely than `least`.
  struct Operand {
    const Expr& expr;
    int least;
  };

  template <class... Pieces>
  void write(const Pieces&... pieces) {
    (put(pieces), ...);
  }

  template <class Item>
  void write_list(char open, const std::vector<Item>& items, char close) {
    put(open);
    for (const Item& item : items) write(&item == items.data() ? "" : ", ", item);
    put(close);
  }

  void put(std::string_view piece) { out_ += piece; }
  void put(const std::string& piece) { out_ += piece; }
  void put(const char* piece) { out_ += piece; }
  void put(std::integral auto piece) { append_text(out_, piece); }

  template <class... Kinds>
  void put(const std::variant<Kinds...>& node) {
    std::visit([this](const auto& kind) { this->put(kind); }, node);
  }

  void put(Symbol symbol) {
    out_ += symbol.name;
    symbols_.append(symbol.name) += ' ';
  }

  void put(const CType& type) {
    using enum CType::Pointer;
    const auto* element = std::get_if<DType>(&type.name);
    write(type.indirection == Const || type.indirection == ConstRestrict ? "const " : "",
          Symbol{element != nullptr ? info(*element).kernel_name : std::get<std::string>(type.name)});
    if (!type.arguments.empty()) write_list('<', type.arguments, '>');
    write(type.indirection == None ? "" : "*", type.indirection == ConstRestrict ? " __restrict__" : "");
  }

  void put(const Expr& expr) { put(expr.node()); }

  void put(Operand operand) {
    if (precedence_of(operand.expr) >= operand.least) return put(operand.expr);
    write('(', operand.expr, ')');
  }

  void put(const Expr::Variable& variable) { put(variable.name); }
  void put(const Expr::String& string) { write('"', string.characters, '"'); }
  void put(const Expr::Element& element) { write(Operand{element.array, kPrimary}, '[', element.index, ']'); }
  void put(const Expr::Cast& cast) { write(cast.type, '(', cast.operand, ')'); }

  void put(const Expr::Literal& literal) {
    const DType type = literal.type;
    if (is_floating(type)) return put_real(literal.value.as_real(), type == DType::Float64);
    const int64_t number = literal.value.as_integer();
    if (type == DType::Bool) return put(number == 0 ? "false" : "true");
    if (literal.is_mask && number != 0) {
      put("0b");
      for (auto bit = std::bit_floor(static_cast<uint64_t>(number)); bit != 0; bit /= 2)
        put((number & bit) != 0 ? '1' : '0');
    } else if (size_of(type) < 4) {
      write(CType(type), '(', number, ')');
    } else if (number < 0 && number == lowest(type).as_integer()) {
      // C has no negative literals, and this one's magnitude does not fit its type.
      write('(', Expr::Literal{Scalar::integer(number + 1), type}, " - 1)");
    } else {
      write(number, type == DType::Int64 ? "LL" : "");
    }
  }

  void put_real(double value, bool is_double) {
    if (!std::isfinite(value)) {
      return write(std::signbit(value) ? "-" : "", is_double ? "double(" : "",
                   Symbol{std::isnan(value) ? "kNaN" : "kInfinity"}, is_double ? ")" : "");
    }
    const std::string digits = is_double ? text(value) : text(static_cast<float>(value));
    write(digits, digits.find_first_of(".e") == std::string::npos ? ".0" : "", is_double ? "" : "f");
  }

  void put(const Expr::Call& call) {
    write(call.scope, call.scope.empty() ? "" : "::", Symbol{call.function});
    if (!call.template_arguments.empty()) write_list('<', call.template_arguments, '>');
    write_list('(', call.arguments, ')');
  }

  void put(const Expr::Unary& unary) {
    if (unary.op == Expr::Operator::Negate) return write('-', Operand{unary.operand, kPrimary});
    write('(', unary.operand, ')');
  }

  void put(const Expr::Binary& binary) {
    const auto [symbol, precedence] = syntax_of(binary.op);
    const int right = binary.op == Expr::Operator::Offset ? kPrimary : precedence;
    write(Operand{binary.left, precedence}, symbol, Operand{binary.right, right + 1});
  }

  void put(const Expr::Conditional& choice) {
    write(Operand{choice.condition, kAnd}, " ? ", choice.if_true, " : ", choice.if_false);
  }

  void put(const Block& block) {
    put("{\n");
    indent_ += 2;
    for (const Statement& statement : block) {
      if (std::holds_alternative<Comment>(statement) && &statement != block.data()) put('\n');
      out_.append(indent_, ' ');
      write(statement, std::holds_alternative<Expr>(statement) ? ";\n" : "\n");
    }
    indent_ -= 2;
    out_.append(indent_, ' ') += '}';
  }

  void put(const Let& let) {
    write(let.is_mutable ? "" : "const ", let.type, ' ', let.variable, " = ", let.value, ';');
  }

  void put(const DeclareArray& array) {
    if (array.storage == DeclareArray::Storage::Shared) write(Symbol{"SHARED"}, ' ');
    write(array.type, ' ', array.variable);
    for (const int extent : array.extents) write('[', extent, ']');
    put(array.storage == DeclareArray::Storage::ZeroedRegisters ? " = {};" : ";");
  }

  void put(const Unrolled& loop) {
    const Expr& k = loop.variable;
    write(Symbol{"UNROLL"}, " for (int ", k, " = ");
    if (loop.descends) return write(loop.count - 1, "; ", k, " >= 0; --", k, ") ", loop.body);
    write("0; ", k, " < ", loop.count, "; ++", k, ") ", loop.body);
  }

  void put(const Serial& loop) {
    const Expr& k = loop.variable;
    write(Symbol{"NO_UNROLL"}, " for (", loop.type, ' ', k, " = ", loop.first, "; ", k < loop.end, "; ", k,
          " += ", loop.stride, ") ", loop.body);
  }

  void put(const If& branch) {
    if (!branch.condition.empty()) write("if (", branch.condition, ") ");
    put(branch.body);
  }

  void put(const Assign& assign) { write(assign.target, " = ", assign.value, ';'); }
  void put(const Alias& alias) { write("using ", alias.name, " = ", alias.type, ';'); }
  void put(const Comment& comment) { write("// ", comment.line); }

  void put(const Function& function) {
    for (const std::string& comment : function.comments) write("// ", comment, '\n');
    if (!function.is_kernel) {
      write(Symbol{"DEVICE"}, " void\n");
    } else if (function.cluster > 1) {
      write(Symbol{"CLUSTER_KERNEL"}, '(', function.threads, ", ", function.resident_blocks, ", ",
            function.cluster, ")\n");
    } else {
      write(Symbol{"KERNEL"}, '(', function.threads, ", ", function.resident_blocks, ")\n");
    }
    size_t line_start = out_.size();
    write(function.name, '(');
    if (function.table_words > 0) write(Symbol{"TABLE"}, '(', function.table_words, ") table");
    for (const Parameter& parameter : function.parameters) {
      const bool wraps = out_.size() - line_start > kWrapColumn;
      if (wraps) line_start = out_.size();
      if (&parameter != function.parameters.data()) put(wraps ? ",\n    " : ", ");
      write(parameter.type, ' ', parameter.variable);
    }
    write(") ", function.body, '\n');
  }

  std::string out_;
  std::string symbols_;
  size_t indent_ = 0;
};

}  // namespace

std::string print_cuda(std::span<const Function> functions) { return Printer().print(functions); }

}  // namespace fusewright
