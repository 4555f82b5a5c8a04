// Gives each instruction's value a variable, and builds the expressions that read and compute values.
#pragma once

#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "codegen/lowering/coordinates.h"
#include "scheduler/tiling/patches.h"

namespace fusewright {

// The variable that holds one thread's elements of a value.
struct Register {
  Expr variable;
  Nest nest;                            // the loops in which the value varies
  bool is_array = false;                // else it is a scalar, declared inside those loops
  bool is_packed = false;               // an array of Vec, as loaded; an element is unpacked where it is read
  int vector_dim = -1;                  // the dimension along which a Vec lies, if any
  const Patch::Picks* picks = nullptr;  // if each Vec is a patch: where the elements lie in it

  // The loops that index the array.
  Nest array_nest() const { return nest.only(picks != nullptr ? kAllSlots : ~element_level(vector_dim)); }
};

class Registers {
 public:
  Registers(const Body& body, Parameters& parameters, Coordinates& coordinates)
      : domain_(*body.domain), tile_(body.tile), parameters_(parameters), coordinates_(coordinates) {}

  // With alignment peeling, a value that varies along dimension 0 has two parts: vectors and peeled elements.
  std::vector<Part> parts(DimSet dims) const;
  // The stem, with a number that makes it unique.
  std::string new_name(std::string_view stem);

  // Gives the value a new variable, in the loops in which its index and its operands vary.
  Register& define(InstructionId id, Part part);
  // Gives a reduction or a scan a new array.
  Register& define_array(InstructionId id, std::string_view stem);
  Register& at(InstructionId id, Part part);
  // How a load or a store is vectorized.
  AccessForm form_of(InstructionId access, Part part) const {
    return coordinates_.vectors().form(value(access), part);
  }

  // The register's current entry, which may be assigned to.
  Expr current(const Register& held) const;
  // The value's current element, unpacked.
  Expr read(InstructionId id, Part part);
  // Whether the value's guard holds. Empty if it has none.
  Expr guard_of(InstructionId id, Part part);
  // For values that are neither loads nor sinks.
  Expr compute(InstructionId id, Part part);
  // A tiled index, which may depend on loaded values.
  Expr index(const Index& tiled, Part part);
  // The distance between the rows of a table: a tensor that a helper reads through a pointer.
  Expr table_stride(InstructionId table);

 private:
  const Instruction& value(InstructionId id) const { return domain_.instructions[id]; }
  Index tiled_index(const Instruction& value, Part part) const {
    return coordinates_.vectors().tiled(value, part);
  }
  // Whether the current element is in range and passes the value's guard. Empty if it always does.
  Expr is_active(InstructionId id, Part part);
  Expr random_bits(const Instruction& value, Part part);
  Expr search(const Instruction& value, Part part);
  Expr place_in_patch(const Patch::Picks& picks) const;
  Expr exchange(const Instruction& value);
  Expr fold(InstructionId id, Part part);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Coordinates& coordinates_;
  std::map<std::pair<InstructionId, Part>, Register> registers_;
  int names_ = 0;
};

// The device helper of an elementwise operation, applied to these operands.
Expr call_op(Op op, std::vector<Expr> operands);
// A Map, a Cast or a Reinterpret of these operands.
Expr elementwise(const Instruction& value, std::vector<Expr> operands);
// A Constant or a Parameter.
Expr inlined_value(const Instruction& value, Parameters& parameters);
// A CheckedIndex of `index`. It asserts only where `is_active` holds.
Expr checked_index_of(const Domain& domain, const Instruction& value, Parameters& parameters,
                      const Expr& index, const Expr& is_active);
// The device functor by which a reduction, a scan or a scatter combines, and the identity of that operation.
CType functor(Op op);
Expr identity(const Instruction& value);

// Writes a combiner's arithmetic as expressions.
class ExprArithmetic final : public Arithmetic {
 public:
  Id add(Expr expr, DType type) {
    values_.emplace_back(std::move(expr), type);
    return length(values_) - 1;
  }
  const Expr& operator[](Id value) const { return values_[value].first; }

  DType dtype(Id value) const override { return values_[value].second; }
  Id constant_like(Id model, Scalar value) override {
    return add(literal(value.converted(dtype(model)), dtype(model)), dtype(model));
  }
  Id map(Op op, std::vector<Id> operands) override {
    std::vector<Expr> arguments;
    for (const Id operand : operands) arguments.push_back((*this)[operand]);
    return add(call_op(op, std::move(arguments)), result_type(op, dtype(operands.back())));
  }
  Id exp_of_nonpositive(Id x) override { return add(call("exp_of_nonpositive", {(*this)[x]}), dtype(x)); }

 private:
  std::vector<std::pair<Expr, DType>> values_;
};

}  // namespace fusewright
