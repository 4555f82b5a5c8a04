// A kernel's parameters, and the choice between a literal and a parameter for each number.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/kernel.h"
#include "codegen/loop_ir.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// The C type that holds a value in a register, and the one that holds it in memory.
std::string register_type(DType type);
std::string memory_type(DType type);
std::string literal(Scalar value, DType type);
// Turns each argument that names a number of the plan into its bits.
void fill_in_fixed_numbers(std::vector<Argument>& arguments);

class Parameters {
 public:
  Parameters(const Body& body, Form form, bool is_dependent_launch);

  bool is_dynamic() const { return form_ == Form::Dynamic; }
  // `int`, or `i64` where an offset may not fit.
  std::string index_type() const { return is_wide_ ? "i64" : "int"; }
  int64_t largest_index() const { return is_wide_ ? INT64_MAX : INT32_MAX; }
  const std::string& tensor(int number) const { return tensor_names_[number]; }

  // A size or a stride. It is a parameter in the general form, and wherever it is `open`. Equal numbers
  // with one name share their parameter.
  std::string size(const std::string& name, int64_t value, bool open = false);
  std::string quotient(const std::string& index, int64_t divisor);
  std::string modulo(const std::string& index, int64_t divisor);
  std::string constant(const Instruction& value);
  // A bool that turns the kernel's assertions on.
  std::string asserts();

  const std::vector<Parameter>& declarations() const { return declarations_; }
  const std::vector<Argument>& arguments() const { return arguments_; }

 private:
  std::string add(const std::string& type, const std::string& name, const Argument& argument);

  Form form_;
  bool is_wide_ = false;
  std::vector<std::string> tensor_names_;
  std::vector<Parameter> declarations_;
  std::vector<Argument> arguments_;
  std::map<std::tuple<std::string, std::string, uint64_t>, std::string> known_;
  std::map<std::string, int> name_counts_;
};

}  // namespace fusewright
