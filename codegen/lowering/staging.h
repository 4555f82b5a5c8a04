// Moves the runs of relayed accesses between global memory and one buffer in shared memory.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/lowering/coordinates.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

class StagedAccesses {
 public:
  StagedAccesses(const Body& body, Parameters& parameters, Coordinates& coordinates);

  bool uses_staging(InstructionId access) const { return stagings_.contains(access); }
  std::vector<InstructionId> staged_among(std::vector<InstructionId> accesses) const;

  // Gives each access a part of the buffer, once no thread uses those parts for others.
  void reserve(Block& block, const std::vector<InstructionId>& accesses);
  // Later reservations leave the latest ones alone, until the loop that is being lowered ends.
  void keep_reserved();
  // Marks a loop's start and its end, where the buffer may be in any use.
  void pass_loop_edge();
  // Waits until every thread has done with the buffer.
  void meet(Block& block);

  void start_fetching(Block& block, const std::vector<InstructionId>& loads);
  void await_fetched(Block& block);
  void flush(Block& block, const std::vector<InstructionId>& stores);
  // Where the thread's own vector lies in the buffer.
  std::string address(InstructionId access) const;
  // Called last, for the kernel's start.
  void declare_buffer(Block& block) const;

 private:
  std::string print(const Index& index);
  Index run_start(InstructionId access, const Indices& coordinates) const;
  Nest row_nest(InstructionId access) const;
  void locate_rows(Block& block, InstructionId access);
  void append_copies(Block& block, InstructionId access, const std::string& helper, int per_run);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Coordinates& coordinates_;
  std::map<InstructionId, Staging> stagings_;
  std::map<InstructionId, std::string> rows_;  // the array of each access's latest row addresses
  std::vector<InstructionId> fetching_;
  int names_ = 0;
  std::map<InstructionId, int> offsets_;  // these three are in chunks
  int kept_ = 0;
  int reserved_ = 0;
  int size_ = 0;
  bool is_in_use_ = false;
};

}  // namespace fusewright
