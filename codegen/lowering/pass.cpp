#include "codegen/lowering/pass.h"

#include <algorithm>
#include <bit>
#include <set>

#include "codegen/lowering/segmented.h"
#include "ir/support/text.h"

namespace fusewright {
namespace {

int vector_width(const Tile& tile, int dim) { return dim < 0 ? 1 : tile.splits[dim].vector; }

std::string address_of(const Lowering& lowering, InstructionId id, const AccessForm& form, Part part) {
  if (lowering.staged_accesses.uses_staging(id)) return lowering.staged_accesses.address(id);
  const Instruction& access = lowering.domain.values[id];
  return text(lowering.parameters.tensor(access.tensor), " + (", lowering.registers.print(form.offset, part),
              access.writes() ? lowering.coordinates.partial_offset(access) : "", ')');
}

std::string load_helper(const Lowering& lowering, InstructionId load, const AccessForm& form) {
  const int width = vector_width(lowering.tile, form.dim);
  if (!lowering.staged_accesses.uses_staging(load)) return text("load<", width, ", ", form.alignment, '>');
  const bool shifts = uses_shifted_load(form.alignment, width * size_of(lowering.domain.values[load].dtype));
  return shifts ? text("load_shifted<", width, '>') : text("load<", width, ", ", form.alignment, ", Shared>");
}

class PassLowering : Lowering {
 public:
  PassLowering(const Lowering& lowering, Block& block, const Pass& pass, bool in_loop)
      : Lowering(lowering), block_(block), pass_(pass), in_loop_(in_loop) {}

  void run() {
    keep_loads_packed();
    std::vector<InstructionId> combined;
    for (const InstructionId id : pass_.sinks) {
      const Instruction& sink = domain.values[id];
      const bool spans = spans_loop(sink, tile.serial);
      if (!sink.writes() && !(spans && in_loop_)) combined.push_back(id);
      if (!sink.writes()) combining.declare(block_, id);
      if (in_loop_ || !spans) sinks_.push_back(id);
      if (spans && sink.pivot != kNoInstruction) repivoted_.push_back(id);
    }
    place_values();
    bool has_loaded = false;
    for (const auto& [place, group] : groups_) {
      if (place.wave % 2 == 0 && std::exchange(has_loaded, false)) block_.push_back({Invoke{"pin_loads"}});
      has_loaded |= place.wave % 2 == 1;
      if (!group.sinks.empty()) repivot_ready();
      lower_group(place, group);
    }
    repivot_ready();
    combining.combine(block_, combined, in_loop_);
    for (const InstructionId id : sinks_) {
      if (is_segments(domain.values[id])) close_segments(*this, block_, id);
    }
  }

 private:
  // Groups run in this order. Loads have the odd waves, so each follows all that its address needs.
  struct Place {
    int wave = 0;
    int depth = 0;
    Nest nest;
    auto operator<=>(const Place&) const = default;
  };
  struct Group {
    std::vector<InstructionId> values;
    std::vector<InstructionId> sinks;
  };
  using Instance = std::pair<InstructionId, Part>;

  static Place place_at(int wave, const Nest& nest) {
    // The ends follow the body, and need nothing of it.
    return {wave, std::popcount(nest.levels) + (nest.part == Part::Ends ? 2 * kMaxDimensions : 0), nest};
  }

  bool is_load(InstructionId id) const { return domain.values[id].kind == InstructionKind::Load; }

  void keep_loads_packed() {
    std::set<InstructionId> used;
    for (const auto* list : {&pass_.computed, &pass_.sinks}) {
      for (const InstructionId id : *list)
        used.insert(domain.values[id].operands.begin(), domain.values[id].operands.end());
    }
    for (const InstructionId id : pass_.held) {
      const Instruction& value = domain.values[id];
      const bool would_widen = size_of(value.dtype) < 4 || tile.hold == Hold::Loads;
      if (!is_load(id) || !used.contains(id) || !would_widen || !contains(value.dims, 0)) continue;
      const Register& held = registers.at(id, Part::Body);
      coordinates.append_loops(block_, held.array_nest(),
                               {{Invoke{"keep_packed", {}, {registers.place(held)}}}});
    }
  }

  // A fold needs its whole warp, so it comes before the last wave, which threads out of range skip.
  int lead(InstructionId id) const { return domain.values[id].kind == InstructionKind::Fold ? 2 : 0; }

  // Loads go as early as they can, and everything else as late.
  std::map<InstructionId, int> assign_waves(int& last) const {
    std::map<InstructionId, int> waves;
    for (const InstructionId id : pass_.computed) {
      int wave = 0;
      for (const InstructionId operand : domain.values[id].operands) {
        if (waves.contains(operand)) wave = std::max(wave, waves[operand] + waves[operand] % 2);
      }
      waves[id] = is_load(id) ? wave + 1 : wave;
      last = std::max(last, waves[id] + waves[id] % 2 + lead(id));
    }
    for (auto& [id, wave] : waves) wave = is_load(id) ? wave : last - lead(id);
    for (auto entry = waves.rbegin(); entry != waves.rend(); ++entry) {
      for (const InstructionId operand : domain.values[entry->first].operands) {
        if (!waves.contains(operand) || is_load(operand)) continue;
        waves[operand] = std::min(waves[operand], entry->second - entry->second % 2);
      }
    }
    return waves;
  }

  void place_values() {
    int last = 0;
    for (const auto& [id, wave] : assign_waves(last)) {
      for (const Part part : registers.parts(domain.values[id].dims)) {
        Register& held = registers.define(id, part);
        held.is_array |= std::ranges::count(pass_.kept, id) > 0;
        const Place place = places_[{id, part}] = place_at(wave, held.nest);
        groups_[place].values.push_back(id);
        note_uses(id, part, place);
      }
    }
    for (const InstructionId id : sinks_) {
      const DimSet loop_dims = domain.values[id].loop_dims;
      for (const Part part : registers.parts(loop_dims)) {
        const Place place = place_at(last, coordinates.nest_over(loop_dims, part));
        groups_[place].sinks.push_back(id);
        note_uses(id, part, place);
      }
    }
    for (const InstructionId id : repivoted_)
      registers.at(domain.values[id].pivot, Part::Body).is_array = true;
  }

  // What is used outside its own nest needs an array.
  void note_uses(InstructionId id, Part part, const Place& place) {
    for (const InstructionId operand : domain.values[id].operands) {
      const auto found =
          places_.find({operand, contains(domain.values[operand].dims, 0) ? part : Part::Body});
      if (found != places_.end() && found->second != place) registers.at(operand, part).is_array = true;
    }
  }

  // A pivot varies along fewer dimensions than the terms about it, so it is ready before them.
  void repivot_ready() {
    std::erase_if(repivoted_, [&](InstructionId id) {
      const Instance pivot{domain.values[id].pivot, Part::Body};
      const bool is_ready = !places_.contains(pivot) || lowered_.contains(pivot.first);
      if (is_ready) combining.repivot(block_, id);
      return is_ready;
    });
  }

  void lower_group(const Place& place, const Group& group) {
    const Nest& nest = place.nest;
    lowered_.insert(group.values.begin(), group.values.end());
    if (place.wave % 2 == 1) return lower_load_group(group.values, nest.part);
    const std::vector<InstructionId> staged = staged_accesses.staged_among(group.sinks);
    staged_accesses.reserve(block_, staged);
    const std::string condition = group.sinks.empty() ? "" : coordinates.in_range(nest);
    const bool has_scope = !condition.empty() || coordinates.elements(nest) > 1;
    Block each_lane;
    for (const InstructionId id : group.values) lower_value(each_lane, id, nest, has_scope);
    Block each_slot;
    Block stores;
    for (const InstructionId id : group.sinks) {
      if (is_segments(domain.values[id])) {
        open_segments(*this, block_, id);
        stage_segments(*this, each_lane, id);
      } else if (domain.values[id].writes()) {
        lower_write(id, nest, each_slot, each_lane, stores);
      } else {
        combining.accumulate(each_lane, id, nest.part);
      }
    }
    coordinates.append_loops(each_slot, nest.only(kAllLanes), std::move(each_lane));
    append_guarded(each_slot, "", std::move(stores));
    Block guarded;
    append_guarded(guarded, condition, std::move(each_slot));
    coordinates.append_loops(block_, nest.only(kAllSlots), std::move(guarded));
    staged_accesses.flush(block_, staged);
  }

  void lower_load_group(std::vector<InstructionId> loads, Part part) {
    const std::vector<InstructionId> staged = staged_accesses.staged_among(loads);
    std::erase_if(loads, [&](InstructionId id) { return staged_accesses.uses_staging(id); });
    staged_accesses.reserve(block_, staged);
    staged_accesses.start_fetching(block_, staged);
    lower_loads(*this, block_, loads, part);
    if (!staged.empty()) staged_accesses.await_fetched(block_);
    lower_loads(*this, block_, staged, part);
  }

  void lower_value(Block& each_lane, InstructionId id, const Nest& nest, bool has_scope) {
    const Instruction& value = domain.values[id];
    Register& held = registers.at(id, nest.part);
    const std::string type =
        value.kind == InstructionKind::Checked ? parameters.index_type() : register_type(value.dtype);
    held.is_array &= has_scope;
    if (held.is_array) {
      block_.push_back({Declare{Storage::Register, type, held.name, "{}", coordinates.elements(nest)}});
      each_lane.push_back({Assign{registers.place(held), registers.compute(id, nest.part)}});
    } else {
      each_lane.push_back({Declare{Storage::Constant, type, held.name, registers.compute(id, nest.part)}});
    }
  }

  // A vector is gathered lane by lane, and stored after the lanes' loops.
  void lower_write(InstructionId id, const Nest& nest, Block& before_lanes, Block& each_lane,
                   Block& after_lanes) {
    const Instruction& write = domain.values[id];
    const AccessForm form = registers.form_of(id, nest.part);
    const std::string address = address_of(*this, id, form, nest.part);
    const std::string value = registers.read(write.operands[0], nest.part);
    const DimSet idle = domain.all_dims() & ~write.loop_dims;
    const std::string is_first = coordinates.is_first(idle, idle & ~write.across);
    if (write.kind == InstructionKind::Scatter) {
      const Invoke invoke = write.op == Op::Copy
                                ? Invoke{"scatter_store", {}, {address, value}}
                                : Invoke{"atomic_combine", {functor(write.op)}, {address, value}};
      append_guarded(each_lane, is_first, {{invoke}});
      return;
    }
    const Nest vectors = nest.only(kAllLanes & ~lane_level(form.dim));
    const int count = coordinates.elements(vectors);
    const std::string name = registers.new_name("y");
    const std::string lanes = count == 1 ? name : text(name, '[', coordinates.element(vectors), ']');
    before_lanes.push_back(
        {Declare{Storage::Register, register_type(write.dtype),
                 count == 1 ? name : text(name, '[', count, ']'), "", vector_width(tile, form.dim)}});
    each_lane.push_back(
        {Assign{text(lanes, '[', form.dim < 0 ? "0" : Coordinates::lane(form.dim), ']'), value}});
    Block stores;
    coordinates.append_loops(
        stores, vectors,
        {{Invoke{"store",
                 {text(form.alignment, staged_accesses.uses_staging(id) ? ", Shared" : "")},
                 {address, text("pack<", memory_type(write.dtype), ">(", lanes, ')')}}}});
    append_guarded(after_lanes, is_first, std::move(stores));
  }

  Block& block_;
  const Pass& pass_;
  bool in_loop_;
  std::vector<InstructionId> sinks_;
  std::vector<InstructionId> repivoted_;
  std::map<Instance, Place> places_;
  std::map<Place, Group> groups_;
  std::set<InstructionId> lowered_;
};

}  // namespace

void lower_pass(const Lowering& lowering, Block& block, const Pass& pass, bool in_loop) {
  PassLowering(lowering, block, pass, in_loop).run();
}

void lower_loads(const Lowering& lowering, Block& block, const std::vector<InstructionId>& loads, Part part) {
  for (const InstructionId id : loads) {
    const std::string& name = lowering.registers.at(id, part).name;
    declare_loaded(lowering, block, id, part, name);
    lower_load(lowering, block, id, part, name);
  }
}

void declare_loaded(const Lowering& lowering, Block& block, InstructionId load, Part part,
                    const std::string& name) {
  const Register& held = lowering.registers.at(load, part);
  const std::string type = text("Vec<", memory_type(lowering.domain.values[load].dtype), ", ",
                                vector_width(lowering.tile, held.vector_dim), '>');
  block.push_back(
      {Declare{Storage::Register, type, name, "{}", lowering.coordinates.elements(held.array_nest())}});
}

void lower_load(const Lowering& lowering, Block& block, InstructionId load, Part part,
                const std::string& name) {
  Registers& registers = lowering.registers;
  Coordinates& coordinates = lowering.coordinates;
  const Instruction& value = lowering.domain.values[load];
  const AccessForm form = registers.form_of(load, part);
  const Nest nest = registers.at(load, part).array_nest();
  const std::string condition =
      all_of({coordinates.in_range(nest), coordinates.is_first(value.first_along, value.first_along),
              value.guard == kNoInstruction ? "" : registers.read(value.guard, part)});
  const std::string loaded =
      text(load_helper(lowering, load, form), '(', address_of(lowering, load, form, part), ')');
  Block body;
  append_guarded(body, condition, {{Assign{text(name, '[', coordinates.element(nest), ']'), loaded}}});
  coordinates.append_loops(block, nest, std::move(body));
}

}  // namespace fusewright
