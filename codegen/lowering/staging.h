// Lowers shared-memory staging. Where threads cannot move whole aligned vectors, the block copies its part of
// a tensor between global memory and one shared buffer in aligned 16-byte *chunks*, and threads access the
// buffer instead. That part is a number of *runs*, each contiguous in memory. scheduler/tiling/staging.h
// plans the runs, and device/staging.cuh has the helpers.
#pragma once

#include <map>
#include <vector>

#include "codegen/lowering/access.h"

namespace fusewright {

class StagedAccesses final : public AccessLowering {
 public:
  StagedAccesses(const LoweringContext& lowering, std::map<InstructionId, Staging> stagings)
      : AccessLowering(lowering), stagings_(std::move(stagings)) {}

  Block declarations() const override;
  void cross_loop_boundary() override;
  void issue_loads(Block& block, const std::vector<InstructionId>& loads, Part part) override;
  void await_loads(Block& block, const std::vector<InstructionId>& loads, Part part) override;
  void prefetch(const PrefetchSite& site, const std::vector<InstructionId>& loads) override;
  void begin_writes(Block& block, const std::vector<InstructionId>& writes, Part part) override;
  void finish_writes(Block& block, const std::vector<InstructionId>& writes) override;

 private:
  Expr load_vector(InstructionId load, const AccessForm& form, Part part) const override;
  Expr store_vector(InstructionId store, const AccessForm& form, Part part,
                    const Expr& vector) const override;

  // Gives each access a region of the buffer, after a barrier if threads may still be using it.
  void reserve(Block& block, const std::vector<InstructionId>& accesses);
  // A barrier, after which the buffer may be overwritten.
  void release(Block& block);
  // Starts the asynchronous copies from global memory.
  void start_fetching(Block& block, const std::vector<InstructionId>& loads);
  // Where the thread's current vector lies in the buffer.
  Expr vector_address(InstructionId access, const AccessForm& form) const;
  Expr index(const Index& index);
  Expr region(InstructionId access) const { return var("staging") + offsets_.at(access); }
  Index run_start(InstructionId access, const Indices& at) const;
  Nest row_nest(InstructionId access) const;
  void locate_rows(Block& block, InstructionId access);
  void append_copies(Block& block, InstructionId access, const char* helper, int per_run);

  std::map<InstructionId, Staging> stagings_;
  std::map<InstructionId, Expr> rows_;  // for each access, the latest array of its rows' addresses
  int names_ = 0;
  bool is_in_use_ = false;

  // Positions in the buffer, in chunks.
  std::map<InstructionId, int> offsets_;
  int prefetched_ = 0;  // the end of the regions that are in use until the current loop ends
  int reserved_ = 0;
  int size_ = 0;
};

}  // namespace fusewright
