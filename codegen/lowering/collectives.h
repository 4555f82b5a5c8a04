// Lowers reductions and scans. Each thread accumulates its own elements. A *collective* then combines the
// threads' values: by shuffles within a warp, and in up to two shared-memory phases across warps and a
// cluster's blocks. scheduler/tiling/collectives.h plans it, and device/collectives.cuh has the helpers.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "codegen/lowering/registers.h"
#include "scheduler/tiling/sorts.h"

namespace fusewright {

class Collectives {
 public:
  Collectives(const Body& body, Coordinates& coordinates, Registers& registers)
      : domain_(*body.domain), tile_(body.tile), coordinates_(coordinates), registers_(registers) {}

  // Declares what may outlive a step of the serial loop: a reduction's accumulator or a scan's running total.
  void declare_carried(Block& block, InstructionId id);
  // Declares all that a pass needs and that is not declared before the loop.
  void declare(Block& block, InstructionId id);
  // An online reduction accumulates terms relative to a running max or mean. This rescales the accumulator
  // for the change in that statistic since the last call.
  void rescale(Block& block, InstructionId id);
  // Adds the current element to the thread's accumulator.
  void accumulate(Block& block, InstructionId id, Part part);
  // Runs the collectives, behind common barriers. Afterwards every thread has its results.
  void combine(Block& block, std::vector<InstructionId> ids, bool in_loop);

  // Waits, once in a kernel, for the cluster's blocks to start: only then may their shared memory be written.
  void wait_for_cluster(Block& block);
  // An mbarrier for an exchange that is lowered elsewhere.
  Expr new_mbarrier() { return var("mbarriers") + mbarriers_++; }
  // The first statements of a kernel with a cluster. Call it last, when the number of mbarriers is known.
  Block set_up_cluster() const;
  // Gives the serial loop a step counter, if its collectives are double-buffered.
  void end_loop(Block& before, Block& body);

 private:
  // The arrays that a reduction or a scan needs beside its own register.
  struct State {
    Expr last_statistic;  // online reduction: the running max or mean at the last rescaling
    Expr last_count;      // and the number of elements up to then
    Expr totals;          // scan: the total of each of the thread's vectors
    Expr prefixes;        // the total of what precedes each vector
    Expr carry;           // the total of the earlier slots and steps
    Expr factors;         // recurrence: `a` of each element
  };

  const Reduce& reduction_of(const Instruction& value) const;
  Expr new_array(Block& block, std::string_view stem, DType type, const Nest& nest, Scalar initial);
  void declare_array(Block& block, const Expr& array, DType type, const Nest& nest, Scalar initial) const;
  Expr step_counter() const { return var("iteration", loops_); }
  // One entry for each vector that a thread scans alone.
  Nest vector_nest(const Instruction& scan) const;
  // The loops over the dimensions that are neither reduced nor scanned.
  Nest kept_nest(const Instruction& value) const;
  void add_phase(Block& block, const std::vector<InstructionId>& ids, int number, bool in_loop);
  void finish_scan(Block& block, InstructionId id);

  // These are in recurrence.cpp.
  bool spans_threads(const Instruction& recurrence) const;
  Block loops_in_scan_order(const Instruction& recurrence, const Nest& nest, Block body) const;
  Expr current_factor(InstructionId id) const;
  void declare_recurrence(Block& block, InstructionId id);
  void compose_vectors(Block& block, InstructionId id);
  void finish_recurrence(Block& block, InstructionId id);

  // These are in sorts.cpp.
  void declare_sort(Block& block, InstructionId id);
  void declare_running_top_k(Block& block, InstructionId id);
  void offer_key(Block& block, InstructionId id);
  Expr call_sort(Block& block, InstructionId id, const SortPlan& plan, const Expr& row);
  void sort_rows(Block& block, InstructionId id);

  const Domain& domain_;
  const Tile& tile_;
  Coordinates& coordinates_;
  Registers& registers_;
  std::map<InstructionId, State> states_;
  bool cluster_has_started_ = false;
  bool is_double_buffered_ = false;  // of the loop that is being lowered
  int loops_ = 0;
  int mbarriers_ = 0;
};

}  // namespace fusewright
