#include "scheduler/tiling/pass_groups.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

namespace fusewright {
namespace {

using ValueSet = std::vector<bool>;

std::vector<InstructionId> members(const ValueSet& set) {
  std::vector<InstructionId> ids;
  ids.reserve(set.size());
  for (InstructionId id = 0; id < length(set); ++id) {
    if (set[id]) ids.push_back(id);
  }
  return ids;
}

class Staging {
 public:
  Staging(const Domain& domain, const Tile& tile)
      : domain_(domain), values_(domain.values), tile_(tile), available_(values_.size()) {
    for (InstructionId id = 0; id < length(values_); ++id)
      available_[id] = is_immediate(values_[id], tile.serial);
  }

  std::vector<PassGroup> run() && {
    for (const std::vector<InstructionId>& goals : goals_by_loop()) add_loop(goals);
    std::vector<InstructionId> rest;
    for (InstructionId id = 0; id < length(values_); ++id) {
      if (values_[id].writes() && !contains(values_[id].loop_dims, tile_.serial)) rest.push_back(id);
    }
    add_stage(rest, false);
    mark_lifetimes();
    return std::move(stages_);
  }

 private:
  bool is_sink(InstructionId id) const {
    return values_[id].writes() || is_collective(values_[id], tile_.serial);
  }
  bool overwrites(InstructionId id) const {
    return values_[id].writes() && domain_.tensors[values_[id].tensor].read;
  }

  // Outside its loop, all that a pair's second reduction still needs is the final pivot.
  std::span<const InstructionId> inputs(InstructionId id, bool in_loop) const {
    const Instruction& value = values_[id];
    return !in_loop && spans_loop(value, tile_.serial) ? std::span(&value.pivot, 1)
                                                       : std::span(value.operands);
  }

  // A value that needs a finished spanning reduction belongs to the loop after that reduction's.
  std::vector<std::vector<InstructionId>> goals_by_loop() const {
    std::vector<std::vector<InstructionId>> goals;
    std::vector<InstructionId> overwriting;
    std::vector<int> loops_before(values_.size());
    std::vector<int> loop_of_root(values_.size());  // every root has a value
    for (InstructionId id = 0; id < length(values_); ++id) {
      const Instruction& value = values_[id];
      int loop = 0;
      for (const InstructionId operand : value.operands) loop = std::max(loop, loops_before[operand]);
      const bool spans = spans_loop(value, tile_.serial);
      if (spans && (value.pivot != kNoInstruction || value.kind == InstructionKind::Count))
        loop = loop_of_root[value.root];
      if (spans) loop_of_root[value.root] = loop;
      loops_before[id] = spans ? loop + 1 : loop;
      if (!spans && !(value.writes() && contains(value.loop_dims, tile_.serial))) continue;
      goals.resize(std::max(length(goals), loop + 1));
      (overwrites(id) ? overwriting : goals[loop]).push_back(id);
    }
    // No loop may read again what an earlier one overwrote.
    for (const InstructionId id : overwriting) goals.back().push_back(id);
    return goals;
  }

  // The values that are not yet available, and that the goals depend on through those that `enters`.
  template <class Predicate>
  ValueSet missing(const std::vector<InstructionId>& goals, bool in_loop, Predicate enters) const {
    ValueSet needed(values_.size());
    for (const InstructionId id : goals) needed[id] = !available_[id];
    for (InstructionId id = length(values_) - 1; id >= 0; --id) {
      if (!needed[id] || !enters(id)) continue;
      for (const InstructionId input : inputs(id, in_loop)) needed[input] = !available_[input];
    }
    return needed;
  }

  ValueSet missing(const std::vector<InstructionId>& goals, bool in_loop) const {
    return missing(goals, in_loop, [](InstructionId) { return true; });
  }

  void add_loop(const std::vector<InstructionId>& goals) {
    ValueSet varies(values_.size());
    for (const InstructionId id : goals) varies[id] = true;
    for (InstructionId id = 0; id < length(values_); ++id) {
      if (varies[id] || spans_loop(values_[id], tile_.serial)) continue;
      varies[id] =
          contains(values_[id].dims, tile_.serial) ||
          std::ranges::any_of(values_[id].operands, [&](InstructionId operand) { return varies[operand]; });
    }
    std::vector<InstructionId> invariants =
        members(missing(goals, true, [&](InstructionId id) { return varies[id]; }));
    std::erase_if(invariants, [&](InstructionId id) { return varies[id]; });
    add_stage(invariants, false);
    const ValueSet outside = available_;
    add_stage(goals, true);
    available_ = outside;
    for (const InstructionId id : goals) available_[id] = values_[id].pivot == kNoInstruction;
  }

  // A sink's pass is its depth in the sinks that are still missing.
  std::vector<int> passes_of(const std::vector<InstructionId>& needed, bool in_loop) const {
    std::vector<int> pass(values_.size(), -1);
    int last = 0;
    for (const InstructionId id : needed) {
      pass[id] = 0;
      for (const InstructionId input : inputs(id, in_loop)) {
        if (pass[input] >= 0) pass[id] = std::max(pass[id], pass[input] + (is_sink(input) ? 1 : 0));
      }
      last = std::max(last, pass[id]);
    }
    for (const InstructionId id : needed) {
      if (overwrites(id) || !is_sink(id)) pass[id] = last;
    }
    return pass;
  }

  void add_stage(const std::vector<InstructionId>& goals, bool loops) {
    const std::vector<InstructionId> needed = members(missing(goals, loops));
    if (needed.empty()) return;
    const std::vector<int> pass_of = passes_of(needed, loops);
    PassGroup stage{.loops = loops};
    std::vector<InstructionId> early;
    for (const InstructionId id : needed) {
      if (!tile_.prefetch || values_[id].kind != InstructionKind::Load || !values_[id].operands.empty())
        continue;
      (loops ? stage.prefetched : early).push_back(id);
      available_[id] = loops;
    }
    stage.passes.resize(*std::ranges::max_element(pass_of) + 1);
    for (int number = 0; number < length(stage.passes); ++number) {
      std::vector<InstructionId> wanted = std::exchange(early, {});
      for (const InstructionId id : needed) {
        if (pass_of[id] == number && (is_sink(id) || std::ranges::count(goals, id) > 0)) wanted.push_back(id);
      }
      stage.passes[number] = make_pass(wanted, goals, loops);
    }
    stages_.push_back(std::move(stage));
  }

  Pass make_pass(const std::vector<InstructionId>& wanted, const std::vector<InstructionId>& goals,
                 bool loops) {
    Pass pass;
    for (const InstructionId id : members(missing(wanted, loops))) {
      const Instruction& value = values_[id];
      (is_sink(id) ? pass.sinks : pass.computed).push_back(id);
      const bool is_bulky = contains(value.dims, 0) && value.kind != InstructionKind::Load && !is_sink(id);
      available_[id] = tile_.hold == Hold::Results || !is_bulky || std::ranges::count(goals, id) > 0;
    }
    return pass;
  }

  void mark_lifetimes() {
    ValueSet live(values_.size());
    for (PassGroup& stage : std::views::reverse(stages_)) {
      const ValueSet after = live;
      sweep(stage, live);
      if (!stage.loops) continue;
      // What the loop takes from outside stays live through all its passes.
      for (InstructionId id = 0; id < length(live); ++id) live[id] = live[id] || after[id];
      sweep(stage, live);
    }
  }

  void sweep(PassGroup& stage, ValueSet& live) const {
    for (Pass& pass : std::views::reverse(stage.passes)) {
      pass.kept = pass.computed;
      std::erase_if(pass.kept, [&](InstructionId id) { return !live[id]; });
      for (const auto* list : {&pass.computed, &pass.sinks}) {
        for (const InstructionId id : *list) {
          for (const InstructionId input : inputs(id, stage.loops))
            live[input] = !is_immediate(values_[input], tile_.serial);
        }
      }
      for (const auto* list : {&pass.computed, &pass.sinks}) {
        for (const InstructionId id : *list) live[id] = false;
      }
      pass.held = members(live);
    }
    for (const InstructionId id : stage.prefetched) live[id] = false;
  }

  const Domain& domain_;
  const std::vector<Instruction>& values_;
  const Tile& tile_;
  ValueSet available_;
  std::vector<PassGroup> stages_;
};

}  // namespace

bool spans_loop(const Instruction& value, int serial) {
  return (value.kind == InstructionKind::Reduce || value.kind == InstructionKind::Count) &&
         contains(value.across, serial);
}

bool is_collective(const Instruction& value, int serial) {
  if (value.kind == InstructionKind::Count) return value.partial || spans_loop(value, serial);
  return value.kind == InstructionKind::Reduce || value.kind == InstructionKind::Scan;
}

bool is_immediate(const Instruction& value, int serial) {
  if (value.kind == InstructionKind::Count) return !is_collective(value, serial);
  return value.kind == InstructionKind::Constant || value.kind == InstructionKind::Parameter;
}

std::vector<PassGroup> group_passes(const Domain& domain, const Tile& tile) {
  return Staging(domain, tile).run();
}

}  // namespace fusewright
