// Kernels that use every operation, and every conversion, of one type.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "ir/ops.h"
#include "tests/device/written_kernel.h"

namespace fusewright {

struct DeviceType {
  DType dtype;
  std::string_view name;
};

inline constexpr std::array<DeviceType, 8> kComputeTypes = {{{DType::Bool, "bool"},
                                                             {DType::UInt8, "u8"},
                                                             {DType::Int8, "i8"},
                                                             {DType::Int16, "i16"},
                                                             {DType::Int32, "int"},
                                                             {DType::Int64, "i64"},
                                                             {DType::Float32, "float"},
                                                             {DType::Float64, "double"}}};

inline std::vector<Op> operations_on(DType type) {
  std::vector<Op> ops;
  for (int row = 0; row <= static_cast<int>(Op::Where); ++row) {
    const auto op = static_cast<Op>(row);
    // A result must fit one word, which a complex128 does not.
    if (accepts(op, type) && size_of(result_type(op, type)) <= 8) ops.push_back(op);
  }
  return ops;
}

// Each result has a row of `count` words in `out`, and lies in their low ends: first those of
// `ops`, then the conversions of `a` to each compute type. The third operand is `a` again.
inline Kernel operations_kernel(const DeviceType& type, int count, const std::vector<Op>& ops) {
  std::string body = text("using T = ", type.name, ";\nconst int count = ", count, ";", R"(
    const T a = get(load<1, sizeof(T)>(first + at), 0), b = get(load<1, sizeof(T)>(second + at), 0);
    #define PUT(row, value) scatter_store((decltype(value)*)(out + row * count + at), value)
  )");
  constexpr std::array<std::string_view, 3> kOperands = {"a", "a, b", "a, b, a"};
  int row = 0;
  for (const Op op : ops) {
    const std::string_view operands = op == Op::Where ? "a < b, a, b" : kOperands.at(info(op).arity - 1);
    body += text("PUT(", row++, ", op_", info(op).name, "(", operands, "));\n");
  }
  for (const DeviceType& to : kComputeTypes) body += text("PUT(", row++, ", convert<", to.name, ">(a));\n");
  return written_kernel({count / 32},
                        text("const ", type.name, "* first, const ", type.name, "* second, u64* out"), body);
}

}  // namespace fusewright
