#include "scheduler/tiling/pass_groups.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

namespace fusewright {
namespace {

using InstructionSet = std::vector<bool>;

std::vector<InstructionId> members(const InstructionSet& set) {
  std::vector<InstructionId> ids;
  ids.reserve(set.size());
  for (InstructionId id = 0; id < length(set); ++id) {
    if (set[id]) ids.push_back(id);
  }
  return ids;
}

// A load that waits for no value, so that it can be issued at any time.
bool is_independent_load(const Instruction& instruction) {
  return instruction.kind == InstructionKind::Load && instruction.operands.empty();
}

// The instructions that need the result of a reduction, a scan or a sort. Any other load can be issued in the
// first pass, also a gather.
InstructionSet following_roots(const std::vector<Instruction>& instructions) {
  InstructionSet follows(instructions.size());
  for (InstructionId id = 0; id < length(instructions); ++id) {
    follows[id] = instructions[id].root >= 0 ||
                  std::ranges::any_of(instructions[id].operands,
                                      [&](InstructionId operand) { return follows[operand]; });
  }
  return follows;
}

// The "goals" of a serial loop are the writes and accumulations that it must perform. Each loop gets a group
// for its invariants and one for its body; a last group makes the remaining writes. A group computes whatever
// its goals need that is not yet available in registers.
class PassGrouper {
 public:
  PassGrouper(const Domain& domain, const Tile& tile)
      : domain_(domain), instructions_(domain.instructions), tile_(tile), available_(instructions_.size()) {
    for (InstructionId id = 0; id < length(instructions_); ++id)
      available_[id] = is_inlined(instructions_[id], tile.serial);
  }

  std::vector<PassGroup> run() && {
    if (domain_.products.empty()) {
      for (const std::vector<InstructionId>& goals : goals_by_loop()) add_loop(goals);
    }
    std::vector<InstructionId> rest;
    for (InstructionId id = 0; id < length(instructions_); ++id) {
      if (instructions_[id].writes() && !contains(instructions_[id].loop_dims, tile_.serial))
        rest.push_back(id);
    }
    if (!domain_.products.empty()) add_product_loop(rest);
    add_group(rest, false);
    mark_lifetimes();
    return std::move(groups_);
  }

 private:
  bool is_sink(InstructionId id) const {
    return instructions_[id].writes() || is_collective(instructions_[id], tile_.serial);
  }
  bool overwrites(InstructionId id) const {
    return instructions_[id].writes() && domain_.tensors[instructions_[id].tensor].read;
  }

  // Whether the store is computed from every load of its tensor, and from every index check. A path through a
  // reduction does not count, since an earlier loop's loads are made again.
  bool follows_all_reads(InstructionId store) const {
    InstructionSet is_needed(instructions_.size());
    is_needed[store] = true;
    for (InstructionId id = length(instructions_) - 1; id >= 0; --id) {
      const Instruction& each = instructions_[id];
      const bool reads = each.kind == InstructionKind::Load && each.tensor == instructions_[store].tensor;
      if (!is_needed[id] && (reads || each.kind == InstructionKind::CheckedIndex)) return false;
      if (!is_needed[id] || (each.root >= 0 && id != store)) continue;
      for (const InstructionId operand : each.operands) is_needed[operand] = true;
    }
    return true;
  }

  // After its loop, the second result of an online reduction needs only the final max or mean.
  std::span<const InstructionId> inputs(InstructionId id, bool in_loop) const {
    const Instruction& instruction = instructions_[id];
    return !in_loop && spans_loop(instruction, tile_.serial) ? std::span(&instruction.statistic, 1)
                                                             : std::span(instruction.operands);
  }

  // An instruction that needs the final result of a loop's reduction goes in the next loop.
  std::vector<std::vector<InstructionId>> goals_by_loop() const {
    std::vector<std::vector<InstructionId>> goals;
    std::vector<InstructionId> overwriting;
    std::vector<int> loops_before(instructions_.size());
    std::vector<int> loop_of_root(instructions_.size());  // there are no more roots than instructions
    for (InstructionId id = 0; id < length(instructions_); ++id) {
      const Instruction& instruction = instructions_[id];
      int loop = 0;
      for (const InstructionId operand : instruction.operands) loop = std::max(loop, loops_before[operand]);
      const bool spans = spans_loop(instruction, tile_.serial);
      if (spans && (instruction.statistic != kNoInstruction || instruction.kind == InstructionKind::Count))
        loop = loop_of_root[instruction.root];
      if (spans) loop_of_root[instruction.root] = loop;
      loops_before[id] = spans ? loop + 1 : loop;
      if (!spans && !(instruction.writes() && contains(instruction.loop_dims, tile_.serial))) continue;
      goals.resize(std::max(length(goals), loop + 1));
      (overwrites(id) ? overwriting : goals[loop]).push_back(id);
    }
    // In-place stores wait for the last loop, so that no loop reads what an earlier one overwrote.
    for (const InstructionId id : overwriting) goals.back().push_back(id);
    return goals;
  }

  // The goals and their dependencies that are not yet available. The walk stops where `enters` is false.
  template <class Predicate>
  InstructionSet missing(const std::vector<InstructionId>& goals, bool in_loop, Predicate enters) const {
    InstructionSet needed(instructions_.size());
    for (const InstructionId id : goals) needed[id] = !available_[id];
    for (InstructionId id = length(instructions_) - 1; id >= 0; --id) {
      if (!needed[id] || !enters(id)) continue;
      for (const InstructionId input : inputs(id, in_loop)) needed[input] = !available_[input];
    }
    return needed;
  }

  InstructionSet missing(const std::vector<InstructionId>& goals, bool in_loop) const {
    return missing(goals, in_loop, [](InstructionId) { return true; });
  }

  void add_loop(const std::vector<InstructionId>& goals) {
    InstructionSet varies(instructions_.size());
    for (const InstructionId id : goals) varies[id] = true;
    for (InstructionId id = 0; id < length(instructions_); ++id) {
      if (varies[id] || spans_loop(instructions_[id], tile_.serial)) continue;
      varies[id] = contains(instructions_[id].dims, tile_.serial) ||
                   std::ranges::any_of(instructions_[id].operands,
                                       [&](InstructionId operand) { return varies[operand]; });
    }
    std::vector<InstructionId> invariants =
        members(missing(goals, true, [&](InstructionId id) { return varies[id]; }));
    std::erase_if(invariants, [&](InstructionId id) { return varies[id]; });
    add_group(invariants, false);
    const InstructionSet outside = available_;
    add_group(goals, true);
    available_ = outside;
    for (const InstructionId id : goals) available_[id] = instructions_[id].statistic == kNoInstruction;
  }

  // On tensor cores, a loop with no passes stands for all the reductions.
  void add_product_loop(const std::vector<InstructionId>& writes) {
    for (InstructionId id = 0; id < length(instructions_); ++id) {
      if (instructions_[id].kind == InstructionKind::Reduce) available_[id] = true;
    }
    std::vector<InstructionId> early = members(missing(writes, false));
    std::erase_if(early, [&](InstructionId id) { return !is_independent_load(instructions_[id]); });
    if (tile_.tensor_cores.prefetches_epilogue) add_group(early, false);
    groups_.push_back({.loops = true});
  }

  // A sink's pass is the length of the longest chain of needed sinks before it. An in-place store goes last,
  // unless no later pass can load from its tensor or fail an assertion.
  std::vector<int> passes_of(const std::vector<InstructionId>& needed, bool in_loop) const {
    std::vector<int> pass(instructions_.size(), -1);
    int last = 0;
    for (const InstructionId id : needed) {
      pass[id] = 0;
      for (const InstructionId input : inputs(id, in_loop)) {
        if (pass[input] >= 0) pass[id] = std::max(pass[id], pass[input] + (is_sink(input) ? 1 : 0));
      }
      last = std::max(last, pass[id]);
    }
    for (const InstructionId id : needed) {
      if (!is_sink(id) || (overwrites(id) && !follows_all_reads(id))) pass[id] = last;
    }
    return pass;
  }

  void add_group(const std::vector<InstructionId>& goals, bool loops) {
    const std::vector<InstructionId> needed = members(missing(goals, loops));
    if (needed.empty()) return;
    const std::vector<int> pass_of = passes_of(needed, loops);
    PassGroup group{.loops = loops};
    std::vector<InstructionId> early;
    const InstructionSet follows_root = following_roots(instructions_);
    for (const InstructionId id : needed) {
      const Instruction& load = instructions_[id];
      if (load.kind != InstructionKind::Load || !contains(tile_.prefetched, load.tensor)) continue;
      if (loops ? !is_independent_load(load) : follows_root[id]) continue;
      (loops ? group.prefetched : early).push_back(id);
      available_[id] = loops;
    }
    group.passes.resize(*std::ranges::max_element(pass_of) + 1);
    for (int number = 0; number < length(group.passes); ++number) {
      std::vector<InstructionId> wanted = std::exchange(early, {});
      for (const InstructionId id : needed) {
        if (pass_of[id] == number && (is_sink(id) || std::ranges::count(goals, id) > 0)) wanted.push_back(id);
      }
      group.passes[number] = make_pass(wanted, goals, loops);
    }
    groups_.push_back(std::move(group));
  }

  Pass make_pass(const std::vector<InstructionId>& wanted, const std::vector<InstructionId>& goals,
                 bool loops) {
    Pass pass;
    for (const InstructionId id : members(missing(wanted, loops))) {
      const Instruction& instruction = instructions_[id];
      (is_sink(id) ? pass.sinks : pass.computed).push_back(id);
      const bool is_recomputed =
          contains(instruction.dims, 0) && instruction.kind != InstructionKind::Load && !is_sink(id);
      available_[id] = tile_.keeps == Keeps::Results || !is_recomputed || std::ranges::count(goals, id) > 0;
    }
    return pass;
  }

  // Backward liveness analysis, which fills in `live_in` and `live_out`.
  void mark_lifetimes() {
    InstructionSet live(instructions_.size());
    for (PassGroup& group : std::views::reverse(groups_)) {
      const InstructionSet after = live;
      sweep(group, live);
      if (!group.loops) continue;
      // What the loop takes from outside stays live through all its passes.
      for (InstructionId id = 0; id < length(live); ++id) live[id] = live[id] || after[id];
      sweep(group, live);
    }
  }

  void sweep(PassGroup& group, InstructionSet& live) const {
    for (Pass& pass : std::views::reverse(group.passes)) {
      pass.live_out = pass.computed;
      std::erase_if(pass.live_out, [&](InstructionId id) { return !live[id]; });
      for (const auto* list : {&pass.computed, &pass.sinks}) {
        for (const InstructionId id : *list) {
          for (const InstructionId input : inputs(id, group.loops))
            live[input] = !is_inlined(instructions_[input], tile_.serial);
        }
      }
      for (const auto* list : {&pass.computed, &pass.sinks}) {
        for (const InstructionId id : *list) live[id] = false;
      }
      pass.live_in = members(live);
    }
    for (const InstructionId id : group.prefetched) live[id] = false;
  }

  const Domain& domain_;
  const std::vector<Instruction>& instructions_;
  const Tile& tile_;
  InstructionSet available_;  // in registers or inlined, at the point reached so far
  std::vector<PassGroup> groups_;
};

}  // namespace

bool spans_loop(const Instruction& instruction, int serial) {
  return (instruction.kind == InstructionKind::Reduce || instruction.kind == InstructionKind::Count) &&
         contains(instruction.reduced_dims, serial);
}

bool is_collective(const Instruction& instruction, int serial) {
  if (instruction.kind == InstructionKind::Count)
    return instruction.partial || spans_loop(instruction, serial);
  return instruction.kind == InstructionKind::Reduce || instruction.kind == InstructionKind::Scan ||
         instruction.kind == InstructionKind::Sort;
}

bool is_inlined(const Instruction& instruction, int serial) {
  if (instruction.kind == InstructionKind::Count) return !is_collective(instruction, serial);
  return instruction.kind == InstructionKind::Constant || instruction.kind == InstructionKind::Parameter;
}

bool shares_coefficients(const Instruction& instruction) {
  constexpr int kLongFunction = 8;  // instructions, as ir/ops.h counts them
  return instruction.kind == InstructionKind::Map && instruction.dtype == DType::Float64 &&
         info(instruction.op).instructions >= kLongFunction;
}

TensorSet prefetchable(const Domain& domain) {
  TensorSet tensors;
  const InstructionSet follows_root = following_roots(domain.instructions);
  for (InstructionId id = 0; id < length(follows_root); ++id) {
    const Instruction& load = domain.instructions[id];
    if (load.kind == InstructionKind::Load && !follows_root[id] && load.tensor < length(tensors))
      tensors.set(load.tensor);
  }
  return tensors;
}

std::vector<PassGroup> group_passes(const Domain& domain, const Tile& tile) {
  return PassGrouper(domain, tile).run();
}

}  // namespace fusewright
