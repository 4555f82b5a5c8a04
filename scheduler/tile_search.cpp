#include "scheduler/tile_search.h"

#include <algorithm>
#include <array>
#include <bit>

#include "scheduler/cost.h"
#include "scheduler/cost_constants.h"
#include "scheduler/dimensions.h"
#include "scheduler/exchange.h"
#include "scheduler/vectors.h"

namespace fusewright {
namespace {

// Short ladders keep the kernels few when sizes change.
constexpr std::array kHeldUnrolls = {1, 2, 3, 4, 5, 6, 8, 10, 13, 16};
constexpr int kMaxFreeUnroll = 8;
constexpr int kSmallestBlock = 128;
constexpr int kSharedLaunchBlock = 256;
constexpr int kMaxPerThread = 128;
constexpr int kScanRun = 8;  // neighbours that a thread scans alone, where they are no vector

int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

class Search {
 public:
  Search(const Domain& domain, const Device& device, const TileQuery& query)
      : domain_(domain),
        device_(device),
        query_(query),
        closed_(domain.closed_dims()),
        crossed_(domain.crossed_dims()) {
    tile_.splits.resize(domain.rank());
    for (const Value& value : domain.values) {
      is_first_step_ |= value.partial;
    }
    for (int serial = -1; serial < domain.rank(); ++serial) {
      if (serial < 0 || contains(crossed_, serial)) add_orders(serial);
    }
  }

  std::vector<RankedTile> run() && {
    choose_vector(0);
    return std::move(best_);
  }

 private:
  // One order of the work, whatever the sizes of the tile.
  struct Order {
    int serial = -1;
    Hold hold = Hold::Loads;
    bool prefetch = false;
    std::vector<PassWork> passes;
  };

  void add_orders(int serial) {
    for (const bool prefetch : {false, true}) {
      for (const Hold hold : {Hold::Loads, Hold::Results}) {
        Order order{serial, hold, prefetch};
        order.passes = summarize_work(domain_, {.serial = serial, .prefetch = prefetch, .hold = hold});
        const auto same = [&](const Order& other) {
          return other.serial == serial && other.passes == order.passes;
        };
        if (std::ranges::none_of(orders_, same)) orders_.push_back(std::move(order));
      }
    }
  }

  // The widths that make 16 bytes of a large access that is contiguous along the dimension.
  std::vector<int> full_widths(int d) const {
    std::vector<int> widths;
    int64_t largest = 0;
    for (const Value& value : domain_.values) {
      if (value.accesses_memory())
        largest = std::max(largest, domain_.points(value.dims) * size_of(value.dtype));
    }
    for (const Value& value : domain_.values) {
      if (!value.accesses_memory() || first_step(value.index, d) != 1) continue;
      if (domain_.points(value.dims) * size_of(value.dtype) * cost::kMinorShare < largest) continue;
      widths.push_back(kMaxAlignment / size_of(value.dtype));
    }
    if (widths.empty() && contains(domain_.scanned_dims(), d)) widths = {kScanRun, 2 * kScanRun};
    return widths;
  }

  // A row's ends move with the row, so nothing that outlasts a row may lie along them.
  bool allows_ragged_ends(int width) const {
    const auto keeps_row = [](const Value& v) {
      return v.kind == ValueKind::Scan || (v.kind == ValueKind::Reduce && contains(v.dims, 0));
    };
    if (width == 1 || domain_.extents[0] < 4 * width || std::ranges::any_of(domain_.values, keeps_row))
      return false;
    const std::optional<Index> start = find_row_start(domain_);
    return start && (domain_.extents[0] % width != 0 || start->known_factor() % width != 0);
  }

  void choose_vector(int d) {
    if (d == domain_.rank()) {
      shapes_ = shape_accesses(domain_, tile_);
      for (int threads = std::min(kSmallestBlock, device_.max_threads_per_block / 2);
           threads <= device_.max_threads_per_block; threads *= 2) {
        const bool suits_sharing = threads == std::min(kSharedLaunchBlock, device_.max_threads_per_block);
        if (suits_sharing || !query_.shares_launch)
          choose_threads(0, threads, threads <= kSmallestBlock || query_.shares_launch);
      }
      return;
    }
    std::vector<std::pair<int, bool>> options = {{1, false}};
    for (int width : tile_.ragged_ends&& d > 0 ? std::vector<int>{} : full_widths(d)) {
      if (d == 0 && allows_ragged_ends(width)) options.emplace_back(width, true);
      while (domain_.extents[d] % width != 0) width /= 2;
      options.emplace_back(width, false);
      // Half a vector each way quarters the registers of a transposition.
      if (d > 0 && width > 2) options.emplace_back(width / 2, false);
    }
    std::ranges::sort(options);
    options.erase(std::ranges::unique(options).begin(), options.end());
    for (const auto& [width, ragged] : options) {
      tile_.splits[d].vector = width;
      if (d == 0) tile_.ragged_ends = ragged;
      choose_vector(d + 1);
    }
  }

  int64_t vectors_along(int d) const { return domain_.extents[d] / tile_.splits[d].vector; }

  // Only the smallest block may have threads to spare.
  void choose_threads(int d, int threads, bool may_idle) {
    const bool is_last = d == domain_.rank() - 1;
    const int least = d == 0 && tile_.ragged_ends ? 2 * tile_.splits[0].vector : 1;
    const int64_t most = std::max<int64_t>(power_of_two_above(vectors_along(d)), least);
    if (is_last) {
      if (threads < least || (threads > most && !may_idle)) return;
      tile_.splits[d].threads = threads;
      for (tile_.serial = -1; tile_.serial < domain_.rank(); ++tile_.serial) {
        const bool is_legal = contains(crossed_, tile_.serial) && (tile_.serial == 0 || !tile_.ragged_ends);
        if (tile_.serial < 0 || is_legal) choose_split(0, 1, 1);
      }
      return;
    }
    for (int own = least; own <= threads && own <= most; own *= 2) {
      tile_.splits[d].threads = own;
      choose_threads(d + 1, threads / own, may_idle);
    }
  }

  void choose_split(int d, int elements, int cluster) {
    if (elements > kMaxPerThread) return;
    if (d == domain_.rank()) return consider();
    Split& split = tile_.splits[d];
    const int max_cluster =
        contains(closed_, d) && cluster == 1 && !query_.shares_launch ? device_.max_cluster : 1;
    const int max_unroll = d > 0 && tile_.ragged_ends ? 1 : kHeldUnrolls.back();
    const auto next = [&](int unroll, int64_t grid) {
      split.unroll = unroll;
      split.grid = grid;
      if (unroll <= max_unroll) choose_split(d + 1, elements * split.per_thread(), cluster * split.cluster);
    };
    for (int blocks = 1; blocks <= max_cluster; blocks *= 2) {
      split.cluster = blocks;
      const int64_t slots = ceil_div(vectors_along(d), split.team());
      if (d == tile_.serial) {
        for (int unroll = 1; unroll <= kMaxFreeUnroll && unroll < slots; unroll *= 2) {
          // Of a loop that blocks share, the cost model cuts the grid down to what is resident.
          for (const int64_t grid : serial_grids(d)) next(unroll, grid);
        }
      } else if (contains(closed_, d)) {
        const auto* unroll = std::ranges::lower_bound(kHeldUnrolls, slots);
        if (unroll != kHeldUnrolls.end()) next(*unroll, 1);
      } else {
        for (int unroll = 1; unroll <= std::min<int64_t>(slots, kMaxFreeUnroll); ++unroll) {
          if (std::has_single_bit(static_cast<unsigned>(unroll)) || unroll == slots)
            next(unroll, ceil_div(slots, unroll));
        }
      }
      if (slots == 1) break;
    }
  }

  std::vector<int64_t> serial_grids(int d) const {
    if (contains(closed_, d)) return {1};
    return {device_.multiprocessors, int64_t{2} * device_.multiprocessors,
            int64_t{4} * device_.multiprocessors, INT32_MAX};
  }

  void consider() {
    for (const Order& order : orders_) {
      if (order.serial != tile_.serial) continue;
      trial_ = tile_;
      trial_.hold = order.hold;
      trial_.prefetch = order.prefetch;
      const std::optional<double> time = estimate({domain_, device_, order.passes, shapes_}, trial_);
      if (!time) continue;
      const double second = is_first_step_ ? rough_second_step(domain_, device_, trial_) : 0;
      if (second > 0 || !is_first_step_) keep(*time + second);
    }
  }

  void keep(double time) {
    if (length(best_) == query_.count && time >= best_.back().microseconds) return;
    if (std::ranges::count(best_, trial_, &RankedTile::tile) > 0 || (query_.filter && !query_.filter(trial_)))
      return;
    best_.insert(std::ranges::upper_bound(best_, time, {}, &RankedTile::microseconds), {trial_, time});
    if (length(best_) > query_.count) best_.pop_back();
  }

  const Domain& domain_;
  const Device& device_;
  const TileQuery& query_;
  DimSet closed_;
  DimSet crossed_;

  bool is_first_step_ = false;
  std::vector<Order> orders_;
  std::vector<AccessShape> shapes_;
  Tile tile_;
  Tile trial_;
  std::vector<RankedTile> best_;
};

}  // namespace

std::vector<RankedTile> rank_tiles(const Domain& domain, const Device& device, const TileQuery& query) {
  return Search(domain, device, query).run();
}

double rough_second_step(const Domain& domain, const Device& device, const Tile& tile) {
  int64_t bytes = 0;
  for (const Value& value : domain.values) {
    if (value.kind != ValueKind::Store || !value.partial) continue;
    const int64_t shares = share_count(value, tile);
    if (shares > 1) bytes += shares * value.limit * size_of(value.dtype);
  }
  return bytes == 0 ? 0 : second_step_microseconds(device, static_cast<double>(bytes));
}

int64_t share_count(const Value& partial_store, const Tile& tile) {
  int64_t count = 1;
  for (int d = 0; d < length(tile.splits); ++d)
    count *= contains(partial_store.across, d) ? tile.splits[d].grid : 1;
  return count;
}

}  // namespace fusewright
