#include "scheduler/search/vector_choices.h"

#include <algorithm>
#include <utility>

#include "scheduler/domain/taps.h"
#include "scheduler/domain/windows.h"
#include "scheduler/tiling/access_strategy.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {
namespace {

constexpr int kScanRun = 8;           // adjacent elements that a thread scans, if memory suggests no width
constexpr int64_t kMaxWholeRow = 16;  // elements; see suits_whole_rows()
// Staging is tried for peeled rows shorter than this, where the prologue and tail are much of the work.
constexpr int64_t kMinUnstagedPeeledRow = 512;
// From this many vectors per row, the best unstaged tile measured faster than any staged one.
constexpr int64_t kMinUnstagedOddVectors = 16;

// A load is *dense* along a dimension if 8 consecutive coordinates read within a range of 32 elements.
constexpr int kDenseElements = 8;
constexpr int64_t kDenseSpread = 32;
constexpr int kMaxHaloWidth = 4;  // the vector width tried along a stencil's dimension that is not contiguous

// For window sums: the most taps in a vector, and the fewest and most other elements in a thread's vectors.
constexpr int kMaxTapWidth = 32;
constexpr int kMinWindowElements = 8;
constexpr int kMaxWindowElements = 64;

bool is_contiguous(const Instruction& access, int d) { return stride_along(access.index, d) == 1; }

// Whether a patch can serve the load with few requests: it is reversed, strided or repeated.
bool is_dense(const Instruction& access, int d) {
  const int64_t spread = access.writes() ? 0 : spread_along(access.index, d, kDenseElements);
  return spread > 0 && spread < kDenseSpread;
}

// The widths that make 16 bytes of a large access that is contiguous along the dimension, or else dense.
std::vector<int> full_widths(const Domain& domain, int d, bool (*suits)(const Instruction&, int)) {
  std::vector<int> widths;
  const auto bytes = [&](const Instruction& v) {
    return v.accesses_memory() ? domain.points(v.dims) * size_of(v.dtype) : 0;
  };
  int64_t largest = 0;
  for (const Instruction& instruction : domain.instructions) largest = std::max(largest, bytes(instruction));
  for (const Instruction& instruction : domain.instructions) {
    if (instruction.accesses_memory() && bytes(instruction) * kMinorAccessRatio >= largest &&
        suits(instruction, d))
      widths.push_back(kMaxAlignment / size_of(instruction.dtype));
  }
  return widths;
}

// The prologue's length varies by row, and so do the columns that a thread gets. That rules out scans, and
// segmented and column reductions.
bool allows_peeling(const Domain& domain, int width) {
  const auto needs_fixed_columns = [](const Instruction& v) {
    return v.kind == InstructionKind::Scan || is_segmented(v) ||
           (v.kind == InstructionKind::Reduce && contains(v.dims, 0));
  };
  if (width == 1 || domain.extents[0] < 4 * width ||
      std::ranges::any_of(domain.instructions, needs_fixed_columns))
    return false;
  const std::optional<Index> start = find_row_start(domain);
  return start && (domain.extents[0] % width != 0 || start->known_factor() % width != 0);
}

// Whether, with vectors of this width, each element reads at a constant distance from the vector's first.
bool slides_evenly(const Domain& domain, int dim, int width) {
  if (domain.extents[dim] % width != 0) return false;
  const Index vector =
      Index::variable(dim, domain.extents[dim] / width) * width + Index::variable(kMaxDimensions, width);
  return std::ranges::all_of(domain.slides, [&](const Slide& slide) {
    const Index read = slide.source.substitute(
        [&](const Atom& atom) { return atom.variable == dim ? vector : Index::of(atom); });
    return std::ranges::none_of(read.terms(), [&](const Term& term) {
      return !term.atom.is_variable() && term.atom.base->uses(dim) && term.atom.base->uses(kMaxDimensions);
    });
  });
}

// Sorts and butterflies find an element's partners by the bits of its position.
bool needs_powers_of_two(const Domain& domain) {
  return std::ranges::any_of(domain.instructions, [](const Instruction& v) {
    return v.kind == InstructionKind::Sort || v.kind == InstructionKind::Exchange || is_segmented(v);
  });
}

// The widths to try beside those that memory suggests. Taps and adjacent positions share their loads at any
// width, and the channels may have to give way to them.
std::vector<int> window_widths(const Domain& domain, int dim, int widest) {
  const bool needs_power_of_two = needs_powers_of_two(domain);
  const auto widest_even = [&](int width) {
    while (width > 1 && !slides_evenly(domain, dim, width)) width -= needs_power_of_two ? width / 2 : 1;
    return width;
  };
  if (contains(tap_dims(domain), dim)) {
    const int all = widest_even(kMaxTapWidth);
    return {all, widest_even(std::max(needs_power_of_two ? all / 2 : all - 1, 1))};
  }
  if (halo_of_windows(domain)[dim] > 0) return {widest_even(8), widest_even(4), widest_even(2), 1};
  return {std::max(widest / 4, 1)};
}

// Keeps the tiles that give a thread enough of a window sum to share loads, and no more than registers hold.
void keep_window_tiles(const Domain& domain, const VectorRules& rules, std::vector<Tile>& tiles) {
  const auto elements = [&](const Tile& tile, DimSet dims) {
    int count = 1;
    for (int d = 0; d < domain.rank(); ++d) count *= contains(dims, d) ? tile.splits[d].vector : 1;
    return count;
  };
  const DimSet free = domain.all_dims() & ~(rules.fixed ? dim_bit(0) : 0);
  std::erase_if(tiles, [&](const Tile& tile) {
    return rules.is_last_resort ? elements(tile, free) > 1
                                : elements(tile, free & ~tap_dims(domain)) > kMaxWindowElements;
  });
  int most = 1;
  for (const Tile& tile : tiles) most = std::max(most, elements(tile, free));
  if (rules.prefers_vectors)
    std::erase_if(
        tiles, [&](const Tile& tile) { return elements(tile, free) < std::min(most, kMinWindowElements); });
}

// Whether to try each row as one vector, whatever its length. No thread then idles, and every position in the
// row is a constant. Patches and staging give such vectors their full requests.
bool suits_whole_rows(const Domain& domain, const VectorRules& rules) {
  return rules.may_stage && domain.rank() > 1 && domain.extents[0] <= kMaxWholeRow && domain.slides.empty() &&
         !needs_powers_of_two(domain);
}

std::vector<Tile> every_combination(const Domain& domain, const VectorRules& rules) {
  std::vector<Tile> tiles(1);
  if (rules.fixed) tiles[0].splits.push_back(rules.fixed->split);
  for (int d = length(tiles[0].splits); d < domain.rank(); ++d) {
    WidthOptions options = width_options(domain, d, rules.prefers_vectors);
    if (d == 0 && rules.tries_every_width) {
      for (int width = std::exchange(options, {}).back().first; width >= 1; width /= 2)
        options.emplace_back(width, false);
    }
    const std::pair whole_row(static_cast<int>(domain.extents[0]), false);
    if (d == 0 && suits_whole_rows(domain, rules) && std::ranges::count(options, whole_row) == 0)
      options.push_back(whole_row);
    std::vector<Tile> longer;
    for (const Tile& tile : tiles) {
      for (const auto& [width, peels] : options) {
        if (tile.peels && width > 1) continue;
        longer.push_back(tile);
        longer.back().splits.push_back({.vector = width});
        longer.back().peels |= peels;
      }
    }
    tiles = std::move(longer);
  }
  if (!domain.slides.empty() && !rules.tries_every_width) keep_window_tiles(domain, rules, tiles);
  return tiles;
}

// The tensors that have an access without full vectors, which staging could serve.
TensorSet stageable(const Domain& domain, const VectorChoice& choice) {
  TensorSet tensors;
  for (InstructionId id = 0; id < length(choice.patterns); ++id) {
    const int tensor = domain.instructions[id].tensor;
    if (!choice.patterns[id].contiguous_dims.empty() && tensor < length(tensors)) tensors.set(tensor);
  }
  return tensors;
}

// A short row with an odd number of vectors divides evenly among no power of two of threads, and one thread
// per row would store half sectors.
bool leaves_threads_idle(const Domain& domain, const Tile& tile) {
  const int64_t vectors = domain.extents[0] / tile.splits[0].vector;
  return contains(domain.cluster_local_dims(), 0) && vectors % 2 == 1 && vectors > 1 &&
         vectors < kMinUnstagedOddVectors;
}

// Whether staging has nothing to gain.
bool has_full_vectors(const Domain& domain, const VectorChoice& choice) {
  if (stageable(domain, choice).any()) return false;
  if (!choice.tile.peels) return !leaves_threads_idle(domain, choice.tile);
  const auto is_split = [](const AccessPattern& pattern) {
    return pattern.per_request < pattern.per_address;
  };
  return domain.extents[0] >= kMinUnstagedPeeledRow && std::ranges::none_of(choice.patterns, is_split);
}

}  // namespace

WidthOptions width_options(const Domain& domain, int dim, bool prefers_vectors) {
  WidthOptions options;
  int widest = 1;
  std::vector<int> widths = full_widths(domain, dim, is_contiguous);
  if (widths.empty() && contains(domain.scanned_dims(), dim)) widths = {kScanRun, 2 * kScanRun};
  // Atomics that have no vector form are coalesced only if adjacent threads take adjacent elements.
  if (widths.empty() || std::ranges::any_of(domain.instructions, is_atomic)) prefers_vectors = false;
  if (widths.empty()) widths = full_widths(domain, dim, is_dense);
  const auto has_halo = [&](const Shape& halo) { return !halo.empty() && halo[dim] > 0; };
  if (widths.empty() && std::ranges::any_of(find_halos(domain, domain.extents), has_halo))
    widths = {kMaxHaloWidth};
  for (int width : widths) {
    if (dim == 0 && allows_peeling(domain, width)) options.emplace_back(width, true);
    while (domain.extents[dim] % width != 0) width /= 2;
    options.emplace_back(width, false);
    widest = std::max(widest, width);
  }
  // Narrow vectors take fewer registers, and spread a small loop over more threads.
  if (widest > 1) options.emplace_back(widest / 2, false);
  if (!domain.slides.empty()) {
    if (contains(tap_dims(domain), dim)) options.clear();
    for (const int width : window_widths(domain, dim, widest)) options.emplace_back(width, false);
  }
  if (widest == 1 || dim > 0 || !prefers_vectors) options.emplace_back(1, false);
  std::ranges::sort(options);
  options.erase(std::ranges::unique(options).begin(), options.end());
  return options;
}

std::vector<VectorChoice> vector_choices(const Domain& domain, const VectorRules& rules) {
  std::vector<VectorChoice> choices;
  for (Tile& tile : every_combination(domain, rules)) {
    if (rules.may_patch) tile.patched.set();
    VectorChoice& choice = choices.emplace_back(tile, access_patterns(domain, tile));
    choice.tile.patched.reset();
    for (InstructionId id = 0; id < length(choice.patterns); ++id) {
      if (choice.patterns[id].patch) choice.tile.patched.set(domain.instructions[id].tensor);
    }
  }
  const auto is_full = [&](const VectorChoice& choice) { return has_full_vectors(domain, choice); };
  if (!rules.may_stage || !domain.slides.empty() || std::ranges::any_of(choices, is_full)) return choices;
  for (size_t k = 0, direct = choices.size(); k < direct; ++k) {
    const auto tensors = stageable(domain, choices[k]);
    if (choices[k].tile.peels || tensors.none()) continue;
    choices.push_back(choices[k]);
    choices.back().tile.staged = tensors;
  }
  return choices;
}

}  // namespace fusewright
