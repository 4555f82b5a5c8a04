// All that a plan may depend on, of one call, as words that are quick to make and to compare.
#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "ir/definition/binding.h"
#include "runtime/host.h"

namespace fusewright {

// Where a call runs.
struct ExecutionTarget {
  enum class Kind : uint8_t {
    Evaluator,
    Reference,  // the evaluator with Precision::Wide
    Simulator,
    Cuda,
  };
  Kind kind = Kind::Evaluator;
  int ordinal = 0;  // of the GPU

  // For arrays in the host's memory: the simulator while FUSEWRIGHT_SIMULATE is on, else the evaluator.
  static ExecutionTarget on_host();
  bool operator==(const ExecutionTarget&) const = default;
};

// One input of one call.
struct Operand {
  Handle handle;
  DType dtype = DType::Float32;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;  // one for each size, in elements
};

class Signature {
 public:
  // A wrong count of operands is an error, and so is one on a GPU whose address does not suit its type.
  Signature(std::span<const InputDeclaration> declarations, std::span<const Operand> operands,
            ExecutionTarget place, std::pmr::memory_resource* memory);

  ExecutionTarget place() const { return place_; }
  std::span<const int64_t> words() const { return words_; }
  // Read back from the words, so no plan can depend on anything that they leave out.
  std::vector<InputFacts> facts() const;

 private:
  ExecutionTarget place_;
  std::pmr::vector<int64_t> words_;
};

void check_input_count(size_t expected, size_t given);

}  // namespace fusewright
