#include "scheduler/tiling/vectorization.h"

#include <algorithm>
#include <numeric>

namespace fusewright {
namespace {

// The index less the variable, if its only occurrence is a term with coefficient 1.
std::optional<Index> without_unit_stride(const Index& index, int variable, int64_t extent) {
  const Index rest = index - Index::variable(variable, extent);
  return extent > 1 && !rest.uses(variable) ? std::optional(rest) : std::nullopt;
}

}  // namespace

std::optional<Index> find_row_start(const Domain& domain) {
  std::optional<Index> best;
  int64_t best_bytes = 0;
  for (const Instruction& access : domain.instructions) {
    if (access.kind != InstructionKind::Load && access.kind != InstructionKind::Store) continue;
    if (domain.tensors[access.tensor].alignment < kMaxAlignment) continue;
    const int64_t bytes = domain.points(access.dims) * size_of(access.dtype) + (access.writes() ? 1 : 0);
    if (bytes <= best_bytes || access.is_indirect()) continue;
    const std::optional<Index> start = without_unit_stride(access.index, 0, domain.extents[0]);
    if (start) std::tie(best, best_bytes) = std::pair(start, bytes);
  }
  return best;
}

bool may_overread(const Domain& domain, int tensor) {
  const auto& input = domain.graph[domain.graph.inputs[tensor]].as<Input>();
  return !domain.tensors[tensor].written && input.overlap_class < 0 &&
         std::ranges::none_of(input.strides, [](int64_t stride) { return stride < 0; });
}

Vectorizer::Vectorizer(const Domain& domain, const Tile& tile) : domain_(domain) {
  for (int d = 0; d < domain.rank(); ++d) {
    const int64_t width = widths_.emplace_back(tile.splits[d].vector);
    coordinates_.push_back(Index::variable(slot_variable(d), domain.extents[d] / width) * width +
                           Index::variable(element_variable(d), width));
  }
  if (tile.peels) {
    row_start_ = tiled(find_row_start(domain).value_or(0));
    prologue_ = row_start_ * -1 % widths_[0];
    if (!prologue_.is_constant()) prologue_ = Index::variable(kPrologueVariable, widths_[0]);
    coordinates_[0] = coordinates_[0] + prologue_;
  }
  find_varying();
}

void Vectorizer::find_varying() {
  const std::vector<Instruction>& instructions = domain_.instructions;
  varying_.resize(instructions.size());
  for (InstructionId id = 0; id < length(instructions); ++id) {
    const Instruction& value = instructions[id];
    if (!value.index.is_constant() && !value.writes()) varying_[id] = element_dims(tiled(value));
    for (const InstructionId operand : value.operands) varying_[id] |= varying_[operand];
    if (value.root < 0) continue;
    varying_[id] = 0;
    for (int d = 0; d < domain_.rank(); ++d) varying_[id] |= widths_[d] > 1 ? value.dims & dim_bit(d) : 0;
  }
}

Index Vectorizer::tiled(const Instruction& instruction, Part part) const {
  Index index = tiled(instruction.index, part);
  for (int d = 0; instruction.kind == InstructionKind::IsNegative && d < domain_.rank(); ++d) {
    const Index coarse = index / widths_[d];
    if (index.uses(element_variable(d)) && !coarse.uses(element_variable(d))) index = coarse;
  }
  return index;
}

DimSet Vectorizer::element_dims(const Index& tiled) const {
  DimSet dims = 0;
  for (int d = 0; d < domain_.rank(); ++d) dims |= tiled.uses(element_variable(d)) ? dim_bit(d) : 0;
  return dims;
}

int Vectorizer::elements(DimSet dims) const {
  int64_t count = 1;
  for (int d = 0; d < domain_.rank(); ++d) count *= contains(dims, d) ? widths_[d] : 1;
  return static_cast<int>(count);
}

DimSet Vectorizer::data_dims(const Instruction& access) const {
  DimSet dims = 0;
  access.index.for_each_variable([&](const Atom& atom) {
    if (atom.variable >= kDataVariable) dims |= varying_[atom.variable - kDataVariable];
  });
  return dims;
}

std::pair<int64_t, int64_t> Vectorizer::congruence(const Index& offset) const {
  // prologue + row_start is a multiple of the vector width, so subtracting it keeps the alignment.
  const int64_t prologues = offset.coefficient(kPrologueVariable);
  const Index rest = offset - (prologue_ + row_start_) * prologues;
  return {std::gcd((rest - rest.constant()).known_factor(), prologues * widths_[0]), rest.constant()};
}

Index Vectorizer::tiled(const Index& index, Part part) const {
  return index.substitute([&](const Atom& atom) {
    if (atom.variable >= kDataVariable) return Index::of(atom);
    const bool is_peeled = part == Part::Peeled && atom.variable == 0;
    return is_peeled ? Index::variable(kPeeledVariable, atom.extent) : coordinates_[atom.variable];
  });
}

AccessForm Vectorizer::form(const Instruction& access, Part part) const {
  const int size = size_of(access.dtype);
  AccessForm form{.offset = tiled(access.index, part), .alignment = size};
  // An access whose guard or indirect index differs within a vector goes element by element.
  const DimSet scalar_dims =
      data_dims(access) | (access.guard == kNoInstruction ? 0 : varying_[access.guard]);
  for (int d = 0; d < domain_.rank(); ++d) {
    const std::optional<Index> start = without_unit_stride(form.offset, element_variable(d), widths_[d]);
    if (!start || contains(scalar_dims, d) || next_power_of_two(widths_[d]) != widths_[d]) continue;
    const auto [factor, residue] = congruence(*start);
    const int64_t bytes = std::gcd(std::gcd(factor, residue), widths_[d]) * size;
    form.offset = *start;
    form.dim = d;
    form.alignment = static_cast<int>(
        std::min({bytes, widths_[d] * size, int64_t{domain_.tensors[access.tensor].alignment}}));
    form.alignment = std::max(form.alignment, size);
    break;
  }
  return form;
}

}  // namespace fusewright
