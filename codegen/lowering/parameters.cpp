#include "codegen/lowering/parameters.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/lowering/division.h"
#include "ir/support/text.h"
#include "scheduler/plan.h"

namespace fusewright {
namespace {

// Half of what an int holds, which leaves room for the coordinates of the threads past a tile's edge.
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
  const Domain& domain = *body.domain;
  const auto is_large = [&](const Instruction& value) {
    return is_wide(value.index) || value.limit * (value.partial ? body.tile.blocks() : 1) > kMaxNarrowIndex;
  };
  return std::ranges::max(domain.extents) > kMaxNarrowIndex || std::ranges::any_of(domain.values, is_large);
}

std::string real_literal(double value, DType type) {
  if (!std::isfinite(value)) {
    const std::string special = std::isnan(value) ? "kNaN" : "kInfinity";
    return (std::signbit(value) ? "-" : "") +
           (type == DType::Float64 ? text("double(", special, ')') : special);
  }
  std::string digits = type == DType::Float64 ? text(value) : text(static_cast<float>(value));
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return type == DType::Float64 ? digits : digits + 'f';
}

}  // namespace

std::string memory_type(DType type) {
  static constexpr std::array kNames = {"bool", "u8",   "i8",  "i16",  "int",   "i64",
                                        "e4m3", "e5m2", "f16", "bf16", "float", "double"};
  return kNames.at(static_cast<size_t>(type));
}

std::string register_type(DType type) { return memory_type(compute_type(type)); }

std::string literal(Scalar value, DType type) {
  if (is_floating(type)) return real_literal(value.as_real(), compute_type(type));
  const int64_t number = value.as_integer();
  if (type == DType::Bool) return number == 0 ? "false" : "true";
  if (number == lowest(type).as_integer() && size_of(type) >= 4) {
    return text('(', literal(Scalar::integer(number + 1), type), " - 1)");
  }
  if (type == DType::Int32) return text(number);
  return type == DType::Int64 ? text(number, "LL") : text(memory_type(type), '(', number, ')');
}

void fill_in_fixed_numbers(std::vector<Argument>& arguments) {
  for (Argument& argument : arguments) {
    if (argument.location.buffer == kFixedNumber)
      argument = {.bits = static_cast<uint64_t>(argument.location.byte_offset)};
  }
}

Parameters::Parameters(const Body& body, Form form, bool is_dependent_launch)
    : form_(form), is_wide_(needs_wide_indices(body)) {
  const Domain& domain = *body.domain;
  for (int number = 0; number < length(domain.tensors); ++number) {
    const KernelTensor& tensor = domain.tensors[number];
    const std::string type = memory_type(tensor.dtype);
    const Argument argument{tensor.by_value ? Argument::Kind::Value : Argument::Kind::Pointer,
                            body.tensors[number]};
    std::string& name = tensor_names_.emplace_back();
    if (tensor.written) {
      name = add(type + '*', tensor.read ? "inout" : "out", argument);
    } else if (tensor.read && tensor.by_value) {
      name = add(type, "scalar", argument);
    } else if (tensor.read) {
      // The compiler may move a load through a restricted pointer ahead of the wait for the predecessor.
      name = add(text("const ", type, is_dependent_launch ? "*" : "* __restrict__"), "in", argument);
    }
  }
}

std::string Parameters::add(const std::string& type, const std::string& name, const Argument& argument) {
  const bool is_tensor = argument.kind == Argument::Kind::Pointer || argument.kind == Argument::Kind::Value;
  std::string& known = known_[{type, name, argument.bits}];
  if (!known.empty() && !is_tensor) return known;
  known = text(name, name_counts_[name]++);
  declarations_.push_back({type, known});
  arguments_.push_back(argument);
  return known;
}

std::string Parameters::size(const std::string& name, int64_t value, bool open) {
  if (!open && !is_dynamic()) return text(value, is_wide_ ? "LL" : "");
  return add(index_type(), name, {.bits = static_cast<uint64_t>(value)});
}

std::string Parameters::quotient(const std::string& index, int64_t divisor) {
  if (is_wide_ || !is_dynamic()) return text("quotient(", index, ", ", size("divisor", divisor), ')');
  return text("int(divide(", index, ", ", add("u64", "magic", {.bits = division_magic(divisor)}), "))");
}

std::string Parameters::modulo(const std::string& index, int64_t divisor) {
  const std::string number = size("divisor", divisor);
  if (is_wide_ || !is_dynamic()) return text("modulo(", index, ", ", number, ')');
  return text("modulo_by_magic(", index, ", ", number, ", ",
              add("u64", "magic", {.bits = division_magic(divisor)}), ')');
}

std::string Parameters::constant(const Instruction& value) {
  if (!value.from_sizes) return literal(value.constant, value.dtype);
  return add(register_type(value.dtype), "size", {.bits = value.constant.bits(value.dtype)});
}

std::string Parameters::asserts() {
  return add("bool", "asserts", {.kind = Argument::Kind::Asserts, .bits = 1});
}

}  // namespace fusewright
