// A routine is one kernel for the CPU: nested loops over blocks, whose bodies are lists of primitives. It is
// built once, and any number of threads may run it.
#pragma once

#include <array>
#include <vector>

#include "runtime/cpu/blocking.h"
#include "runtime/cpu/primitives/primitives.h"
#include "runtime/cpu/primitives/transfers.h"

namespace fusewright::cpu {

// Holds one value for the current block. One operation defines it.
struct Register {
  int id = 0;  // 0: there is none
  DimSet dims = 0;
  DType type = DType::UInt8;
  int width = 0;  // the bytes of an element
};

// The affine part of a load's or a store's index, in elements.
struct Addressing {
  int tensor = 0;
  int64_t offset = 0;
  std::array<int64_t, kMaxBlockDims> strides = {};
  // The tensor's first and last positions. A load under a guard may go past them, for values that nothing
  // uses.
  int64_t lowest = 0;
  int64_t highest = 0;
  bool may_alias = false;   // nothing writes to the tensor, so a register can point into it
  bool is_ordered = false;  // a scatter
};

struct Operation {
  enum class Kind : uint8_t {
    Compute,    // calls `primitive`
    Broadcast,  // repeats its operand along the result's other dimensions
    Load,       // operand 1, if there is one, has the part of the index that is not affine
    Store,      // of operand 0; operand 1 as for Load
    Loop,
  };
  Kind kind = Kind::Compute;
  Register result;
  std::array<Register, 3> operands;
  // The dimensions that make up each part of the shape in Arguments. Only Compute has more than `inner`.
  DimSet outer = 0;
  DimSet reduced = 0;
  DimSet inner = 0;
  Primitive primitive;
  Mover mover = nullptr;
  Addressing addressing;
  int loop = 0;                // an index into Routine::loops
  int cost = 1;                // for each point, as in ir/ops.h
  bool writes_output = false;  // a Compute whose result lies in a tensor, at `addressing`
  int64_t scratch_offset = 0;  // of the result

  DimSet dims() const { return outer | reduced | inner; }
  // It need not run again until the block moves along one of these, or changes its size along any of dims().
  DimSet varies() const { return kind == Kind::Broadcast ? operands[0].dims : dims(); }
};

// Totals that are started before a loop, and added to inside it.
struct Carried {
  Register totals;
  Primitive start;
  Primitive merge;
};

struct Loop {
  DimSet dims = 0;  // the lowest varies fastest
  std::vector<Operation> body;
  std::vector<Carried> carried;
  bool is_sequential = false;
  // Threads share out this many ranges of its iterations. Each range has totals of its own, which are merged
  // in order. The number depends only on the sizes, so results do not depend on the number of threads.
  int64_t ranges = 1;
  double microseconds = 0;  // estimated, for all iterations
};

struct Routine {
  Blocking blocking;
  std::vector<Loop> loops;  // the first has no dimensions, and contains the others
  int registers = 1;
  int64_t scratch_bytes = 0;  // for each thread
};

// One for each of the domain's boxes (boxes.h).
std::vector<Routine> build_routines(const Domain& domain);

}  // namespace fusewright::cpu
