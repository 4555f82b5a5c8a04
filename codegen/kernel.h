// One planned launch as CUDA C, with what is needed to launch it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "scheduler/plan.h"

namespace fusewright {

// The form never changes the tile or the bits of a result.
enum class Form : uint8_t {
  Static,   // sizes and strides are in the text, but for the outermost extent
  Dynamic,  // they are parameters
};

// Every parameter of a kernel fits 8 bytes, and is read from the low end of them.
struct Argument {
  enum class Kind : uint8_t {
    Pointer,  // to `location`
    Value,    // of the by-value input `location.buffer`, in the bytes of its own type
    Bits,     // `bits`
    Asserts,  // `bits`, which is 1. A launch on made-up data, for timing, passes 0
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
  // The kernel waits for its predecessor itself, so it may be launched as a programmatic dependent.
  bool is_dependent_launch = false;
  std::vector<Argument> arguments;  // several bodies take them all as one table, the only parameter
};

Kernel generate_kernel(const Launch& launch, const Device& device, Form form);

}  // namespace fusewright
