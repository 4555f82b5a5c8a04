#include "runtime/signature.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "ir/support/error.h"
#include "runtime/support/byte_range.h"

namespace fusewright {
namespace {

using Kind = InputDeclaration::Kind;

// The key starts with the execution target. Each input then has this header, followed by its sizes, its
// strides, and the bits of its value if that sets a shape.
struct Header {
  int32_t overlap_class;
  uint8_t rank;
  DType dtype;
  uint8_t alignment;
  bool has_value;
};

int alignment_of(const Operand& operand, size_t position, ExecutionTarget target) {
  if (std::ranges::find(operand.sizes, 0) != operand.sizes.end()) return kMaxAlignment;
  const auto address = reinterpret_cast<uintptr_t>(operand.handle.data);
  const int alignment = 1 << std::countr_zero(address | kMaxAlignment);
  if (alignment >= size_of(operand.dtype)) return alignment;
  // A CPU reads at any address, and the simulator then counts alignment from element 0.
  if (target.kind != ExecutionTarget::Kind::Cuda) return kMaxAlignment;
  fail(ErrorKind::Value, "input ", position, " should be aligned to the ", size_of(operand.dtype),
       " bytes of a ", name_of(operand.dtype), ", but is aligned to ", alignment, ": pass a copy");
}

struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
  int position = 0;
};

// For each input, its overlap class or -1; empty where no input is written. A class is a connected set of
// overlapping inputs of which one is written, and is numbered by its first input.
std::pmr::vector<int> overlap_classes(std::span<const InputDeclaration> declarations,
                                      std::span<const Operand> operands, std::pmr::memory_resource* memory) {
  std::pmr::vector<int> classes(memory);
  if (std::ranges::none_of(declarations, &InputDeclaration::written)) return classes;
  classes.assign(operands.size(), -1);
  std::pmr::vector<Extent> extents(memory);
  extents.reserve(operands.size());
  for (int k = 0; k < length(operands); ++k) {
    if (declarations[k].kind != Kind::Tensor) continue;
    const ByteRange range = byte_range(operands[k].dtype, operands[k].sizes, operands[k].strides);
    const auto address = reinterpret_cast<int64_t>(operands[k].handle.data);
    if (range.size() > 0) extents.push_back({address + range.begin, address + range.end, k});
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (size_t first = 0, last = 0; first < extents.size(); first = last) {
    int64_t end = extents[first].end;
    int first_input = extents[first].position;
    bool written = false;
    for (; last < extents.size() && extents[last].begin < end; ++last) {
      end = std::max(end, extents[last].end);
      first_input = std::min(first_input, extents[last].position);
      written = written || declarations[extents[last].position].written;
    }
    if (!written || last - first == 1) continue;
    for (size_t k = first; k < last; ++k) classes[extents[k].position] = first_input;
  }
  return classes;
}

Scalar scalar_from_bits(int64_t bits, DType type) {
  if (type == DType::Float64) return Scalar::real(std::bit_cast<double>(bits));
  if (type == DType::Float32) return Scalar::real(std::bit_cast<float>(static_cast<int32_t>(bits)));
  return Scalar::integer(bits).converted(type);
}

bool is_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::strcmp(value, "0") != 0;
}

}  // namespace

ExecutionTarget ExecutionTarget::of_device(int device) {
  if (device != -1) return {Kind::Cuda, device};
  if (is_on("FUSEWRIGHT_SIMULATE")) return {Kind::Simulator};
  return {is_on("FUSEWRIGHT_EVALUATE") ? Kind::Evaluator : Kind::Cpu};
}

Signature::Signature(std::span<const InputDeclaration> declarations, std::span<const Operand> operands,
                     ExecutionTarget target, std::pmr::memory_resource* memory)
    : target_(target), key_(memory) {
  check_input_count(declarations.size(), operands.size());
  const std::pmr::vector<int> classes = overlap_classes(declarations, operands, memory);
  size_t count = 1;
  for (const Operand& operand : operands) count += 2 + 2 * operand.sizes.size();
  key_.reserve(count);
  key_.push_back(int64_t{target.ordinal} * 256 + static_cast<int>(target.kind));
  for (size_t k = 0; k < operands.size(); ++k) {
    const Operand& operand = operands[k];
    if (operand.sizes.size() > UINT8_MAX) {
      fail(ErrorKind::Value, "input ", k, " has rank ", operand.sizes.size(), ", but the limit is ",
           UINT8_MAX);
    }
    const int alignment =
        declarations[k].kind == Kind::Tensor ? alignment_of(operand, k, target) : kMaxAlignment;
    key_.push_back(std::bit_cast<int64_t>(Header{.overlap_class = classes.empty() ? -1 : classes[k],
                                                 .rank = static_cast<uint8_t>(operand.sizes.size()),
                                                 .dtype = operand.dtype,
                                                 .alignment = static_cast<uint8_t>(alignment),
                                                 .has_value = declarations[k].sets_shape}));
    for (const int64_t size : operand.sizes) key_.push_back(size);
    for (const int64_t stride : operand.strides) key_.push_back(stride);
    if (declarations[k].sets_shape) {
      std::memcpy(&key_.emplace_back(0), operand.handle.data, size_of(operand.dtype));
    }
  }
}

std::vector<InputFacts> Signature::facts() const {
  std::vector<InputFacts> all;
  for (auto next = key_.begin() + 1; next != key_.end();) {
    const auto header = std::bit_cast<Header>(*next++);
    const auto strides = next + header.rank;
    InputFacts& facts = all.emplace_back(InputFacts{.dtype = header.dtype,
                                                    .sizes = {next, strides},
                                                    .strides = {strides, strides + header.rank},
                                                    .alignment = header.alignment,
                                                    .overlap_class = header.overlap_class});
    next = strides + header.rank;
    if (header.has_value) facts.value = scalar_from_bits(*next++, header.dtype);
  }
  return all;
}

}  // namespace fusewright
