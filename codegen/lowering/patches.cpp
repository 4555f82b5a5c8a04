// Each run of a patch is loaded into a register array of its own. Once all are in flight, they are shifted
// into place in one array, from which the loads pick their elements.
#include "codegen/lowering/patches.h"

#include <algorithm>
#include <utility>

namespace fusewright {
namespace {

class PatchedLoads final : public AccessLowering {
 public:
  PatchedLoads(const LoweringContext& lowering, PatchesByLoad patches)
      : AccessLowering(lowering), patches_(std::move(patches)) {}

  void cross_loop_boundary() override { window_runs_.clear(); }

  void issue_loads(Block& block, const std::vector<InstructionId>& loads, Part part) override {
    if (part == Part::Peeled) return fill_registers(block, loads, part);
    pending_ = declare_runs(block, loads);
    load_runs(block, pending_);
  }

  void await_loads(Block& block, const std::vector<InstructionId>& /*loads*/, Part part) override {
    if (part == Part::Main) assemble(block, pending_);
  }

  void prefetch(const PrefetchSite& site, const std::vector<InstructionId>& loads) override {
    for (const InstructionId id : loads) {
      registers.define(id, Part::Main);
      if (registers.parts(domain.instructions[id].dims).size() > 1) prefetch_direct(site, id, Part::Peeled);
    }
    const std::vector<Fetch> fetches = declare_runs(site.before, loads);
    load_runs(site.first, fetches);
    assemble(site.step, fetches);
    load_runs(site.next, fetches);
  }

 private:
  struct FetchedRun {
    const Patch::Run* run = nullptr;
    std::vector<InstructionId> loads;
    Expr array;
    bool is_loaded = false;  // by an earlier row of its window
  };
  // The part of a patch that some loads in one nest need.
  struct Fetch {
    const Patch* patch = nullptr;
    Nest slots;
    std::vector<InstructionId> loads;
    std::vector<FetchedRun> runs;
  };

  const Instruction& first_load(const Fetch& fetch) const { return domain.instructions[fetch.loads[0]]; }

  // A skewed run is loaded with the memory around it.
  static int loaded_elements(const Patch::Run& run, int size) {
    return run.is_skewed() ? run.requests * run.request_bytes / size : run.elements;
  }

  std::vector<Fetch> declare_runs(Block& block, const std::vector<InstructionId>& loads) {
    std::vector<Fetch> fetches;
    for (const InstructionId id : loads) {
      const Fetch own{patches_.at(id).get(), registers.at(id, Part::Main).nest.only(kAllSlots)};
      const auto same = std::ranges::find_if(
          fetches, [&](const Fetch& other) { return other.patch == own.patch && other.slots == own.slots; });
      (same == fetches.end() ? fetches.emplace_back(own) : *same).loads.push_back(id);
    }
    for (Fetch& fetch : fetches) {
      const DType type = first_load(fetch).dtype;
      for (const Patch::Run& run : fetch.patch->runs) {
        std::vector<InstructionId> users = run.loads;
        std::erase_if(users, [&](InstructionId id) { return std::ranges::count(fetch.loads, id) == 0; });
        if (users.empty() || run.requests == 0) continue;
        const std::pair key(&run, fetch.slots);
        if (const auto earlier = window_runs_.find(key); earlier != window_runs_.end()) {
          fetch.runs.push_back({&run, users, earlier->second, true});
          continue;
        }
        fetch.runs.push_back({&run, users, var(registers.new_name("run"))});
        if (first_load(fetch).tap_row > 0) window_runs_[key] = fetch.runs.back().array;
        block +=
            register_array(CType("Vec", {type, loaded_elements(run, size_of(type))}), fetch.runs.back().array,
                           coordinates.entries(fetch.slots), /*is_zeroed=*/true);
      }
    }
    return fetches;
  }

  // Whether any element of any of these loads passes its guard. Empty if one has none.
  Expr any_guard(Block& block, const std::vector<InstructionId>& loads) {
    const auto guard = [&](InstructionId id) { return domain.instructions[id].guard; };
    if (std::ranges::count(loads, kNoInstruction, guard) > 0) return {};
    Expr wanted = var(registers.new_name("wanted"));
    block += Let{DType::Bool, wanted, boolean(false), /*is_mutable=*/true};
    for (const InstructionId id : loads) {
      block += coordinates.loops(
          registers.at(guard(id), Part::Main).nest.only(kAllElements),
          {Assign{wanted, call_op(Op::BitOr, {wanted, registers.guard_of(id, Part::Main)})}});
    }
    return wanted;
  }

  Expr within_bounds(const Patch::Run& run) const {
    Expr all;
    for (const Index& bound : run.bounds) all = all && registers.index(bound, Part::Main) >= 0;
    return all;
  }

  void load_runs(Block& block, const std::vector<Fetch>& fetches) {
    for (const Fetch& fetch : fetches) {
      const Instruction& load = first_load(fetch);
      const int size = size_of(load.dtype);
      Block body;
      for (const auto& [run, users, array, is_loaded] : fetch.runs) {
        if (is_loaded) continue;
        const Expr wanted = load.tap_row > 0 ? within_bounds(*run) : any_guard(body, users);
        Expr start = registers.index(run->start, Part::Main);
        if (run->is_skewed()) start = start & -(run->request_bytes / size);
        const Expr end = run->may_leave ? parameters.span(domain.tensors[load.tensor]) : 0;
        const TemplateArguments form = {loaded_elements(*run, size), run->request_bytes,
                                        run->is_skewed() ? 0 : run->phase, boolean(run->may_leave),
                                        boolean(run->may_straddle)};
        body +=
            guarded(wanted, {Assign{array[coordinates.entry(fetch.slots)],
                                    call("load_run", form, {parameters.tensor(load.tensor), start, end})}});
      }
      block += coordinates.loops(fetch.slots, guarded(coordinates.in_range(fetch.slots), std::move(body)));
    }
  }

  void assemble(Block& block, const std::vector<Fetch>& fetches) {
    for (const Fetch& fetch : fetches) {
      const DType type = first_load(fetch).dtype;
      const Expr patch = var(registers.new_name("patch"));
      const Expr slot = coordinates.entry(fetch.slots);
      block += register_array(CType("Vec", {type, fetch.patch->elements}), patch,
                              coordinates.entries(fetch.slots), /*is_zeroed=*/true);
      Block body;
      for (const auto& [run, users, array, is_loaded] : fetch.runs) {
        Expr words = array[slot];
        if (run->is_skewed()) {
          words = call("without_skew", {run->request_bytes, run->known_bytes, run->phase},
                       {words, registers.index(run->start, Part::Main)});
        }
        body += call("place_run", {run->position, run->elements}, {patch[slot], words});
      }
      block += coordinates.loops(fetch.slots, std::move(body));
      for (const InstructionId id : fetch.loads) {
        Register& held = registers.at(id, Part::Main);
        held.variable = patch;
        held.picks = &fetch.patch->picks.at(id);
      }
    }
  }

  PatchesByLoad patches_;
  std::vector<Fetch> pending_;                                      // issued, and not yet assembled
  std::map<std::pair<const Patch::Run*, Nest>, Expr> window_runs_;  // those loaded in the current scope
};

}  // namespace

std::unique_ptr<AccessLowering> make_patched_loads(const LoweringContext& lowering, PatchesByLoad patches) {
  return std::make_unique<PatchedLoads>(lowering, std::move(patches));
}

}  // namespace fusewright
