// Accesses that go through shared memory, so that a block moves whole vectors whatever its threads take.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// One of the dimensions along which an access is contiguous.
struct ContiguousDim {
  int dim = 0;
  int64_t stride = 1;
  int64_t factor = 0;  // divides the offset where this dimension and the faster ones are 0
};

// Fastest first, each going on where the one before ends. Empty if the access is not worth relaying, or
// if a block may not read around what it needs.
std::vector<ContiguousDim> find_contiguous_dims(const Domain& domain, const Instruction& access);

// A block's part of a tensor is a number of runs, each contiguous. A run lies in shared memory as it does
// in global memory, modulo a chunk of 16 bytes.
struct Staging {
  int fastest = 0;     // the dimension along which elements are neighbours
  DimSet whole = 0;    // the dimensions that each run holds whole
  ContiguousDim last;  // and the one of which it holds the block's part
  DimSet apart = 0;    // the others, from the fastest, number the runs
  int runs = 1;
  int64_t run_bytes = 0;
  int pitch = 0;         // in chunks
  bool aligned = false;  // every run starts a chunk

  int chunks() const { return runs * pitch; }
};

// Nothing unless the tile relays, and its runs are long enough.
std::optional<Staging> plan_staging(const Domain& domain, const Tile& tile, const Instruction& access,
                                    const std::vector<ContiguousDim>& contiguous_dims);

// Whether a thread takes a vector of this alignment out of the words around it, and not piece by piece.
constexpr bool uses_shifted_load(int alignment, int64_t vector_bytes) {
  return alignment < 4 && vector_bytes >= 8;
}

// How many turns shared memory takes to serve a warp that asks for this many bytes a thread.
int bank_conflicts(const Tile& tile, const Instruction& access,
                   const std::vector<ContiguousDim>& contiguous_dims, const Staging& staging,
                   int request_bytes);

}  // namespace fusewright
