// The key of the program cache: everything about a call that a plan may depend on, packed into integers that
// are quick to build and to compare.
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
    Cpu,
    Simulator,
    Cuda,
  };
  Kind kind = Kind::Evaluator;
  int ordinal = 0;  // of the GPU

  // For arrays on the GPU of this ordinal. -1 is the host: the simulator while FUSEWRIGHT_SIMULATE is on,
  // the evaluator while FUSEWRIGHT_EVALUATE is, and else the CPU executor.
  static ExecutionTarget of_device(int device);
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
            ExecutionTarget target, std::pmr::memory_resource* memory);

  ExecutionTarget target() const { return target_; }
  std::span<const int64_t> key() const { return key_; }
  // Read back from the key, so no plan can depend on anything that it leaves out.
  std::vector<InputFacts> facts() const;

 private:
  ExecutionTarget target_;
  std::pmr::vector<int64_t> key_;
};

}  // namespace fusewright
