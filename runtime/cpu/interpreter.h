// Runs a routine.
#pragma once

#include <span>

#include "runtime/cpu/routine.h"
#include "runtime/cpu/threads.h"

namespace fusewright::cpu {

// `tensors` has the address of element 0 for each tensor of the routine's domain.
void run_routine(const Routine& routine, std::span<std::byte* const> tensors, Team& team);

}  // namespace fusewright::cpu
