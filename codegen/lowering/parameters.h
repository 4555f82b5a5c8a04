// Collects a kernel's parameters, and decides for each number whether it is a literal or a parameter.
// Parameters are declared in the order in which lowering asks for them. So never ask for two where C++
// leaves the order of evaluation open, as in `f() + g()`: the kernel would depend on the host compiler.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "codegen/kernel.h"
#include "codegen/loop_ir.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// Turns each argument whose location is kImmediate into the constant that it holds.
void resolve_immediates(std::vector<Argument>& arguments);

class Parameters {
 public:
  Parameters(const Body& body, ShapeForm form, bool is_dependent_launch);

  bool is_dynamic() const { return form_ == ShapeForm::Dynamic; }
  // Indices have 32 bits unless an offset may not fit.
  DType index_type() const { return is_wide_ ? DType::Int64 : DType::Int32; }
  const Expr& tensor(int number) const { return tensors_[number]; }

  // A size or a stride: a literal under static shapes, and a parameter under dynamic shapes or if
  // `always_dynamic`. Equal numbers with one name use one parameter.
  Expr size(const std::string& name, int64_t value, bool always_dynamic = false);
  // A kernel that reads only the start of a huge tensor has 32-bit indices, which the span must fit.
  Expr span(const KernelTensor& tensor) {
    return size("span", std::min<int64_t>(tensor.span, is_wide_ ? INT64_MAX : INT32_MAX), true);
  }
  // Under dynamic shapes with 32-bit indices, these two multiply by a magic number.
  Expr quotient(const Expr& index, int64_t divisor);
  Expr modulo(const Expr& index, int64_t divisor);
  // A Constant instruction. One that was computed from sizes is a parameter.
  Expr constant(const Instruction& value);
  // A bool that turns the kernel's assertions on.
  Expr asserts();

  const std::vector<Parameter>& declarations() const { return declarations_; }
  const std::vector<Argument>& arguments() const { return arguments_; }

 private:
  Expr add(const CType& type, const std::string& name, const Argument& argument);
  Expr find_or_add(const CType& type, const std::string& name, const Argument& argument);
  Expr magic(int64_t divisor);

  ShapeForm form_;
  bool is_wide_ = false;
  std::vector<Expr> tensors_;
  std::vector<Parameter> declarations_;
  std::vector<Argument> arguments_;
  std::map<std::tuple<uint64_t, std::string, CType::Name>, Expr> numbers_;
  std::map<std::string, int> name_counts_;
};

}  // namespace fusewright
