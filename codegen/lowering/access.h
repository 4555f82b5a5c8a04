// The interface through which a pass lowers its loads and writes, whatever their access strategy
// (scheduler/tiling/access_strategy.h).
#pragma once

#include <memory>
#include <vector>

#include "codegen/lowering/registers.h"
#include "scheduler/tiling/access_strategy.h"

namespace fusewright {

// The state that all of one kernel body's lowering uses.
struct LoweringContext {
  const Domain& domain;
  const Tile& tile;
  Parameters& parameters;
  Coordinates& coordinates;
  Registers& registers;
};

// The places in a loop nest where a write may add statements.
struct WriteSite {
  Nest nest;
  Block per_slot;     // in the loops over slots, before those over vector elements
  Block per_element;  // in the innermost loop
  Block stores;       // in the loops over slots, after those over vector elements
};

// The places around a serial loop where a prefetch may add statements. A step is one iteration of it.
struct PrefetchSite {
  Block& before;  // before the loop
  Block& first;   // before the loop, at the coordinates of its first step
  Block& step;    // at the start of each step
  Block& next;    // after that, at the coordinates of the next step, if there is one
};

// Lowers the accesses of one body that have one strategy. This class is the direct strategy, and the others
// override what they do differently.
class AccessLowering : protected LoweringContext {
 public:
  explicit AccessLowering(const LoweringContext& lowering) : LoweringContext(lowering) {}
  virtual ~AccessLowering() = default;

  // Statements for the start of the kernel. Called last, when their sizes are known.
  virtual Block declarations() const { return {}; }
  // Called at the start of a serial loop's body, and at its end.
  virtual void cross_loop_boundary() {}

  // Every strategy issues its loads before any strategy waits. After both calls the registers are filled.
  virtual void issue_loads(Block& block, const std::vector<InstructionId>& loads, Part part);
  virtual void await_loads(Block& /*block*/, const std::vector<InstructionId>& /*loads*/, Part /*part*/) {}
  // Software pipelining: each step takes what the step before loaded, and loads for the next.
  virtual void prefetch(const PrefetchSite& site, const std::vector<InstructionId>& loads);

  // Before the nest that computes the written values, in it, and after it.
  virtual void begin_writes(Block& /*block*/, const std::vector<InstructionId>& /*writes*/, Part /*part*/) {}
  virtual void write(WriteSite& site, InstructionId id);
  virtual void finish_writes(Block& /*block*/, const std::vector<InstructionId>& /*writes*/) {}

 protected:
  // Declares the registers of these loads, and fills them by load_vector.
  void fill_registers(Block& block, const std::vector<InstructionId>& loads, Part part) const;
  int vector_width(int dim) const { return dim < 0 ? 1 : tile.splits[dim].vector; }
  // These two move the thread's current vector.
  virtual Expr load_vector(InstructionId load, const AccessForm& form, Part part) const;
  virtual Expr store_vector(InstructionId store, const AccessForm& form, Part part, const Expr& vector) const;
  Expr global_address(InstructionId access, const AccessForm& form, Part part) const;
  void prefetch_direct(const PrefetchSite& site, InstructionId load, Part part);

 private:
  Statement declare_loaded(InstructionId load, Part part, const Expr& array) const;
  Block load_into(InstructionId load, Part part, const Expr& array) const;
};

// The lowering of each strategy that a body uses.
class Accesses {
 public:
  explicit Accesses(const LoweringContext& lowering);

  AccessLowering& operator[](InstructionId access) const { return *lowerings_[strategy_of_[access]]; }
  const std::vector<std::unique_ptr<AccessLowering>>& all() const { return lowerings_; }
  // Calls `visit(lowering, some)` for each strategy that some of these instructions have.
  void for_each(const std::vector<InstructionId>& ids, const auto& visit) const {
    for (int strategy = 0; strategy < length(lowerings_); ++strategy) {
      std::vector<InstructionId> some = ids;
      std::erase_if(some, [&](InstructionId id) { return strategy_of_[id] != strategy; });
      if (!some.empty()) visit(*lowerings_[strategy], some);
    }
  }

 private:
  std::vector<std::unique_ptr<AccessLowering>> lowerings_;
  std::vector<int> strategy_of_;  // by instruction: an index into `lowerings_`, or -1 if it is no access
};

}  // namespace fusewright
