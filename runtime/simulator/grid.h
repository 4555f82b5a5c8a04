// Runs the threads of a launch, one cluster at a time, each thread on a fiber.
#pragma once

#include <span>

#include "runtime/simulator/module.h"
#include "runtime/simulator/simulator.h"

namespace fusewright::simulator {

// They act on the launch that the calling thread is running.
const Hooks& grid_hooks();

void run_grid(const Kernel& kernel, const Module& module, std::span<const uint64_t> parameters,
              std::span<const Region> regions);

}  // namespace fusewright::simulator
