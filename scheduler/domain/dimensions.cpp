#include "scheduler/domain/dimensions.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/sorts.h"
#include "scheduler/domain/taps.h"
#include "scheduler/hardware.h"

namespace fusewright {
namespace {

// Rows of at least this length are worth alignment peeling.
constexpr int64_t kMinPeeledRow = 256;

// Shorter rows would leave a stencil's threads with too little that is contiguous.
constexpr int64_t kMinStencilRow = 64;
// For cut_around_redundant_work(): the longest axis, and the fewest instructions saved.
constexpr int64_t kMaxHeldAxis = 8;
constexpr int kMinRedundantWork = 8;

// A broadcast gets a dimension of its own only for rows of a multiple of this length.
constexpr int64_t kMinBroadcastRow = 8;
// A scalar load costs as much as this many bytes of a vector load.
constexpr int kScalarLoadBytes = 8;

struct Access {
  int64_t bytes = 0;
  int element_size = 0;
  bool writes = false;
  Shape strides;           // by axis
  Shape gathered_strides;  // by axis: the stride of the index that a gather reads along it, or else 0
};

// What one root does with one axis.
enum class Role : uint8_t { Absent, Kept, Reduced, Scanned };

// The axis along which a node needs its elements in their logical order.
std::optional<int> ordered_axis(const Node& node) {
  if (node.is<Segments>()) return 0;
  if (node.is<Sort>() && !is_running_top_k(node)) return node.as<Sort>().axis;
  return node.is<Scan>() ? std::optional(node.as<Scan>().axis) : std::nullopt;
}

// Whether the instruction's result can change along the axis.
bool varies_along(const Domain& domain, InstructionId id, int axis) {
  std::vector<bool> varies(id + 1);
  for (InstructionId k = 0; k <= id; ++k) {
    const Instruction& value = domain.instructions[k];
    varies[k] = value.index.uses(axis) ||
                std::ranges::any_of(value.operands, [&](InstructionId operand) { return varies[operand]; });
  }
  return varies[id];
}

int64_t gathered_stride(const Domain& domain, const Instruction& access, int axis) {
  int64_t least = 0;
  access.index.for_each_variable([&](const Atom& atom) {
    if (atom.variable < kDataVariable || !varies_along(domain, atom.variable - kDataVariable, axis)) return;
    const int64_t stride = std::abs(stride_along(access.index, atom.variable));
    if (least == 0 || stride < least) least = stride;
  });
  return least;
}

std::vector<Access> accesses_by_size(const Domain& domain, const Shape& extents) {
  std::vector<Access> accesses;
  for (const Instruction& instruction : domain.instructions) {
    if (!instruction.accesses_memory()) continue;
    Access access{.element_size = size_of(instruction.dtype), .writes = instruction.writes()};
    int64_t points = 1;
    const bool is_indirect = instruction.is_indirect();
    for (int axis = 0; axis < length(extents); ++axis) {
      access.strides.push_back(std::abs(stride_along(instruction.index, axis)));
      access.gathered_strides.push_back(gathered_stride(domain, instruction, axis));
      if (is_indirect || instruction.index.uses(axis)) points *= extents[axis];
    }
    access.bytes = std::min(points, domain.tensors[instruction.tensor].span) * size_of(instruction.dtype);
    accesses.push_back(std::move(access));
  }
  std::ranges::stable_sort(accesses, std::greater{},
                           [](const Access& a) { return std::pair(a.bytes, a.writes); });
  return accesses;
}

std::vector<std::vector<Role>> roles_by_axis(const Graph& graph, const LoopAxes& axes) {
  std::vector<std::vector<Role>> roles(axes.extents.size(), std::vector<Role>(axes.roots.size()));
  for (size_t number = 0; number < axes.roots.size(); ++number) {
    const Root& root = axes.roots[number];
    const Node& node = graph[root.node];
    for (int axis = 0; axis < length(root.at); ++axis) {
      Role role = Role::Kept;
      if (node.is<Reduce>() && std::ranges::count(node.as<Reduce>().axes, axis) > 0) role = Role::Reduced;
      if (is_running_top_k(node) && node.as<Sort>().axis == axis) role = Role::Reduced;
      if (ordered_axis(node) == axis) role = Role::Scanned;
      root.at[axis].for_each_variable([&](const Atom& atom) { roles[atom.variable][number] = role; });
    }
  }
  return roles;
}

class Arrangement {
 public:
  Arrangement(const Domain& domain, const LoopAxes& axes)
      : graph_(domain.graph),
        axes_(axes),
        accesses_(accesses_by_size(domain, axes.extents)),
        roles_(roles_by_axis(graph_, axes)) {
    order_axes(replaces_in_order(domain));
    group_by_role();
    if (domain.order == Order::Fixed) fix_order();
    cut_at_slides(domain.slides);
    for (const Access& access : accesses_) {
      if (access.bytes * kMinorAccessRatio < accesses_[0].bytes) break;
      const auto axis = static_cast<int>(std::ranges::find(access.strides, 1) - access.strides.begin());
      if (access.writes || !follows_pair(axis)) cut_before(axis);
    }
    if (domain.processor == Processor::Gpu) {
      cut_at_halos(domain);
      cut_between_sets();
      cut_around_redundant_work(domain);
      for (const Access& access : accesses_) {
        if (access.bytes * kMinorAccessRatio >= accesses_[0].bytes) cut_for_transpose(access);
      }
    }
    cut_after_channels();
    cut_after_row(domain.cuts_rows);
    std::ranges::sort(dims_, {}, [&](const std::vector<int>& dim) {
      return std::pair(dim != fixed_, std::ranges::find(order_, dim[0]));
    });
    // Taps are neither what adjacent threads should take, nor the outermost extent, which is a parameter.
    if (const auto taps = std::ranges::find(dims_, taps_);
        taps != dims_.end() && dims_.size() > 2 && taps_ != fixed_) {
      dims_.erase(taps);
      dims_.insert(dims_.end() - 1, taps_);
    }
  }

  Dimensions result() const {
    const size_t roots = axes_.roots.size();
    Dimensions result{{}, Indices(order_.size()), std::vector<DimSet>(roots), std::vector<DimSet>(roots)};
    if (dims_.empty()) return {{1}, {}, std::vector<DimSet>(roots, 1), result.reduced_dims};
    for (int d = 0; d < length(dims_); ++d) {
      Shape sizes;
      for (const int axis : dims_[d]) sizes.insert(sizes.begin(), axes_.extents[axis]);
      result.extents.push_back(element_count(sizes));
      const Indices digits = unflatten(Index::variable(d, result.extents[d]), sizes);
      for (size_t k = 0; k < sizes.size(); ++k) result.axes[dims_[d][k]] = digits[sizes.size() - 1 - k];
      for (size_t root = 0; root < roots; ++root) {
        const Role role = roles_[dims_[d][0]][root];
        if (role != Role::Absent) result.loop_dims[root] |= dim_bit(d);
        if (role > Role::Kept) result.reduced_dims[root] |= dim_bit(d);
      }
    }
    // Under a fixed order a single row is a batch of one, so that spare threads have a second dimension.
    if (!fixed_.empty() && dims_.size() == 1) {
      result.extents.push_back(1);
      for (DimSet& loop_dims : result.loop_dims) loop_dims |= dim_bit(1);
    }
    return result;
  }

 private:
  // Sorts the axes by their strides in the largest access; ties go to the next access, then to logical order.
  void order_axes(bool is_logical) {
    const Root& largest = axes_.roots[axes_.largest];
    const Index logical = linear_offset(largest.at, row_major_strides(graph_[largest.body].shape));
    std::vector<Shape> keys(axes_.extents.size());
    for (int axis = 0; axis < length(keys); ++axis) {
      if (is_logical) keys[axis].push_back(logical.coefficient(axis));
      for (const Access& access : accesses_) {
        const int64_t stride =
            access.strides[axis] != 0 ? access.strides[axis] : access.gathered_strides[axis];
        keys[axis].push_back(stride == 0 ? INT64_MAX : stride);
      }
      keys[axis].push_back(logical.coefficient(axis));
      order_.push_back(axis);
    }
    std::ranges::sort(order_, [&](int first, int second) { return keys[first] < keys[second]; });
  }

  bool is_scanned(int axis) const { return std::ranges::count(roles_[axis], Role::Scanned) > 0; }

  void group_by_role() {
    for (const int axis : order_) {
      const auto same =
          std::ranges::find_if(dims_, [&](auto& dim) { return roles_[dim[0]] == roles_[axis]; });
      (same == dims_.end() ? dims_.emplace_back() : *same).push_back(axis);
    }
    if (length(dims_) > kMaxDimensions) throw Refused("their reductions would need too many loop dimensions");
    for (const Root& root : axes_.roots) {
      if (const std::optional<int> axis = ordered_axis(graph_[root.node])) order_for_scan(root.at[*axis]);
    }
  }

  // A scan runs along one dimension, in logical order.
  void order_for_scan(const Index& position) {
    const int first = position.terms()[0].atom.variable;
    auto& dim = *std::ranges::find_if(dims_, [&](auto& axes) { return std::ranges::count(axes, first) > 0; });
    const auto logical = [&](int axis) { return position.coefficient(axis); };
    const bool was_ordered = std::ranges::count(scan_ordered_, dim[0]) > 0;
    if (dim.size() != position.terms().size() || (was_ordered && !std::ranges::is_sorted(dim, {}, logical))) {
      throw Refused("another node treats the parts of a scan's axis differently");
    }
    std::ranges::sort(dim, {}, logical);
    scan_ordered_.push_back(dim[0]);
  }

  // Batch invariance: all order-dependent reductions and scans run along one dimension, in logical order.
  void fix_order() {
    for (int number = 0; number < length(axes_.roots); ++number) {
      const Root& root = axes_.roots[number];
      if (!depends_on_order(graph_[root.node])) continue;
      std::vector<int> reduced = order_;
      std::erase_if(reduced, [&](int axis) { return roles_[axis][number] <= Role::Kept; });
      const Index logical = linear_offset(root.at, row_major_strides(graph_[root.body].shape));
      std::ranges::sort(reduced, {}, [&](int axis) { return logical.coefficient(axis); });
      const auto dim =
          std::ranges::find_if(dims_, [&](auto& axes) { return std::ranges::is_permutation(axes, reduced); });
      if (dim == dims_.end() || (is_scanned(reduced[0]) && *dim != reduced) ||
          (!fixed_.empty() && fixed_ != reduced)) {
        throw Refused("batch invariance lets a kernel sum along one dimension only");
      }
      fixed_ = *dim = reduced;
    }
  }

  // Whether `axis` comes right after a fastest axis of extent 2, as in stack([a, b], -1). Loads that are
  // contiguous along it need no cut: patches (tiling/patches.h) serve them, and the store keeps its vectors.
  bool follows_pair(int axis) const {
    return !dims_.empty() && dims_[0].size() > 1 && dims_[0][1] == axis && axes_.extents[dims_[0][0]] == 2;
  }

  // Splits the axis's dimension so that the axis is the fastest of a new one, if that is allowed.
  void cut_before(int axis) {
    if (length(dims_) == kMaxDimensions) return;
    for (std::vector<int>& dim : dims_) {
      const auto place = std::ranges::find(dim, axis);
      if (place == dim.end() || place == dim.begin() || is_scanned(axis) || dim == fixed_) continue;
      std::vector<int> outer(place, dim.end());
      dim.erase(place, dim.end());
      dims_.push_back(std::move(outer));
      return;
    }
  }

  // The taps of a window sum (windows.h) get a dimension, and each direction of its positions starts one.
  void cut_at_slides(const std::vector<Slide>& slides) {
    const auto is_tap = [&](int axis) {
      return std::ranges::any_of(slides, [&](const Slide& slide) { return slide.taps.uses(axis); });
    };
    const auto dim =
        std::ranges::find_if(dims_, [&](auto& axes) { return std::ranges::any_of(axes, is_tap); });
    if (dim != dims_.end() && std::ranges::all_of(*dim, is_tap)) {
      taps_ = *dim;
    } else if (dim != dims_.end() && length(dims_) < kMaxDimensions && *dim != fixed_ &&
               !is_scanned(dim->front())) {
      std::ranges::copy_if(*dim, std::back_inserter(taps_), is_tap);
      std::erase_if(*dim, is_tap);
      dims_.push_back(taps_);
    }
    std::vector<bool> is_cut(slides.size());
    for (const int axis : order_) {
      for (size_t k = 0; k < slides.size(); ++k) {
        if (is_cut[k] || !slides[k].position.uses(axis)) continue;
        cut_before(axis);
        is_cut[k] = true;
      }
    }
  }

  // An axis with a stencil's halo (taps.h) starts a dimension, so that a tile can hold neighbours along it.
  void cut_at_halos(const Domain& domain) {
    const std::vector<Shape> halos = find_halos(domain, axes_.extents);
    for (const std::vector<int>& dim : std::vector(dims_)) {
      int64_t row = 1;
      for (const int axis : dim) {
        const auto has_taps = [&](const Shape& halo) { return !halo.empty() && halo[axis] > 0; };
        const bool is_long = row >= kMinPeeledRow || (row >= kMinStencilRow && row % kMinBroadcastRow == 0);
        if (is_long && std::ranges::any_of(halos, has_taps)) cut_before(axis);
        row *= axes_.extents[axis];
      }
    }
  }

  // Where pairs are reduced twice over, as in the nearest of each group of points, the rows of one set and
  // the groups of the other are both kept. Each gets a dimension, so that a thread can reuse what it loads.
  // So do the rows and the chunks of a running top-k.
  void cut_between_sets() {
    const auto is_reduced = [&](auto& dim) { return std::ranges::count(roles_[dim[0]], Role::Reduced) > 0; };
    const auto reduced = std::ranges::count_if(dims_, is_reduced);
    if (length(dims_) != reduced + 1 ||
        (reduced != 2 && std::ranges::none_of(graph_.nodes, is_running_top_k)))
      return;
    const std::vector<int> kept = *std::ranges::find_if_not(dims_, is_reduced);
    for (size_t k = 1; k < kept.size(); ++k) {
      const auto varies_only = [&](int own, int other) {
        return std::ranges::any_of(accesses_, [&](const Access& a) {
          return !a.writes && a.strides[own] != 0 && a.strides[other] == 0;
        });
      };
      if (varies_only(kept[k - 1], kept[k]) && varies_only(kept[k], kept[k - 1])) return cut_before(kept[k]);
    }
  }

  // For transposes: if an access is contiguous for less than a cache line within its dimension, the axis that
  // follows in its memory starts a dimension too. A block can then cover several of those short runs.
  void cut_for_transpose(const Access& access) {
    const auto is_first = [&](const std::vector<int>& dim) { return access.strides[dim[0]] == 1; };
    const auto dim = std::ranges::find_if(dims_, is_first);
    if (dim == dims_.end()) return;
    const int64_t run = flat_run(access, *dim).second;
    const auto next = static_cast<int>(std::ranges::find(access.strides, run) - access.strides.begin());
    if (run * access.element_size < kCacheLineBytes) cut_before(next);
  }

  // A short axis along which most of the arithmetic is the same, such as the components of a force, gets a
  // dimension of its own. A thread can then hold all of it, and do that arithmetic once.
  void cut_around_redundant_work(const Domain& domain) {
    for (const std::vector<int>& dim : std::vector(dims_)) {
      if (dim.size() < 2 || axes_.extents[dim[0]] > kMaxHeldAxis) continue;
      constexpr unsigned kAlongShort = 1;
      constexpr unsigned kAlongNext = 2;
      std::vector<unsigned> varies(domain.instructions.size());
      std::array<int, 4> work{};
      for (size_t id = 0; id < varies.size(); ++id) {
        const Instruction& value = domain.instructions[id];
        varies[id] =
            (value.index.uses(dim[0]) ? kAlongShort : 0U) | (value.index.uses(dim[1]) ? kAlongNext : 0U);
        for (const InstructionId operand : value.operands) varies[id] |= varies[operand];
        if (value.kind == InstructionKind::Map) work.at(varies[id]) += info(value.op).instructions;
      }
      if (work[kAlongNext] > std::max(work[kAlongShort | kAlongNext], kMinRedundantWork)) cut_before(dim[1]);
    }
  }

  // With channels last, a group's few channels (reduced) are followed in memory by the next group (kept). The
  // short axis gets its own dimension, so that adjacent threads can follow memory across both.
  void cut_after_channels() {
    if (length(dims_) < 2 || dims_[0].size() == 1 || dims_[1][0] != order_[1]) return;
    const int64_t run = axes_.extents[order_[0]];
    if (run * accesses_[0].element_size < kCacheLineBytes && std::has_single_bit(static_cast<uint64_t>(run)))
      cut_before(dims_[0][1]);
  }

  // How many leading axes of `dim` the access walks with one constant stride, and their number of elements.
  std::pair<size_t, int64_t> flat_run(const Access& access, const std::vector<int>& dim) const {
    size_t count = 0;
    int64_t run = 1;
    for (; count < dim.size() && access.strides[dim[count]] == access.strides[dim[0]] * run; ++count) {
      run *= axes_.extents[dim[count]];
    }
    return {count, run};
  }

  // Cuts the fastest dimension into rows and columns, in two cases:
  //   - The operands that all rows share, such as a bias, cost more than the rest. A thread can then load
  //     them once for several rows.
  //   - An access is contiguous only within long rows of odd length. A flat index would need a division.
  // With `always`, rows of any length are cut.
  void cut_after_row(bool always) {
    if (dims_.empty()) return;
    const std::vector<int> dim = dims_[0];
    int64_t row = 1;
    for (size_t k = 1; k < dim.size(); ++k) {
      row *= axes_.extents[dim[k - 1]];
      bool ends_flat_run = false;
      int broadcast_surplus = 0;
      for (const Access& access : accesses_) {
        const auto [axes, run] = flat_run(access, dim);
        ends_flat_run |= axes == k;
        int bytes = access.strides[dim[0]] == 0 ? 0 : access.element_size;
        if (run % kMinBroadcastRow != 0) bytes = kScalarLoadBytes;
        broadcast_surplus += access.strides[dim[k]] == 0 ? bytes : -bytes;
      }
      if (broadcast_surplus > 0 && row % kMinBroadcastRow == 0) return cut_around_broadcast(dim, k);
      if (ends_flat_run && (always || (row >= kMinPeeledRow && row % 4 != 0))) return cut_before(dim[k]);
    }
  }

  // Cuts before the axis `first`, along which operands are broadcast, and again where one of them varies.
  void cut_around_broadcast(const std::vector<int>& dim, size_t first) {
    cut_before(dim[first]);
    int64_t rows = 1;
    for (size_t k = first + 1; k < dim.size(); ++k) {
      rows *= axes_.extents[dim[k - 1]];
      const auto varies_again = [&](const Access& a) {
        return a.strides[dim[first]] == 0 && a.strides[dim[k]] != 0;
      };
      if (rows >= kMinBroadcastRow && std::ranges::any_of(accesses_, varies_again)) return cut_before(dim[k]);
    }
  }

  const Graph& graph_;
  const LoopAxes& axes_;
  std::vector<Access> accesses_;
  std::vector<std::vector<Role>> roles_;
  std::vector<int> order_;              // fastest first
  std::vector<std::vector<int>> dims_;  // each lists its axes, fastest first
  std::vector<int> scan_ordered_;       // the fastest axis of each dimension that a scan has ordered
  std::vector<int> taps_;               // the axes of the dimension of a window's taps, if any
  std::vector<int> fixed_;              // the axes of the dimension whose order is fixed, if any
};

}  // namespace

bool replaces_in_order(const Domain& domain) {
  return domain.processor == Processor::Cpu &&
         std::ranges::any_of(domain.instructions, [](const Instruction& each) {
           return each.kind == InstructionKind::Scatter && each.op == Op::Copy;
         });
}

Dimensions arrange_dimensions(const Domain& domain, const LoopAxes& axes) {
  return Arrangement(domain, axes).result();
}

}  // namespace fusewright
