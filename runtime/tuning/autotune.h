// Chooses among a segment's schedules by timing them on the GPU.
#pragma once

#include "codegen/kernel.h"

namespace fusewright {

inline constexpr int kSchedulesTimed = 8;

// Moves each segment's fastest schedule to the front, as timed in that form now or by an earlier process.
// A segment stays as it is if it cannot be timed, because `callers_stream` is being captured or the GPU
// has no memory to spare.
void autotune(Plan& plan, ShapeForm form, int ordinal, void* callers_stream);

}  // namespace fusewright
