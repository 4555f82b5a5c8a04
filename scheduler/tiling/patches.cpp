#include "scheduler/tiling/patches.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace fusewright {
namespace {

constexpr int kWordBytes = 4;
constexpr int kMaxPatchBytes = 384;
// Over all loads. These bound the time to plan.
constexpr int kMaxPicks = 4096;
constexpr int kMaxWindowPicks = 8192;
// Elements at least this far apart start a new run.
constexpr int kGapBytes = 2 * kMaxAlignment;
// A warp's request keeps the L1 cache busy for as long as it takes to issue this many instructions.
constexpr double kInstructionsPerRequest = 12;
constexpr double kLeastGain = 1.1;  // direct loads must cost this many times more than the patch

constexpr int64_t floor_to(int64_t value, int64_t unit) { return value - (value % unit + unit) % unit; }

double cost_of(const Patch::Run& run, int size) {
  return run.requests * kInstructionsPerRequest + run.instructions(size);
}

// One element that one load reads.
struct Use {
  int64_t offset = 0;  // from a base that does not depend on the element
  InstructionId load = 0;
  int element = 0;
  auto operator<=>(const Use&) const = default;
};

// Uses with one base and one condition can share a run.
using UsesByBase = std::map<std::pair<int, int>, std::vector<Use>>;

class PatchPlanner {
 public:
  PatchPlanner(const Domain& domain, const Vectorizer& vectors, Elements& elements,
               const std::vector<InstructionId>& loads)
      : domain_(domain),
        vectors_(vectors),
        elements_(elements),
        loads_(loads),
        tensor_(domain.tensors[domain.instructions[loads[0]].tensor]),
        size_(size_of(tensor_.dtype)),
        has_window_(domain.instructions[loads[0]].tap_row > 0) {}

  std::shared_ptr<const Patch> run() && {
    double direct = 0;
    int picks = 0;
    bool may_gain = has_window_;
    for (const InstructionId id : loads_) {
      const Instruction& load = domain_.instructions[id];
      const AccessForm form = vectors_.form(load);
      const DimSet dims = patch_.picks[id].dims =
          has_window_ ? vectors_.varying_dims(id) : vectors_.element_dims(vectors_.tiled(load.index));
      const int count = vectors_.elements(dims);
      const int requests = count * size_ / form.alignment;
      patch_.picks[id].positions.resize(count);
      picks += count;
      direct += requests * (kInstructionsPerRequest + 1);
      may_gain |= (count > 1 && form.alignment < std::min(count * size_, kMaxAlignment)) ||
                  (loads_.size() > 1 && std::popcount(dims) > 1);
      if (has_window_ && load.guard != kNoInstruction && elements_.conditions(load.guard).empty())
        return nullptr;
    }
    if (!may_gain || picks > (has_window_ ? kMaxWindowPicks : kMaxPicks)) return nullptr;
    UsesByBase uses = list_uses();
    double cost = 0;
    for (const Stretch& stretch : stretches_of(uses)) {
      add_run(stretch);
      if (has_window_) continue;
      cost += cost_of(patch_.runs.back(), size_);
      if (cost * kLeastGain >= direct || patch_.elements * size_ > kMaxPatchBytes) return nullptr;
    }
    add_totals();
    return std::make_shared<const Patch>(std::move(patch_));
  }

 private:
  // The uses that one run serves.
  struct Stretch {
    Index base;
    int condition = Elements::kAlways;
    std::span<const Use> uses;
  };

  UsesByBase list_uses() {
    UsesByBase uses;
    for (const InstructionId id : loads_) {
      const Instruction& load = domain_.instructions[id];
      const DimSet dims = patch_.picks[id].dims;
      const std::vector<Elements::Offset> offsets = elements_.offsets(vectors_.tiled(load.index), dims);
      for (int element = 0; element < length(offsets); ++element) {
        int condition = Elements::kAlways;
        if (has_window_ && load.guard != kNoInstruction)
          condition = elements_.conditions(
              load.guard)[elements_.projection(dims, vectors_.varying_dims(load.guard))[element]];
        uses[{offsets[element].base, condition}].push_back({offsets[element].constant, id, element});
      }
    }
    return uses;
  }

  // In the order of their addresses, in which a load's positions are most often affine.
  std::vector<Stretch> stretches_of(UsesByBase& all) const {
    const auto is_gap = [&](const Use& a, const Use& b) {
      return (b.offset - a.offset) * size_ >= kGapBytes;
    };
    std::vector<Stretch> stretches;
    for (auto& [key, uses] : all) {
      std::ranges::sort(uses);
      for (auto first = uses.begin(); first != uses.end(); first += std::ssize(stretches.back().uses)) {
        const auto end = std::adjacent_find(first, uses.end(), is_gap);
        stretches.push_back(
            {elements_.base(key.first), key.second, {first, end == uses.end() ? end : end + 1}});
      }
    }
    std::ranges::sort(stretches, {},
                      [](const Stretch& each) { return std::tie(each.base, each.uses.front()); });
    return stretches;
  }

  // A window's rows are loaded as they are needed. A run is held from then until the row after its last load.
  void add_totals() {
    std::vector<double> words_by_row(1);
    for (const Patch::Run& run : patch_.runs) {
      if (run.requests == 0) continue;
      patch_.requests += run.requests;
      patch_.instructions += run.instructions(size_);
      const auto row_of = [&](InstructionId id) { return domain_.instructions[id].tap_row; };
      const auto [first, last] = std::ranges::minmax(run.loads, {}, row_of);
      words_by_row.resize(std::max(length(words_by_row), row_of(last) + 2));
      const double bytes = run.is_skewed() ? run.requests * run.request_bytes : run.elements * size_;
      for (int row = row_of(first); row <= row_of(last) + 1; ++row) words_by_row[row] += bytes / kWordBytes;
    }
    patch_.registers = std::ranges::max(words_by_row);
    // Padding costs a select only around a value that is computed from the load.
    const InstructionId guard = domain_.instructions[loads_[0]].guard;
    patch_.is_transformed =
        has_window_ && std::ranges::any_of(domain_.instructions, [&](const Instruction& value) {
          return value.op == Op::Where && value.operands[0] == guard &&
                 domain_.instructions[value.operands[2]].kind == InstructionKind::Constant;
        });
    patch_.is_staggered =
        std::ranges::any_of(loads_, [&](InstructionId id) { return domain_.instructions[id].tap_row > 1; });
  }

  // Covers bytes [low, high) after an aligned address. The requests at either end are as small as can be.
  static void cover(Patch::Run& run, int64_t& low, int64_t& high) {
    const int unit = run.request_bytes;
    run.requests = static_cast<int>((floor_to(high - 1, unit) - floor_to(low, unit)) / unit + 1);
    const auto enclosing = [](int64_t first, int64_t last) {
      int64_t bytes = kWordBytes;
      while (floor_to(first, bytes) != floor_to(last, bytes)) bytes *= 2;
      return std::pair(floor_to(first, bytes), floor_to(first, bytes) + bytes);
    };
    const int64_t start = enclosing(low, std::min(high, floor_to(low, unit) + unit) - 1).first;
    high = enclosing(std::max(low, floor_to(high - 1, unit)), high - 1).second;
    low = start;
  }

  // The run that serves these uses with requests of this size, and the offset of its start from the base.
  std::pair<Patch::Run, int64_t> run_with(int request_bytes, const Index& base,
                                          std::span<const Use> uses) const {
    const auto [factor, residue] = vectors_.congruence(base);
    Patch::Run run{.request_bytes = request_bytes,
                   .known_bytes = static_cast<int>(std::gcd(factor * size_, int64_t{request_bytes}))};
    int64_t low = (uses.front().offset + residue) * size_;
    int64_t high = (uses.back().offset + residue + 1) * size_;
    if (run.is_skewed()) {
      low = floor_to(low, std::min(run.known_bytes, std::max(size_, kWordBytes)));
      run.phase = static_cast<int>(low - floor_to(low, run.known_bytes));
      run.requests =
          static_cast<int>(ceil_div(high - low + request_bytes - run.known_bytes + run.phase, request_bytes));
    } else {
      cover(run, low, high);
      run.phase = static_cast<int>(low - floor_to(low, request_bytes));
    }
    run.elements = static_cast<int>(ceil_div(high - low, kWordBytes) * kWordBytes / size_);
    run.may_straddle = tensor_.span * size_ % request_bytes != 0;
    run.may_leave = run.may_straddle || run.is_skewed() || std::ranges::any_of(uses, [&](const Use& use) {
                      return !has_window_ && domain_.instructions[use.load].guard != kNoInstruction;
                    });
    return {run, low / size_ - residue};
  }

  void add_run(const Stretch& stretch) {
    const auto& [base, condition, uses] = stretch;
    auto [run, start] = run_with(std::max(size_, kWordBytes), base, uses);
    for (int bytes = 2 * run.request_bytes; bytes <= tensor_.alignment; bytes *= 2) {
      const auto wider = run_with(bytes, base, uses);
      if (cost_of(wider.first, size_) < cost_of(run, size_)) std::tie(run, start) = wider;
    }
    run.start = base + start;
    run.bounds = elements_.bounds(condition);
    if (condition == Elements::kNever) run.requests = 0;
    run.position = std::exchange(patch_.elements, patch_.elements + run.elements);
    for (const Use& use : uses) {
      patch_.picks[use.load].positions[use.element] = run.position + static_cast<int>(use.offset - start);
      if (std::ranges::count(run.loads, use.load) == 0) run.loads.push_back(use.load);
    }
    patch_.runs.push_back(std::move(run));
  }

  const Domain& domain_;
  const Vectorizer& vectors_;
  Elements& elements_;
  const std::vector<InstructionId>& loads_;
  const KernelTensor& tensor_;
  int size_;
  bool has_window_;
  Patch patch_;
};

}  // namespace

double Patch::Run::instructions(int element_size) const {
  const int words = elements * element_size / kWordBytes;
  double count = requests * (may_straddle ? 5 : may_leave ? 3 : 1);
  if (!bounds.empty()) count += (1 + words) / 2.0;  // to test them, and to clear the registers
  // Each bit of the skew selects every word; those below a word take one funnel shift.
  for (int bit = request_bytes / 2; bit >= std::max(known_bytes, 2); bit /= 2) count += words + 2;
  return count;
}

std::vector<std::shared_ptr<const Patch>> plan_patches(const Domain& domain, const Vectorizer& vectors,
                                                       Elements& elements, const TensorSet& tensors) {
  std::map<std::tuple<int, DimSet, bool>, std::vector<InstructionId>> groups;
  for (InstructionId id = 0; id < length(domain.instructions); ++id) {
    const Instruction& load = domain.instructions[id];
    if (load.kind != InstructionKind::Load || !contains(tensors, load.tensor)) continue;
    if (may_overread(domain, load.tensor) && domain.tensors[load.tensor].alignment >= kWordBytes &&
        size_of(load.dtype) < kMaxAlignment && vectors.data_dims(load) == 0)
      groups[{load.tensor, load.dims, load.tap_row > 0}].push_back(id);
  }
  std::vector<std::shared_ptr<const Patch>> patches(domain.instructions.size());
  for (const auto& [key, loads] : groups) {
    const std::shared_ptr<const Patch> patch = PatchPlanner(domain, vectors, elements, loads).run();
    for (const InstructionId id : loads) patches[id] = patch;
  }
  return patches;
}

}  // namespace fusewright
