// Orders the instructions of a pass into loop nests.
#include "codegen/lowering/pass.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

namespace fusewright {
namespace {

class PassLowering : LoweringContext {
 public:
  PassLowering(const LoweringContext& lowering, const Accesses& accesses, Collectives& collectives,
               Block& block, const Pass& pass, bool in_loop)
      : LoweringContext(lowering),
        accesses_(accesses),
        collectives_(collectives),
        block_(block),
        pass_(pass),
        in_loop_(in_loop) {}

  void run() {
    keep_loads_packed();
    std::vector<InstructionId> combined;
    for (const InstructionId id : pass_.sinks) {
      const Instruction& sink = domain.instructions[id];
      const bool spans = spans_loop(sink, tile.serial);
      if (!sink.writes() && !(spans && in_loop_)) combined.push_back(id);
      if (!sink.writes()) collectives_.declare(block_, id);
      if (in_loop_ || !spans) sinks_.push_back(id);
      if (spans && sink.statistic != kNoInstruction) to_rescale_.push_back(id);
    }
    form_nests();
    bool has_loaded = false;
    for (const auto& [key, body] : nests_) {
      if (key.round % 2 == 0 && std::exchange(has_loaded, false)) block_ += call("pin_loads");
      has_loaded |= key.round % 2 == 1;
      if (!body.sinks.empty()) rescale_ready_reductions();
      lower_nest(key, body);
    }
    rescale_ready_reductions();
    collectives_.combine(block_, combined, in_loop_);
  }

 private:
  // Identifies one loop nest of the pass; nests are emitted in the order of their keys. Rounds alternate
  // between arithmetic (even) and loads (odd), so a load follows all that its address needs. Within a round,
  // shallow nests come first, since deeper ones use their values.
  struct NestKey {
    int round = 0;
    int depth = 0;
    Nest nest;
    auto operator<=>(const NestKey&) const = default;
  };
  struct NestBody {
    std::vector<InstructionId> values;
    std::vector<InstructionId> sinks;
  };
  using Instance = std::pair<InstructionId, Part>;

  static NestKey key_of(int round, const Nest& nest) {
    // The peeled elements come after the vectors, and do not depend on them.
    return {round, std::popcount(nest.levels) + (nest.part == Part::Peeled ? 2 * kMaxDimensions : 0), nest};
  }

  bool is_load(InstructionId id) const { return domain.instructions[id].kind == InstructionKind::Load; }

  // Stops the compiler from carrying unpacked copies of an earlier pass's loads, which take more registers.
  void keep_loads_packed() {
    std::set<InstructionId> used;
    for (const auto* list : {&pass_.computed, &pass_.sinks}) {
      for (const InstructionId id : *list)
        used.insert(domain.instructions[id].operands.begin(), domain.instructions[id].operands.end());
    }
    for (const InstructionId id : pass_.live_in) {
      const Instruction& value = domain.instructions[id];
      const bool would_widen = size_of(value.dtype) < 4 || tile.keeps == Keeps::Loads;
      if (!is_load(id) || !used.contains(id) || !would_widen || !contains(value.dims, 0)) continue;
      const Register& held = registers.at(id, Part::Main);
      block_ += coordinates.loops(held.array_nest(), {call("keep_packed", {registers.current(held)})});
    }
  }

  // How far before the last round the instruction must be. A Fold or an Exchange needs its whole warp, and
  // out-of-range threads skip the last round.
  int rounds_early(InstructionId id) const {
    return domain.instructions[id].kind == InstructionKind::Fold ? 2 : rounds_after_operand(id);
  }
  // An Exchange reads other elements of its operand, so it comes in a later arithmetic round than that.
  int rounds_after_operand(InstructionId id) const {
    return domain.instructions[id].kind == InstructionKind::Exchange ? 2 : 0;
  }

  // Loads go as early as they can, to hide their latency. The rest goes as late as it can, to save registers.
  // The rows of a large window take a round each.
  std::map<InstructionId, int> assign_rounds(int& last) const {
    std::map<InstructionId, int> rounds;
    for (const InstructionId id : pass_.computed) {
      int round = 2 * std::max(domain.instructions[id].tap_row - (is_load(id) ? 1 : 0), 0);
      for (const InstructionId operand : domain.instructions[id].operands) {
        if (rounds.contains(operand)) round = std::max(round, rounds[operand] + rounds[operand] % 2);
      }
      rounds[id] = is_load(id) ? round + 1 : round + rounds_after_operand(id);
      last = std::max(last, rounds[id] + rounds[id] % 2 + rounds_early(id));
    }
    for (auto& [id, round] : rounds) {
      if (!is_load(id) && domain.instructions[id].tap_row == 0) round = last - rounds_early(id);
    }
    for (auto entry = rounds.rbegin(); entry != rounds.rend(); ++entry) {
      for (const InstructionId operand : domain.instructions[entry->first].operands) {
        if (!rounds.contains(operand) || is_load(operand)) continue;
        rounds[operand] =
            std::min(rounds[operand], entry->second - entry->second % 2 - rounds_after_operand(entry->first));
      }
    }
    return rounds;
  }

  void form_nests() {
    int last = 0;
    for (const auto& [id, round] : assign_rounds(last)) {
      for (const Part part : registers.parts(domain.instructions[id].dims)) {
        Register& held = registers.define(id, part);
        held.is_array |= std::ranges::count(pass_.live_out, id) > 0;
        const NestKey key = keys_[{id, part}] = key_of(round, held.nest);
        nests_[key].values.push_back(id);
        note_uses(id, part, key);
      }
    }
    for (const InstructionId id : sinks_) {
      const DimSet loop_dims = domain.instructions[id].loop_dims;
      for (const Part part : registers.parts(loop_dims)) {
        const NestKey key = key_of(last, coordinates.nest_over(loop_dims, part));
        nests_[key].sinks.push_back(id);
        note_uses(id, part, key);
      }
    }
    for (const InstructionId id : to_rescale_)
      registers.at(domain.instructions[id].statistic, Part::Main).is_array = true;
  }

  // A value that is used outside its own nest needs an array.
  void note_uses(InstructionId id, Part part, const NestKey& key) {
    for (const InstructionId operand : domain.instructions[id].operands) {
      const auto found =
          keys_.find({operand, contains(domain.instructions[operand].dims, 0) ? part : Part::Main});
      if (found != keys_.end() && found->second != key) registers.at(operand, part).is_array = true;
    }
  }

  // Rescales each online reduction whose running max or mean is computed. That statistic varies along fewer
  // dimensions than the terms, so it is ready before they are accumulated.
  void rescale_ready_reductions() {
    std::erase_if(to_rescale_, [&](InstructionId id) {
      const Instance statistic{domain.instructions[id].statistic, Part::Main};
      const bool is_ready = !keys_.contains(statistic) || lowered_.contains(statistic.first);
      if (is_ready) collectives_.rescale(block_, id);
      return is_ready;
    });
  }

  void lower_nest(const NestKey& key, const NestBody& body) {
    const Nest& nest = key.nest;
    lowered_.insert(body.values.begin(), body.values.end());
    if (key.round % 2 == 1) {
      accesses_.for_each(body.values,
                         [&](AccessLowering& how, auto& ids) { how.issue_loads(block_, ids, nest.part); });
      accesses_.for_each(body.values,
                         [&](AccessLowering& how, auto& ids) { how.await_loads(block_, ids, nest.part); });
      return;
    }
    accesses_.for_each(body.sinks,
                       [&](AccessLowering& how, auto& ids) { how.begin_writes(block_, ids, nest.part); });
    const Expr in_range = body.sinks.empty() ? Expr() : coordinates.in_range(nest);
    const bool has_scope = !in_range.empty() || coordinates.entries(nest) > 1;
    WriteSite site{nest};
    const auto end_element_loops = [&] {
      site.per_slot += coordinates.loops(nest.only(kAllElements), std::exchange(site.per_element, {}));
    };
    const auto runs_alone = [&](InstructionId id) {
      return shares_coefficients(domain.instructions[id]) && coordinates.entries(nest.only(kAllElements)) > 1;
    };
    const bool is_divided = std::ranges::any_of(body.values, runs_alone);
    for (const InstructionId id : body.values) {
      registers.at(id, nest.part).is_array |= is_divided;
      if (runs_alone(id)) end_element_loops();
      lower_value(site.per_element, id, nest, has_scope);
      if (runs_alone(id)) end_element_loops();
    }
    for (const InstructionId id : body.sinks) {
      if (domain.instructions[id].writes()) {
        accesses_[id].write(site, id);
      } else {
        collectives_.accumulate(site.per_element, id, nest.part);
      }
    }
    end_element_loops();
    site.per_slot += std::move(site.stores);
    block_ += coordinates.loops(nest.only(kAllSlots), guarded(in_range, std::move(site.per_slot)));
    accesses_.for_each(body.sinks, [&](AccessLowering& how, auto& ids) { how.finish_writes(block_, ids); });
  }

  // If the nest has no braces, a scalar is visible to the later nests, and no array is needed.
  void lower_value(Block& per_element, InstructionId id, const Nest& nest, bool has_scope) {
    const Instruction& value = domain.instructions[id];
    Register& held = registers.at(id, nest.part);
    const DType type =
        value.kind == InstructionKind::CheckedIndex ? parameters.index_type() : compute_type(value.dtype);
    held.is_array &= has_scope;
    if (held.is_array) {
      block_ += register_array(type, held.variable, coordinates.entries(nest), /*is_zeroed=*/true);
      per_element += Assign{registers.current(held), registers.compute(id, nest.part)};
    } else {
      per_element += Let{type, held.variable, registers.compute(id, nest.part)};
    }
  }

  const Accesses& accesses_;
  Collectives& collectives_;
  Block& block_;
  const Pass& pass_;
  bool in_loop_;
  std::vector<InstructionId> sinks_;
  std::vector<InstructionId> to_rescale_;  // online reductions
  std::map<Instance, NestKey> keys_;
  std::map<NestKey, NestBody> nests_;
  std::set<InstructionId> lowered_;
};

}  // namespace

void lower_pass(const LoweringContext& lowering, const Accesses& accesses, Collectives& collectives,
                Block& block, const Pass& pass, bool in_loop) {
  PassLowering(lowering, accesses, collectives, block, pass, in_loop).run();
}

}  // namespace fusewright
