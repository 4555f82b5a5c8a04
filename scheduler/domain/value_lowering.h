// Lowers the values that a kernel's roots need to instructions, for lower_graph().
//
// Every node is evaluated at the index at which its user needs it, memoized by index and guard. A view only
// changes the index, a concatenation becomes selects over guarded operands, and an input becomes a load. A
// reduction or scan cannot be recomputed at another index, since its result exists only in the threads that
// computed it. That is the main legality rule of fusion.
#pragma once

#include <array>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "scheduler/domain/axes.h"
#include "scheduler/domain/instruction_builder.h"
#include "scheduler/domain/window_sums.h"

namespace fusewright {

// Throws Refused if the rule above is broken, or if the kernel grows too large.
class ValueLowering {
 public:
  // The condition under which a value is needed, as where a concatenation selects its operand, and the
  // variables that it tests.
  struct Guard {
    InstructionId value = kNoInstruction;
    std::vector<int> variables;
  };
  struct RootResults {
    Indices at;
    std::array<InstructionId, 3> values{};
  };

  // Adds the slides of window sums to `slides`.
  ValueLowering(const Domain& domain, const LoopAxes& axes, InstructionBuilder& builder,
                std::vector<Slide>& slides);

  InstructionId value_at(NodeId id, Indices at, const Guard& guard);
  // Lets later values use a reduction, a scan or a sort.
  void set_results(NodeId root, RootResults results) { results_[root] = std::move(results); }
  // The guard that holds where all these indices are negative.
  Guard all_negative(const Indices& bounds);
  // For a window sum that is a root: adds its slides, and loads its windows as the first row of taps.
  void start_window_sum(const WindowSum& sum, const Indices& at, const Guard& guard);
  // Extends `at` by a variable for each index operand, and returns their checked values.
  std::vector<InstructionId> add_data_variables(const Node& node, const Shape& limits, Indices& at,
                                                const Guard& guard);
  // A pointer to an input that is read at data-dependent positions, such as row splits.
  InstructionId table(NodeId id);

 private:
  struct Evaluation {
    Indices at;
    InstructionId guard = kNoInstruction;
    InstructionId value = kNoInstruction;
  };

  InstructionId compute(NodeId id, const Indices& at, const Guard& guard);
  InstructionId in_fewer_instructions(const Node& node, const Indices& at, const Guard& guard);
  InstructionId view(const Node& node, const Indices& at, const Guard& guard);
  InstructionId elementwise(const Node& node, const std::vector<InstructionId>& operands);
  InstructionId load(const Node& node, const Indices& at, const Guard& guard);
  InstructionId is_negative(const Index& index);
  Guard with_condition(Guard guard, InstructionId condition, const Index& tested);
  Guard within(Guard guard, const Index& offset, int64_t size);
  InstructionId concatenate(const Node& node, const Indices& at, const Guard& guard);
  InstructionId pad_taps(const Node& node, int position, const Indices& at, const Guard& guard);
  void add_slides(const WindowSum& sum, const Indices& at);
  InstructionId tap_value(NodeId id, const Indices& at, const Guard& guard, int row);
  InstructionId unroll(const WindowSum& sum, const Indices& at, const Guard& guard);
  NodeId first_with_failure(std::string_view failure) const;
  InstructionId gather(const Node& node, Indices at, const Guard& guard);
  InstructionId random(const Node& node, const Indices& at);
  InstructionId search(const Node& node, const Indices& at, const Guard& guard);
  InstructionId fold(const Node& node, const Indices& at, const Guard& guard);
  InstructionId root_result(NodeId id, int position, const Indices& at) const;

  const Graph& graph_;
  const LoopAxes& axes_;
  InstructionBuilder& builder_;
  std::vector<Slide>& slides_;
  Order order_;
  bool is_gpu_;
  std::vector<std::vector<Evaluation>> evaluations_;
  std::vector<RootResults> results_;
  int tap_row_ = 0;  // for the loads that are being made, or 0 outside a window sum
  std::map<std::pair<int, Index>, int> first_rows_;  // by tensor and index, so that rows share equal loads
};

}  // namespace fusewright
