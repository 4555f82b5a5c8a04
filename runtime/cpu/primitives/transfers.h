// The primitives that move elements between a block and strided memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/ops.h"

namespace fusewright::cpu {

// Of a domain whose dimensions the executor has split.
inline constexpr int kMaxBlockDims = 12;

// One dimension of a transfer: a number of elements, and their strides in each of the three arrays.
struct Span {
  int64_t count;
  int64_t in_memory;
  int64_t in_block;
  int64_t in_offsets;
};

// Positions are in elements, from the memory's element 0.
struct Transfer {
  std::byte* memory = nullptr;
  std::byte* block = nullptr;
  const std::byte* offsets = nullptr;  // if there are any, int64 numbers that are added to the positions
  int64_t first = 0;
  // A load gives 0 for a position outside these.
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
  int rank = 0;
  std::array<Span, kMaxBlockDims> spans;  // the fastest first; there is at least one
};

using Mover = void (*)(const Transfer&);

// Both take any type.
Mover loader(DType type);
// Combines each element into memory by Copy, Add, Mul, Min or Max, in the order of the spans.
Mover storer(Op combine, DType type);

}  // namespace fusewright::cpu
