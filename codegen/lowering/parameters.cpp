// Chooses the index width, and declares a parameter for each tensor and each dynamic number.
#include "codegen/lowering/parameters.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/lowering/division.h"
#include "scheduler/domain/chains.h"
#include "scheduler/plan.h"

namespace fusewright {
namespace {

// Half of what an int holds, which leaves room for the coordinates of out-of-range threads.
constexpr int64_t kMaxNarrowIndex = int64_t{1} << 30;

bool is_wide(const Index& index) {
  int64_t reach = std::abs(index.constant());
  for (const auto& [atom, coefficient] : index.terms()) {
    if (!atom.is_variable() && is_wide(*atom.base)) return true;
    reach += std::abs(coefficient) * (atom.extent - 1);
  }
  return reach > kMaxNarrowIndex;
}

bool needs_wide_indices(const Body& body) {
  const auto is_large = [&](const Instruction& value) {
    return is_wide(value.index) || value.limit * (value.partial ? body.tile.blocks() : 1) > kMaxNarrowIndex;
  };
  return std::ranges::any_of(with_chained_domains(*body.domain), [&](const Domain* domain) {
    return std::ranges::max(domain->extents) > kMaxNarrowIndex ||
           std::ranges::any_of(domain->instructions, is_large);
  });
}

}  // namespace

void resolve_immediates(std::vector<Argument>& arguments) {
  for (Argument& argument : arguments) {
    if (argument.location.buffer == kImmediate)
      argument = {.bits = static_cast<uint64_t>(argument.location.byte_offset)};
  }
}

Parameters::Parameters(const Body& body, ShapeForm form, bool is_dependent_launch)
    : form_(form), is_wide_(needs_wide_indices(body)) {
  const Domain& domain = *body.domain;
  for (int number = 0; number < length(domain.tensors); ++number) {
    const KernelTensor& tensor = domain.tensors[number];
    const CType type = tensor.dtype;
    const Argument argument{tensor.by_value ? Argument::Kind::Value : Argument::Kind::Pointer,
                            body.tensors[number]};
    Expr& variable = tensors_.emplace_back();
    if (tensor.written) {
      variable = add(type.pointer(), tensor.read ? "inout" : "out", argument);
    } else if (tensor.read && tensor.by_value) {
      variable = add(type, "scalar", argument);
    } else if (tensor.read) {
      // No __restrict__ with dependent launch: the compiler could move loads above the wait.
      variable = add(type.const_pointer(!is_dependent_launch), "in", argument);
    }
  }
}

Expr Parameters::add(const CType& type, const std::string& name, const Argument& argument) {
  declarations_.push_back({type, var(name, name_counts_[name]++)});
  arguments_.push_back(argument);
  return declarations_.back().variable;
}

Expr Parameters::find_or_add(const CType& type, const std::string& name, const Argument& argument) {
  Expr& known = numbers_[{argument.bits, name, type.name}];
  if (known.empty()) known = add(type, name, argument);
  return known;
}

Expr Parameters::size(const std::string& name, int64_t value, bool always_dynamic) {
  if (!always_dynamic && !is_dynamic()) return literal(Scalar::integer(value), index_type());
  return find_or_add(index_type(), name, {.bits = static_cast<uint64_t>(value)});
}

Expr Parameters::magic(int64_t divisor) {
  return find_or_add(CType("u64"), "magic", {.bits = division_magic(divisor)});
}

Expr Parameters::quotient(const Expr& index, int64_t divisor) {
  if (is_wide_ || !is_dynamic()) return call("quotient", {index, size("divisor", divisor)});
  return cast(DType::Int32, call("divide", {index, magic(divisor)}));
}

Expr Parameters::modulo(const Expr& index, int64_t divisor) {
  if (is_wide_ || !is_dynamic()) return call("modulo", {index, size("divisor", divisor)});
  return call("modulo_by_magic", {index, size("divisor", divisor), magic(divisor)});
}

Expr Parameters::constant(const Instruction& value) {
  if (!value.from_sizes) return literal(value.constant, value.dtype);
  return find_or_add(compute_type(value.dtype), "size", {.bits = value.constant.bits(value.dtype)});
}

Expr Parameters::asserts() {
  return find_or_add(DType::Bool, "asserts", {.kind = Argument::Kind::Asserts, .bits = 1});
}

}  // namespace fusewright
