// Lowers shared-memory staging. Where threads cannot move whole aligned vectors, the block copies its part of
// a tensor between global memory and one shared buffer in aligned 16-byte *chunks*, and threads access the
// buffer instead. That part is a number of *runs*, each contiguous in memory. scheduler/tiling/staging.h
// plans the runs, and device/staging.cuh has the helpers.
#pragma once

#include <map>
#include <vector>

#include "codegen/lowering/coordinates.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

class StagedAccesses {
 public:
  StagedAccesses(const Body& body, Parameters& parameters, Coordinates& coordinates);

  bool is_staged(InstructionId access) const { return stagings_.contains(access); }
  std::vector<InstructionId> staged_among(std::vector<InstructionId> accesses) const;

  // Gives each access a region of the buffer, after a barrier if threads may still be using it.
  void reserve(Block& block, const std::vector<InstructionId>& accesses);
  // Protects the latest regions from later reservations until the current loop ends. For prefetching.
  void keep_reserved();
  // Called at a loop's start and at its end, where the buffer may be in use by another step.
  void cross_loop_boundary();
  // A barrier, after which the buffer may be overwritten.
  void release(Block& block);

  // Starts the asynchronous copies from global memory, and waits for them.
  void start_fetching(Block& block, const std::vector<InstructionId>& loads);
  void wait_for_fetch(Block& block);
  // Copies what the threads have stored in the buffer to global memory.
  void flush(Block& block, const std::vector<InstructionId>& stores);
  // Where the thread's current vector lies in the buffer.
  Expr vector_address(InstructionId access) const;
  // For the start of the kernel. Call it last, when the buffer's size is known.
  Block declare_buffer() const;

 private:
  Expr index(const Index& index);
  Expr region(InstructionId access) const { return var("staging") + offsets_.at(access); }
  Index run_start(InstructionId access, const Indices& coordinates) const;
  Nest row_nest(InstructionId access) const;
  void locate_rows(Block& block, InstructionId access);
  void append_copies(Block& block, InstructionId access, const char* helper, int per_run);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Coordinates& coordinates_;
  std::map<InstructionId, Staging> stagings_;
  std::map<InstructionId, Expr> rows_;  // for each access, the latest array of its rows' addresses
  std::vector<InstructionId> fetching_;
  int names_ = 0;
  bool is_in_use_ = false;

  // Positions in the buffer, in chunks.
  std::map<InstructionId, int> offsets_;
  int kept_ = 0;
  int reserved_ = 0;
  int size_ = 0;
};

}  // namespace fusewright
