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

Vectorizer::Vectorizer(const Domain& domain, const Tile& tile) : domain_(domain) {
  for (int d = 0; d < domain.rank(); ++d) {
    const int64_t width = widths_.emplace_back(tile.splits[d].vector);
    coordinates_.push_back(Index::variable(slot_variable(d), domain.extents[d] / width) * width +
                           Index::variable(element_variable(d), width));
  }
  if (!tile.peels) return;
  row_start_ = tiled(find_row_start(domain).value_or(0));
  prologue_ = row_start_ * -1 % widths_[0];
  if (!prologue_.is_constant()) prologue_ = Index::variable(kPrologueVariable, widths_[0]);
  coordinates_[0] = coordinates_[0] + prologue_;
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
  if (access.kind == InstructionKind::Scatter) return form;
  for (int d = 0; d < domain_.rank(); ++d) {
    const std::optional<Index> start = without_unit_stride(form.offset, element_variable(d), widths_[d]);
    if (!start) continue;
    // prologue + row_start is a multiple of the vector width, so subtracting it keeps the alignment.
    const int64_t prologues = start->coefficient(kPrologueVariable);
    const int64_t factor = (*start - (prologue_ + row_start_) * prologues).known_factor();
    const int64_t bytes = std::gcd(factor, widths_[prologues == 0 ? d : 0]) * size;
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
