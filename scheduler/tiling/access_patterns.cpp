#include "scheduler/tiling/access_patterns.h"

#include <algorithm>
#include <numeric>

#include "scheduler/domain/taps.h"
#include "scheduler/hardware.h"
#include "scheduler/tiling/elements.h"
#include "scheduler/tiling/sorts.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {
namespace {

constexpr double kDivMod = 3;  // a division and a remainder by constants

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

// Also sets `redundant_fraction`, since a stencil's taps pick the same elements of a patch.
void add_patches(const Domain& domain, const Tile& tile, const Vectorizer& vectors,
                 std::vector<AccessPattern>& patterns) {
  Elements elements(domain, vectors);
  const std::vector<std::shared_ptr<const Patch>> patches =
      plan_patches(domain, vectors, elements, tile.patched);
  bool has_taps = false;
  for (size_t id = 0; id < patterns.size(); ++id) {
    patterns[id].patch = patches[id];
    has_taps |= patches[id] && (patches[id]->picks.size() > 1 || domain.instructions[id].tap_row > 0);
  }
  if (!has_taps) return;
  const std::vector<int> distinct = elements.count_distinct(patches);
  for (size_t id = 0; id < patterns.size(); ++id)
    patterns[id].redundant_fraction =
        1 - static_cast<double>(distinct[id]) / vectors.elements(domain.instructions[id].dims);
}

int64_t row_alignment(const Instruction& access, int fast_dim) {
  const Index start = access.index.substitute(
      [&](const Atom& atom) { return atom.variable == fast_dim ? Index(0) : Index::of(atom); });
  return std::gcd<int64_t>(start.known_factor() * size_of(access.dtype), kSectorBytes);
}

int64_t gathered_bytes(const Instruction& access) {
  for (const Term& term : access.index.terms()) {
    if (term.atom.is_variable() && term.atom.variable >= kDataVariable && term.coefficient == 1)
      return term.atom.extent * size_of(access.dtype);
  }
  return 0;
}

void discount_after_sorts(const Domain& domain, const Tile& tile, std::vector<AccessPattern>& patterns) {
  const std::vector<int> savings = savings_after_sorts(domain, tile);
  for (size_t id = 0; id < patterns.size(); ++id) {
    patterns[id].redundant_fraction = 1 - (1 - patterns[id].redundant_fraction) / savings[id];
    patterns[id].broadcast_factor *= savings[id];
  }
}

}  // namespace

double index_instructions(const Index& index) {
  double count = 0;
  for (const Term& term : index.terms()) {
    count += term.atom.is_variable() ? 0.25 : kDivMod + index_instructions(*term.atom.base);
  }
  return count;
}

std::vector<AccessPattern> access_patterns(const Domain& domain, const Tile& tile) {
  const Vectorizer vectors(domain, tile);
  std::vector<AccessPattern> patterns(domain.instructions.size());
  const std::vector<Shape> halos = find_halos(domain, domain.extents);
  const Shape window_halo = halo_of_windows(domain);
  std::vector<int> taps(domain.tensors.size());
  for (const Instruction& load : domain.instructions) {
    if (load.kind == InstructionKind::Load && load.tap_row > 0) ++taps[load.tensor];
  }
  for (InstructionId id = 0; id < length(patterns); ++id) {
    const Instruction& instruction = domain.instructions[id];
    patterns[id].redundant_fraction = 1 - static_cast<double>(vectors.elements(vectors.varying_dims(id))) /
                                              vectors.elements(instruction.dims);
    if (!instruction.accesses_memory()) continue;
    const AccessForm form = vectors.form(instruction);
    AccessPattern& pattern = patterns[id];
    if (!instruction.writes())
      pattern.halo = instruction.tap_row > 0 ? window_halo : halos[instruction.tensor];
    pattern.per_request = form.alignment / size_of(instruction.dtype);
    pattern.per_address = form.dim >= 0 ? tile.splits[form.dim].vector : 1;
    const int64_t reads = instruction.tap_row > 0 ? taps[instruction.tensor] : 1;
    pattern.bytes = static_cast<double>(
        std::min(domain.points(instruction.dims) * reads, domain.tensors[instruction.tensor].span) *
        size_of(instruction.dtype));
    pattern.address_instructions = 1 + index_instructions(form.offset);
    if (form.alignment < kMaxAlignment && instruction.tap_row == 0 &&
        !repeats_elements(domain, vectors, instruction))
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
    pattern.row_alignment = tile.peels ? kSectorBytes : row_alignment(instruction, pattern.fast_dim);
    pattern.gathered_bytes = gathered_bytes(instruction);
  }
  if (tile.patched.any()) add_patches(domain, tile, vectors, patterns);
  if (domain.sorted_dims() != 0) discount_after_sorts(domain, tile, patterns);
  return patterns;
}

}  // namespace fusewright
