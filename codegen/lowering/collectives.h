// Lowers reductions and scans: their accumulators, and their way across the levels of the tile.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "codegen/lowering/registers.h"

namespace fusewright {

class Combining {
 public:
  Combining(const Body& body, Coordinates& coordinates, Registers& registers)
      : domain_(*body.domain), tile_(body.tile), coordinates_(coordinates), registers_(registers) {}

  // What lasts from one step of the serial loop to the next.
  void declare_carried(Block& block, InstructionId id);
  // What one pass needs besides.
  void declare(Block& block, InstructionId id);
  // Moves a pair's second reduction to the pivot's current value.
  void repivot(Block& block, InstructionId id);
  // Takes in the current element.
  void accumulate(Block& block, InstructionId id, Part part);
  // Gives every thread the result. All share their barriers.
  void combine(Block& block, const std::vector<InstructionId>& ids, bool in_loop);

  // A block may write to a peer's shared memory only after that peer has started.
  void await_cluster(Block& block);
  // For the start of the kernel, once all of it is lowered.
  void open_cluster(Block& block) const;
  // Counts the steps of a loop that alternates between two sets of slots.
  void end_loop(Block& before, Block& body);

 private:
  // The arrays beside a value's own. For a pair's second reduction: the pivot and the count at its last
  // move. For a scan: each run's total, what precedes the run, and what precedes the step. A recurrence also
  // has its factors.
  struct State {
    std::string last_pivot;
    std::string last_count;
    std::string totals;
    std::string before;
    std::string carry;
    std::string factors;
  };

  std::string declare_array(Block& block, std::string name, DType type, const Nest& nest,
                            Scalar initial) const;
  std::string identity(InstructionId id) const;
  std::string turn_name() const;
  Nest run_nest(const Instruction& scan) const;
  Nest kept_nest(const Instruction& value) const;
  void add_round(Block& block, const std::vector<InstructionId>& ids, int number, bool in_loop);
  void finish_scan(Block& block, InstructionId id);

  // These are in recurrence.cpp. A recurrence's own array holds its terms until it is finished.
  bool is_shared_out(const Instruction& recurrence) const;
  std::string direction() const { return domain_.runs_in_reverse() ? "true" : "false"; }
  void append_in_time(Block& block, const Instruction& recurrence, const Nest& nest, Block body) const;
  // The factor and the term of the current run.
  std::pair<std::string, std::string> stretch(const std::string& array, const Instruction& recurrence) const;
  std::string own_factor(InstructionId id) const;
  void declare_recurrence(Block& block, InstructionId id);
  void join_runs(Block& block, InstructionId id);
  void finish_recurrence(Block& block, InstructionId id);

  const Domain& domain_;
  const Tile& tile_;
  Coordinates& coordinates_;
  Registers& registers_;
  std::map<InstructionId, State> states_;
  bool cluster_has_started_ = false;
  bool takes_turns_ = false;
  int loops_ = 0;
  int mbarriers_ = 0;
};

// The device functor that combines by this operation.
std::string functor(Op op);

}  // namespace fusewright
