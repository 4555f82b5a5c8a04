// The entry to code generation: turns one planned launch into CUDA C, with what is needed to launch it.
// lowering/ builds the loop IR of loop_ir.h, and cuda_printer.h prints it with the helpers of device/.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "scheduler/plan.h"

namespace fusewright {

// Static or dynamic shapes. The choice changes neither the tile nor the bits of a result.
enum class ShapeForm : uint8_t {
  Static,   // sizes and strides are literals, except for the outermost extent
  Dynamic,  // they are parameters
};

// What to pass for one kernel parameter. Each is passed in 8 bytes, with its value in the low ones.
struct Argument {
  enum class Kind : uint8_t {
    Pointer,  // to `location`
    Value,    // of the by-value input `location.buffer`, in the bytes of its own type
    Bits,     // `bits`
    Asserts,  // `bits`: 1 turns index checks on. Autotuning, which runs on arbitrary data, passes 0
  };
  Kind kind = Kind::Bits;
  Location location;
  uint64_t bits = 0;
};

struct Kernel {
  std::string name;    // of the extern "C" function
  std::string source;  // includes no header; equal text is the same kernel
  int64_t blocks = 1;  // the grid and the block have one dimension, and shared memory is static
  int threads = 1;
  int cluster = 1;  // also stated in the text; above 8 it needs the driver's non-portable attribute
  // The kernel itself waits for the previous one, so it may use programmatic dependent launch.
  bool is_dependent_launch = false;
  int crowding_registers = 0;  // with at most this many, it is quicker without (scheduler/cost/crowding.h)
  std::vector<Argument> arguments;  // a horizontal fusion takes them all in one table parameter
};

Kernel generate_kernel(const Launch& launch, const Device& device, ShapeForm form);

}  // namespace fusewright
