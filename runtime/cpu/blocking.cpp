#include "runtime/cpu/blocking.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "runtime/cpu/primitives/transfers.h"
#include "scheduler/domain/dimensions.h"
#include "scheduler/search/cpu_schedule.h"

namespace fusewright::cpu {
namespace {

// Loops over fewer elements than this gain little from vectors.
constexpr int64_t kShortRun = 16;
// A reduction of fewer terms is quicker with a vector of separate totals than with a vector of its terms.
constexpr int64_t kShortRow = 32;
// A row that fits this many blocks is held whole, so that its values are computed once for all its passes.
constexpr int64_t kBlocksInHeldRow = 4;
// Where accesses are contiguous along different dimensions, a block is this wide.
constexpr int64_t kTransposedRun = 64;

// Replaces each dimension by an index over new ones, whose extents the domain must already have.
void replace_dimensions(Domain& domain, const Indices& replacements, const std::vector<DimSet>& parts) {
  for (Instruction& instruction : domain.instructions) {
    instruction.index = instruction.index.substitute([&](const Atom& atom) {
      return atom.variable >= kDataVariable ? Index::of(atom) : replacements[atom.variable];
    });
    for (DimSet* dims : {&instruction.dims, &instruction.loop_dims, &instruction.reduced_dims}) {
      const DimSet old = std::exchange(*dims, 0);
      for (int d = 0; d < length(parts); ++d) *dims |= contains(old, d) ? parts[d] : 0;
    }
  }
}

struct Cut {
  int dim = 0;
  int64_t inner = 0;  // the extent of the faster part
};

// A cut that would remove a division from the index.
std::optional<Cut> find_cut(const Index& index, DimSet whole) {
  for (const auto& [digit, coefficient] : index.terms()) {
    if (digit.is_variable()) continue;
    if (const std::optional<Cut> cut = find_cut(*digit.base, whole)) return cut;
    for (const auto& [atom, stride] : digit.base->terms()) {
      if (!atom.is_variable() || atom.variable >= kDataVariable || contains(whole, atom.variable)) continue;
      for (const int64_t boundary : {digit.divisor, digit.divisor * digit.modulus}) {
        const int64_t inner = boundary / std::abs(stride);
        if (boundary % stride == 0 && inner > 1 && inner < atom.extent && atom.extent % inner == 0)
          return Cut{atom.variable, inner};
      }
    }
  }
  return std::nullopt;
}

// The slower part becomes the dimension after the faster one.
void split(Domain& domain, Cut cut) {
  const int rank = domain.rank();
  domain.extents.insert(domain.extents.begin() + cut.dim + 1, domain.extents[cut.dim] / cut.inner);
  domain.extents[cut.dim] = cut.inner;
  Indices replacements = axis_variables(domain.extents);
  replacements[cut.dim] = replacements[cut.dim] + replacements[cut.dim + 1] * cut.inner;
  replacements.erase(replacements.begin() + cut.dim + 1);
  std::vector<DimSet> parts;
  for (int d = 0; d < rank; ++d)
    parts.push_back((d <= cut.dim ? dim_bit(d) : 0) | (d >= cut.dim ? dim_bit(d + 1) : 0));
  replace_dimensions(domain, replacements, parts);
}

// The dimensions whose elements must be visited in order, which therefore stay whole.
DimSet ordered_dims(const Domain& domain) {
  DimSet dims = domain.scanned_dims();
  for (const Instruction& instruction : domain.instructions) {
    if (domain.order == Order::Fixed && instruction.root >= 0 &&
        depends_on_order(domain.graph[domain.roots[instruction.root]]))
      dims |= instruction.reduced_dims;
  }
  return dims;
}

struct Access {
  int64_t bytes = 0;
  Shape strides;  // their sizes; the largest number for a dimension along which it does not move
};

std::vector<Access> accesses_by_size(const Domain& domain) {
  std::vector<Access> accesses;
  for (const Instruction& instruction : domain.instructions) {
    if (!instruction.accesses_memory()) continue;
    Access& access = accesses.emplace_back();
    DimSet moves = instruction.is_indirect() ? instruction.dims : 0;
    for (int d = 0; d < domain.rank(); ++d) {
      const int64_t stride = domain.extents[d] > 1 ? std::abs(stride_along(instruction.index, d)) : 0;
      access.strides.push_back(stride == 0 ? INT64_MAX : stride);
      moves |= instruction.index.uses(d) ? dim_bit(d) : 0;
    }
    access.bytes =
        std::min(domain.points(moves), domain.tensors[instruction.tensor].span) * size_of(instruction.dtype);
  }
  std::ranges::stable_sort(accesses, std::greater{}, &Access::bytes);
  return accesses;
}

// The dimensions by their strides in the largest access. Ties go to the next access. A scatter that replaces
// keeps its own order.
std::vector<int> memory_order(const Domain& domain) {
  std::vector<Shape> keys(domain.rank());
  for (const Access& access : accesses_by_size(domain)) {
    for (int d = 0; d < domain.rank(); ++d) keys[d].push_back(access.strides[d]);
  }
  std::vector<int> order(domain.rank());
  std::iota(order.begin(), order.end(), 0);
  if (!replaces_in_order(domain))
    std::ranges::stable_sort(order, {}, [&](int d) -> const Shape& { return keys[d]; });
  return order;
}

int level_of(const std::vector<DimSet>& levels, int dim) {
  return static_cast<int>(std::ranges::find_if(levels, [&](DimSet level) { return contains(level, dim); }) -
                          levels.begin());
}

// The dimension along which a large access is contiguous, if that is not the fastest one.
std::optional<int> transposed_dim(const Domain& domain) {
  const std::vector<Access> accesses = accesses_by_size(domain);
  for (const auto& [bytes, strides] : accesses) {
    const auto nearest = std::ranges::min_element(strides);
    const bool is_far = strides[0] != INT64_MAX && strides[0] >= kShortRun && *nearest < strides[0];
    if (is_far && bytes * kMinorAccessRatio >= accesses[0].bytes)
      return static_cast<int>(nearest - strides.begin());
  }
  return std::nullopt;
}

}  // namespace

int64_t Blocking::block_points(DimSet dims) const {
  int64_t count = 1;
  for (; dims != 0; dims &= dims - 1) count *= block[std::countr_zero(dims)];
  return count;
}

int64_t Blocking::iterations(DimSet dims) const {
  int64_t count = 1;
  for (; dims != 0; dims &= dims - 1) count *= blocks_along(std::countr_zero(dims));
  return count;
}

// The fastest level is the first in memory that is not short. The others follow from the innermost outwards,
// so the dimensions of any reduction are adjacent in its terms.
Domain with_block_dimensions(const Domain& domain) {
  Domain result = domain;
  for (const Instruction& instruction : result.instructions) {
    while (result.rank() < kMaxBlockDims) {
      const std::optional<Cut> cut = find_cut(instruction.index, ordered_dims(result));
      if (!cut) break;
      split(result, *cut);
    }
  }
  const std::vector<DimSet> levels = nest_levels(result);
  std::vector<int> order = memory_order(result);
  const auto is_long = [&](int d) {
    return result.points(levels[level_of(levels, d)]) >=
           (contains(result.reduced_dims(), d) ? kShortRow : kShortRun);
  };
  const auto first_long = std::ranges::find_if(order, is_long);
  const int fastest = level_of(levels, first_long == order.end() ? order[0] : *first_long);
  std::ranges::stable_sort(
      order, {}, [&](int d) { return std::pair(level_of(levels, d) != fastest, -level_of(levels, d)); });
  Indices replacements(order.size());
  std::vector<DimSet> parts(order.size());
  const Shape extents = result.extents;
  for (int d = 0; d < length(order); ++d) {
    result.extents[d] = extents[order[d]];
    replacements[order[d]] = Index::variable(d, result.extents[d]);
    parts[order[d]] = dim_bit(d);
  }
  replace_dimensions(result, replacements, parts);
  return result;
}

Blocking choose_blocking(const Domain& domain, int64_t points) {
  Blocking result = {domain.extents, Shape(domain.rank(), 1)};
  if (domain.runs_in_reverse()) result.reversed = domain.scanned_dims();
  const std::vector<DimSet> levels = nest_levels(domain);
  // Widens the block along a dimension as far as there is room, in equal steps of whole vectors.
  const auto widen = [&](int d, int64_t room) {
    const int64_t most = room / result.block_points(domain.all_dims() & ~dim_bit(d));
    if (most <= result.block[d]) return;
    const int64_t even = ceil_div(domain.extents[d], ceil_div(domain.extents[d], most));
    const int64_t step = d == 0 && even >= kShortRun ? kShortRun : 1;
    result.block[d] = std::min(ceil_div(even, step) * step, domain.extents[d]);
  };

  // Holds the short levels inside the fastest one, and that one too if it is a row.
  const int fastest = level_of(levels, 0);
  DimSet held = 0;
  for (int level = length(levels) - 1; level >= fastest; --level) {
    const int64_t most = level > fastest ? kShortRow : kBlocksInHeldRow * points;
    if ((levels[level] & domain.reduced_dims()) == 0 || domain.points(held | levels[level]) > most) break;
    held |= levels[level];
  }
  for (int d = 0; d < domain.rank(); ++d) result.block[d] = contains(held, d) ? domain.extents[d] : 1;
  // Held levels must not leave the fastest one too short a run.
  if (!contains(held, 0))
    points = std::max(points, std::min(domain.points(held), 2 * kBlocksInHeldRow) * points / 4);

  const std::optional<int> across = replaces_in_order(domain) ? std::nullopt : transposed_dim(domain);
  if (across) {
    widen(0, std::min(points, kTransposedRun * domain.points(held)));
    widen(*across, points);
  }
  widen(0, points);
  for (const int d : memory_order(domain)) widen(d, points);

  for (DimSet level : levels) {
    for (int d = 0; d < domain.rank(); ++d) level &= result.blocks_along(d) > 1 ? ~0U : ~dim_bit(d);
    if (level != 0) result.loops.push_back(level);
  }
  return result;
}

}  // namespace fusewright::cpu
