// Runs a generated kernel's own source on the CPU, and checks every access that it makes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codegen/kernel.h"

namespace fusewright {

// Memory that a kernel may touch.
struct Region {
  std::byte* begin = nullptr;
  size_t bytes = 0;
  bool writable = false;
  // Alignment is judged from this address on, since a tensor on the host may start at any byte.
  uintptr_t skew = 0;  // below kMaxAlignment
};

// Compiles the kernel with the host's C++ compiler unless this process already has. Thread-safe.
void prepare_simulation(const Kernel& kernel);
bool is_simulation_prepared(const Kernel& kernel);
// `parameters` has an 8-byte slot for each argument. Throws an internal error that names the kernel, the
// block and the thread for an access out of bounds or off alignment, a race, a read of shared memory that
// nothing wrote, or a barrier that not all threads reach.
void simulate(const Kernel& kernel, std::span<const uint64_t> parameters, std::span<const Region> regions);
// Fills fresh memory so that an element that no kernel writes shows.
void poison(std::span<std::byte> memory);

}  // namespace fusewright
