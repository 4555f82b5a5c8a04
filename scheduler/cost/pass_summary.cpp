#include "scheduler/cost/pass_summary.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "scheduler/domain/dimensions.h"
#include "scheduler/domain/taps.h"
#include "scheduler/tiling/pass_groups.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {
namespace {

// Counted in the SASS of single operations for sm_90.
constexpr double kWideFactor = 3;  // 64-bit arithmetic against 32-bit
constexpr double kIntegerDivision = 24;
constexpr double kPhiloxWord = 16;  // a quarter of ten rounds
constexpr double kDivMod = 3;       // a division and a remainder by constants

// A search and a fold stall on each of their loads, which is charged as instructions.
constexpr double kSearchProbe = 20;
constexpr double kFold = 100;

double index_instructions(const Index& index) {
  double count = 0;
  for (const Term& term : index.terms()) {
    count += term.atom.is_variable() ? 0.25 : kDivMod + index_instructions(*term.atom.base);
  }
  return count;
}

double instruction_count(const Domain& domain, const Instruction& instruction) {
  const DType type = instruction.operands.empty() ? instruction.dtype
                                                  : domain.instructions[instruction.operands.back()].dtype;
  const double width = size_of(type) == 8 ? kWideFactor : 1;
  switch (instruction.kind) {
    case InstructionKind::Load: return 0;
    case InstructionKind::Store: return size_of(instruction.dtype) < 4 ? 0.5 : 0;
    case InstructionKind::Scatter: return 1;
    case InstructionKind::Exchange: return 0;
    case InstructionKind::Random: return kPhiloxWord;
    case InstructionKind::CheckedIndex: return 4;
    case InstructionKind::ExpOfNonpositive: return 2 * width * width;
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
  return std::max(size_of(instruction.dtype) / 4, 1);
}

// Whether a thread's vector elements or slots along some dimension all map to one memory element.
bool repeats_elements(const Domain& domain, const Vectorizer& vectors, const Instruction& access) {
  const Index offset = vectors.tiled(access.index);
  bool repeats = false;
  for (const Index& coordinate : axis_variables(domain.extents)) {
    vectors.tiled(coordinate).for_each_variable([&](const Atom& atom) {
      repeats |= !offset.uses(atom.variable);
    });
  }
  return repeats;
}

bool is_large_load(const Domain& domain, const Instruction& access) {
  return access.kind == InstructionKind::Load &&
         domain.points(access.dims) * kMinorAccessRatio >= domain.points(domain.all_dims());
}

// Sets `shared_fraction` by value numbering over one vector of a thread's elements. A stencil's taps pick the
// same elements of a patch, so NVRTC computes what depends on one element only once.
void find_values_of_taps(const Domain& domain, const Vectorizer& vectors,
                         std::vector<AccessPattern>& patterns) {
  const int elements = vectors.elements(domain.all_dims());
  std::vector<size_t> numbers(domain.instructions.size());
  std::vector<int> distinct(numbers.size());
  std::unordered_set<size_t> seen;
  for (int element = 0; element < elements; ++element) {
    // The element's number among those of the vectors along these dimensions.
    const auto along = [&](DimSet dims) {
      int number = 0;
      for (int d = domain.rank() - 1; d >= 0; --d) {
        const int width = vectors.elements(dim_bit(d));
        if (contains(dims, d)) number = number * width + element / vectors.elements(dim_bit(d) - 1) % width;
      }
      return number;
    };
    for (InstructionId id = 0; id < length(numbers); ++id) {
      const Instruction& value = domain.instructions[id];
      size_t& number = numbers[id] = mix_hash(mix_hash(1, id), along(vectors.varying_dims(id)));
      if (const Patch* patch = patterns[id].patch.get()) {
        const Patch::Picks& picks = patch->picks.at(id);
        number = mix_hash(mix_hash(2, patch->picks.begin()->first), picks.positions[along(picks.dims)]);
      } else if (value.kind == InstructionKind::Map || value.kind == InstructionKind::Cast) {
        number = mix_hash(mix_hash(3, static_cast<size_t>(value.op)), static_cast<size_t>(value.dtype));
        for (const InstructionId operand : value.operands) number = mix_hash(number, numbers[operand]);
      }
      distinct[id] += seen.insert(number).second ? 1 : 0;
    }
  }
  for (size_t id = 0; id < numbers.size(); ++id)
    patterns[id].shared_fraction =
        1 - static_cast<double>(distinct[id]) / vectors.elements(domain.instructions[id].dims);
}

void add_patches(const Domain& domain, const Tile& tile, const Vectorizer& vectors,
                 std::vector<AccessPattern>& patterns) {
  const std::vector<std::shared_ptr<const Patch>> patches = plan_patches(domain, vectors, tile.patched);
  bool has_taps = false;
  for (size_t id = 0; id < patterns.size(); ++id) {
    patterns[id].patch = patches[id];
    has_taps |= patches[id] && patches[id]->picks.size() > 1;
  }
  if (has_taps) find_values_of_taps(domain, vectors, patterns);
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
      if (!group.loops || !spans_loop(sink, tile.serial)) summary_.collectives.push_back(id);
      if (!spans_loop(sink, tile.serial)) add_live(id);
    }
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

std::vector<AccessPattern> access_patterns(const Domain& domain, const Tile& tile) {
  const Vectorizer vectors(domain, tile);
  std::vector<AccessPattern> patterns(domain.instructions.size());
  const std::vector<Shape> halos = find_halos(domain, domain.extents);
  for (InstructionId id = 0; id < length(patterns); ++id) {
    const Instruction& instruction = domain.instructions[id];
    patterns[id].shared_fraction = 1 - static_cast<double>(vectors.elements(vectors.varying_dims(id))) /
                                           vectors.elements(instruction.dims);
    if (!instruction.accesses_memory()) continue;
    const AccessForm form = vectors.form(instruction);
    AccessPattern& pattern = patterns[id];
    if (!instruction.writes()) pattern.halo = halos[instruction.tensor];
    pattern.per_request = form.alignment / size_of(instruction.dtype);
    pattern.per_address = form.dim >= 0 ? tile.splits[form.dim].vector : 1;
    pattern.bytes = static_cast<double>(
        std::min(domain.points(instruction.dims), domain.tensors[instruction.tensor].span) *
        size_of(instruction.dtype));
    pattern.address_instructions = 1 + index_instructions(form.offset);
    if (form.alignment < kMaxAlignment && !repeats_elements(domain, vectors, instruction))
      pattern.contiguous_dims = find_contiguous_dims(domain, instruction);
    // Overlapping windows are contiguous along two dimensions, and staging needs vectors along its runs.
    if (!pattern.contiguous_dims.empty() && form.dim >= 0 && form.dim != pattern.contiguous_dims[0].dim)
      pattern.contiguous_dims.clear();
    for (int d = 0; d < domain.rank(); ++d) {
      // If the index does not use `d`, the access can still vary along it through a data variable.
      const bool is_broadcast =
          d != form.dim && instruction.index.uses(d) && !form.offset.uses(element_variable(d));
      if (contains(instruction.dims, d) && is_broadcast) pattern.broadcast_factor *= tile.splits[d].vector;
      const int64_t stride_bytes = std::abs(stride_along(instruction.index, d)) * size_of(instruction.dtype);
      if (stride_bytes > 0 && (pattern.stride_bytes == 0 || stride_bytes < pattern.stride_bytes))
        std::tie(pattern.fast_dim, pattern.stride_bytes) = std::pair(d, stride_bytes);
    }
    for (int d = 0; d < domain.rank() && pattern.fast_dim >= 0; ++d) {
      const int64_t stride_bytes = stride_along(instruction.index, d) * size_of(instruction.dtype);
      if (d != pattern.fast_dim && stride_bytes == pattern.stride_bytes * domain.extents[pattern.fast_dim])
        pattern.next_dim = d;
    }
  }
  if (tile.patched.any()) add_patches(domain, tile, vectors, patterns);
  return patterns;
}

std::vector<PassSummary> without_shared_values(std::vector<PassSummary> passes, const Domain& domain,
                                               const std::vector<AccessPattern>& patterns) {
  for (PassSummary& pass : passes) {
    for (const InstructionId id : pass.computed) {
      const Instruction& value = domain.instructions[id];
      const bool unpacks = value.kind == InstructionKind::Load && size_of(value.dtype) < 4;
      double& count = pass.instructions.at(value.dims);
      count = std::max(
          count - patterns[id].shared_fraction * (unpacks ? 1 : instruction_count(domain, value)), 0.0);
    }
  }
  return passes;
}

}  // namespace fusewright
