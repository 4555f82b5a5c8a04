#include "scheduler/cost/pass_summary.h"

#include <algorithm>
#include <cmath>

#include "scheduler/tiling/pass_groups.h"

namespace fusewright {
namespace {

// Counted in the SASS of single operations for sm_90.
constexpr double kWideFactor = 3;  // 64-bit arithmetic against 32-bit
constexpr double kIntegerDivision = 24;
constexpr double kPhiloxWord = 16;  // a quarter of ten rounds

// A search and a fold stall on each of their loads, which is charged as instructions.
constexpr double kSearchProbe = 20;
constexpr double kFold = 100;

// A running top-k seldom touches its keys, so those beyond this many registers may spill.
constexpr double kMaxRunningRegisters = 128;

// For each element, while they go through a function together (shares_coefficients).
constexpr double kLongFunctionRegisters = 10;

double instruction_count(const Domain& domain, const Instruction& instruction) {
  const DType type = instruction.operands.empty() ? instruction.dtype
                                                  : domain.instructions[instruction.operands.back()].dtype;
  const double width = size_of(type) == 8 ? kWideFactor : 1;
  switch (instruction.kind) {
    case InstructionKind::Load: return 0;
    case InstructionKind::Store: return size_of(instruction.dtype) < 4 ? 0.5 : 0;
    case InstructionKind::ClampMagnitude:
    case InstructionKind::Scatter: return 1;
    case InstructionKind::Sort:
    case InstructionKind::KeptKey:
    case InstructionKind::Exchange: return 0;
    case InstructionKind::Random: return kPhiloxWord;
    case InstructionKind::CheckedIndex: return 4;
    case InstructionKind::ExpOfNonpositive: return 2 * width * width;
    case InstructionKind::ScaledReciprocal: return 4;
    case InstructionKind::Position:
    case InstructionKind::IsNegative: return 1 + index_instructions(instruction.index);
    case InstructionKind::Count: return 0;
    case InstructionKind::Cast: return is_narrow_float(instruction.dtype) ? 1 : 2;
    case InstructionKind::Search:
      return kSearchProbe *
             (domain.instructions[instruction.operands[1]].kind == InstructionKind::Constant
                  ? std::log2(static_cast<double>(domain.instructions[instruction.operands[0]].limit) + 1)
                  : 1);
    case InstructionKind::Fold: return kFold;
    case InstructionKind::Scan: return 2 * info(instruction.op).instructions * width;
    default: break;
  }
  const Op op = instruction.op;
  const bool divides = op == Op::Div || op == Op::FloorDiv || op == Op::Fmod || op == Op::Remainder;
  return (divides && is_integer(type) ? kIntegerDivision : info(op).instructions) * width;
}

double registers_per_element(const Instruction& instruction) {
  const double words = std::max(size_of(instruction.dtype) / 4, 1);
  if (!instruction.is_running_top_k()) return words;
  return std::min(words * static_cast<double>(instruction.limit), kMaxRunningRegisters);
}

bool is_large_load(const Domain& domain, const Instruction& access) {
  return access.kind == InstructionKind::Load &&
         domain.points(access.dims) * kMinorAccessRatio >= domain.points(domain.all_dims());
}

class PassSummarizer {
 public:
  PassSummarizer(const Domain& domain, const Tile& tile, const PassGroup& group, const Pass& pass)
      : domain_(domain), trips_(domain.instructions.size()), unpacked_(domain.instructions.size()) {
    for (const InstructionId id : pass.computed) add_instruction(id);
    for (const InstructionId id : pass.sinks) {
      add_instruction(id);
      const Instruction& sink = domain.instructions[id];
      if (sink.writes()) continue;
      if (sink.kind != InstructionKind::Sort && (!group.loops || !spans_loop(sink, tile.serial)))
        summary_.collectives.push_back(id);
      if (!spans_loop(sink, tile.serial)) add_live(id);
    }
    const auto shares = [&](InstructionId id) { return shares_coefficients(domain.instructions[id]); };
    if (const auto id = std::ranges::find_if(pass.computed, shares); id != pass.computed.end())
      summary_.registers.at(domain.instructions[*id].dims) += kLongFunctionRegisters;
    for (const InstructionId id : pass.live_in) add_live(id);
    for (const InstructionId id : pass.computed) {
      if (domain.instructions[id].kind == InstructionKind::Load || std::ranges::count(pass.live_out, id) > 0)
        add_live(id);
    }
    summary_.prefetched = group.prefetched;
    summary_.computed = pass.computed;
  }

  PassSummary take() && { return std::move(summary_); }

 private:
  void add_live(InstructionId id) {
    const Instruction& instruction = domain_.instructions[id];
    if (instruction.kind == InstructionKind::Load) {
      summary_.live_loads.push_back(id);
    } else {
      summary_.registers.at(instruction.dims) += registers_per_element(instruction);
    }
  }

  void add_instruction(InstructionId id) {
    const Instruction& instruction = domain_.instructions[id];
    summary_.instructions.at(instruction.dims | instruction.loop_dims) +=
        instruction_count(domain_, instruction);
    if (instruction.accesses_memory()) summary_.accesses.push_back(id);
    if (instruction.kind == InstructionKind::Sort) summary_.sorts.push_back(id);
    if (instruction.is_running_top_k()) summary_.running_top_ks.push_back(id);
    if (instruction.kind == InstructionKind::Exchange) {
      // All of its operand is computed before any is exchanged.
      if (summary_.exchanges.empty()) add_live(id);
      summary_.exchanges.push_back(id);
    }
    for (const InstructionId operand_id : instruction.operands) {
      const Instruction& operand = domain_.instructions[operand_id];
      trips_[id] = std::max(trips_[id], trips_[operand_id]);
      if (operand.kind != InstructionKind::Load || size_of(operand.dtype) >= 4 || unpacked_[operand_id])
        continue;
      unpacked_[operand_id] = true;
      summary_.instructions.at(operand.dims) += 1;
    }
    if (instruction.kind == InstructionKind::Load)
      summary_.round_trips = std::max(summary_.round_trips, ++trips_[id]);
  }

  const Domain& domain_;
  std::vector<int> trips_;      // the depth of dependent loads
  std::vector<bool> unpacked_;  // narrow loads whose conversion is already counted
  PassSummary summary_;
};

}  // namespace

std::vector<PassSummary> summarize_passes(const Domain& domain, const Tile& tile) {
  std::vector<PassSummary> passes;
  int loops = 0;
  for (const PassGroup& group : group_passes(domain, tile)) {
    PassSummary after_loop;
    for (const Pass& pass : group.passes) {
      for (const InstructionId id : pass.sinks) {
        const Instruction& sink = domain.instructions[id];
        if (!group.loops || !spans_loop(sink, tile.serial)) continue;
        after_loop.registers.at(sink.dims) +=
            registers_per_element(sink) * (sink.statistic == kNoInstruction ? 1 : 2);
        if (sink.statistic == kNoInstruction) after_loop.collectives.push_back(id);
      }
    }
    for (const Pass& pass : group.passes) {
      PassSummary& summary = passes.emplace_back(PassSummarizer(domain, tile, group, pass).take());
      if (!group.loops) continue;
      summary.loop = loops;
      std::ranges::transform(summary.registers, after_loop.registers, summary.registers.begin(), std::plus{});
      if (&pass == group.passes.data()) {
        summary.accesses.insert(summary.accesses.end(), group.prefetched.begin(), group.prefetched.end());
      }
    }
    if (group.loops) ++loops;
    if (!after_loop.collectives.empty()) passes.push_back(std::move(after_loop));
  }
  for (PassSummary& pass : passes) {
    pass.reaches_dram = std::ranges::any_of(
        pass.accesses, [&](InstructionId id) { return is_large_load(domain, domain.instructions[id]); });
  }
  return passes;
}

std::vector<PassSummary> without_redundant_values(std::vector<PassSummary> passes, const Domain& domain,
                                                  const std::vector<AccessPattern>& patterns) {
  for (PassSummary& pass : passes) {
    for (const InstructionId id : pass.computed) {
      const Instruction& value = domain.instructions[id];
      const bool unpacks = value.kind == InstructionKind::Load && size_of(value.dtype) < 4;
      double& count = pass.instructions.at(value.dims);
      count = std::max(
          count - patterns[id].redundant_fraction * (unpacks ? 1 : instruction_count(domain, value)), 0.0);
    }
    const auto is_further_tap = [&](InstructionId id) {
      return domain.instructions[id].tap_row > 0 && patterns[id].patch &&
             patterns[id].patch->picks.begin()->first != id;
    };
    std::erase_if(pass.accesses, is_further_tap);
    std::erase_if(pass.live_loads, is_further_tap);
  }
  return passes;
}

}  // namespace fusewright
