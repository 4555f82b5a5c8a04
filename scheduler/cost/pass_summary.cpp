#include "scheduler/cost/pass_summary.h"

#include <algorithm>
#include <cmath>

#include "scheduler/domain/dimensions.h"
#include "scheduler/tiling/pass_groups.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {
namespace {

// Counted in the SASS of single operations for sm_90.
constexpr double kWideFactor = 3;  // 64-bit arithmetic against 32-bit
constexpr double kIntegerDivision = 24;
constexpr double kPhiloxWord = 16;  // a quarter of ten rounds
constexpr double kDigit = 3;        // a division and a remainder by constants

// These two wait for each load of theirs, which counts here as instructions.
constexpr double kSearchStep = 20;
constexpr double kFold = 100;

double index_instructions(const Index& index) {
  double count = 0;
  for (const Term& term : index.terms()) {
    count += term.atom.is_variable() ? 0.25 : kDigit + index_instructions(*term.atom.base);
  }
  return count;
}

double instructions(const Domain& domain, const Instruction& value) {
  const DType type = value.operands.empty() ? value.dtype : domain.values[value.operands.back()].dtype;
  const double width = size_of(type) == 8 ? kWideFactor : 1;
  switch (value.kind) {
    case InstructionKind::Load: return 0;
    case InstructionKind::Store: return size_of(value.dtype) < 4 ? 0.5 : 0;
    case InstructionKind::Scatter: return 4;
    case InstructionKind::Random: return kPhiloxWord;
    case InstructionKind::Checked: return 4;
    case InstructionKind::Exponential: return 2 * width * width;
    case InstructionKind::Position:
    case InstructionKind::Test: return 1 + index_instructions(value.index);
    case InstructionKind::Count: return 0;
    case InstructionKind::Cast: return is_narrow_float(value.dtype) ? 1 : 2;
    case InstructionKind::Search:
      return kSearchStep * (domain.values[value.operands[1]].kind == InstructionKind::Constant
                                ? std::log2(static_cast<double>(domain.values[value.operands[0]].limit) + 1)
                                : 1);
    case InstructionKind::Fold: return kFold;
    case InstructionKind::Scan: return 2 * info(value.op).instructions * width;
    default: break;
  }
  const bool divides = value.op >= Op::Div && value.op <= Op::Remainder && is_integer(type);
  return (divides ? kIntegerDivision : info(value.op).instructions) * width;
}

double words(const Instruction& value) { return size_of(value.dtype) == 8 ? 2 : 1; }

// Whether the lanes or the slots of a dimension all reach the same element, and so share one access.
bool repeats_elements(const Domain& domain, const Vectors& vectors, const Instruction& access) {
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

class PassSummarizer {
 public:
  PassSummarizer(const Domain& domain, const Tile& tile, const PassGroup& stage, const Pass& pass)
      : domain_(domain), trips_(domain.values.size()), unpacked_(domain.values.size()) {
    for (const InstructionId id : pass.computed) add_work(id);
    for (const InstructionId id : pass.sinks) {
      add_work(id);
      const Instruction& sink = domain.values[id];
      if (sink.writes()) continue;
      if (!stage.loops || !spans_loop(sink, tile.serial)) work_.collectives.push_back(id);
      if (!spans_loop(sink, tile.serial)) keep(id);
    }
    for (const InstructionId id : pass.held) keep(id);
    for (const InstructionId id : pass.computed) {
      if (domain.values[id].kind == InstructionKind::Load || std::ranges::count(pass.kept, id) > 0) keep(id);
    }
    work_.prefetched = stage.prefetched;
  }

  PassSummary take() && { return std::move(work_); }

 private:
  void keep(InstructionId id) {
    const Instruction& value = domain_.values[id];
    if (value.kind == InstructionKind::Load) {
      work_.live_loads.push_back(id);
    } else {
      work_.registers.at(value.dims) += words(value);
    }
  }

  void add_work(InstructionId id) {
    const Instruction& value = domain_.values[id];
    work_.instructions.at(value.dims | value.loop_dims) += instructions(domain_, value);
    if (value.accesses_memory()) work_.accesses.push_back(id);
    for (const InstructionId operand_id : value.operands) {
      const Instruction& operand = domain_.values[operand_id];
      trips_[id] = std::max(trips_[id], trips_[operand_id]);
      if (operand.kind != InstructionKind::Load || size_of(operand.dtype) >= 4 || unpacked_[operand_id])
        continue;
      unpacked_[operand_id] = true;
      work_.instructions.at(operand.dims) += 1;
    }
    if (value.kind == InstructionKind::Load) work_.round_trips = std::max(work_.round_trips, ++trips_[id]);
  }

  const Domain& domain_;
  std::vector<int> trips_;
  std::vector<bool> unpacked_;
  PassSummary work_;
};

}  // namespace

std::vector<PassSummary> summarize_passes(const Domain& domain, const Tile& tile) {
  std::vector<PassSummary> passes;
  int loops = 0;
  for (const PassGroup& stage : group_passes(domain, tile)) {
    PassSummary after_loop;
    for (const Pass& pass : stage.passes) {
      for (const InstructionId id : pass.sinks) {
        const Instruction& sink = domain.values[id];
        if (!stage.loops || !spans_loop(sink, tile.serial)) continue;
        after_loop.registers.at(sink.dims) += words(sink) * (sink.pivot == kNoInstruction ? 1 : 2);
        if (sink.pivot == kNoInstruction) after_loop.collectives.push_back(id);
      }
    }
    for (const Pass& pass : stage.passes) {
      PassSummary& work = passes.emplace_back(PassSummarizer(domain, tile, stage, pass).take());
      if (!stage.loops) continue;
      work.loop = loops;
      std::ranges::transform(work.registers, after_loop.registers, work.registers.begin(), std::plus{});
      if (&pass == stage.passes.data()) {
        work.accesses.insert(work.accesses.end(), stage.prefetched.begin(), stage.prefetched.end());
      }
    }
    if (stage.loops) ++loops;
    if (!after_loop.collectives.empty()) passes.push_back(std::move(after_loop));
  }
  for (PassSummary& pass : passes) {
    pass.reaches_dram = std::ranges::any_of(
        pass.accesses, [&](InstructionId id) { return is_large_load(domain, domain.values[id]); });
  }
  return passes;
}

std::vector<AccessShape> shape_accesses(const Domain& domain, const Tile& tile) {
  const Vectors vectors(domain, tile);
  std::vector<AccessShape> shapes(domain.values.size());
  for (size_t id = 0; id < shapes.size(); ++id) {
    const Instruction& value = domain.values[id];
    if (!value.accesses_memory()) continue;
    const AccessForm form = vectors.form(value);
    AccessShape& shape = shapes[id];
    shape.per_request = form.alignment / size_of(value.dtype);
    shape.per_address = form.dim >= 0 ? tile.splits[form.dim].vector : 1;
    shape.bytes = static_cast<double>(std::min(domain.points(value.dims), domain.tensors[value.tensor].span) *
                                      size_of(value.dtype));
    shape.address_instructions = 1 + index_instructions(form.offset);
    if (form.alignment < kMaxAlignment && !repeats_elements(domain, vectors, value))
      shape.contiguous_dims = find_contiguous_dims(domain, value);
    // Windows that overlap are contiguous along two dimensions, and a vector must lie within a run.
    if (!shape.contiguous_dims.empty() && form.dim >= 0 && form.dim != shape.contiguous_dims[0].dim)
      shape.contiguous_dims.clear();
    for (int d = 0; d < domain.rank(); ++d) {
      // Along a dimension that its index does not name, it varies by way of data.
      const bool lanes_agree = d != form.dim && value.index.uses(d) && !form.offset.uses(element_variable(d));
      if (contains(value.dims, d) && lanes_agree) shape.per_element *= tile.splits[d].vector;
      const int64_t step = std::abs(first_step(value.index, d)) * size_of(value.dtype);
      if (step > 0 && (shape.step == 0 || step < shape.step))
        std::tie(shape.fast_dim, shape.step) = std::pair(d, step);
    }
    for (int d = 0; d < domain.rank() && shape.fast_dim >= 0; ++d) {
      const int64_t step = first_step(value.index, d) * size_of(value.dtype);
      if (d != shape.fast_dim && step == shape.step * domain.extents[shape.fast_dim]) shape.next_dim = d;
    }
  }
  return shapes;
}

}  // namespace fusewright
