#include "scheduler/search/tile_search.h"

#include <algorithm>
#include <array>
#include <bit>

#include "scheduler/cost/crowding.h"
#include "scheduler/cost/model.h"
#include "scheduler/domain/windows.h"
#include "scheduler/hardware.h"
#include "scheduler/search/vector_choices.h"
#include "scheduler/tiling/batch_invariance.h"
#include "scheduler/tiling/pass_groups.h"
#include "scheduler/tiling/segmented.h"
#include "scheduler/tiling/tile_kinds.h"

namespace fusewright {
namespace {

// Few distinct unroll factors mean few distinct kernels when sizes change.
constexpr std::array kHeldUnrolls = {1, 2, 3, 4, 5, 6, 8, 10, 13, 16};
constexpr int kMaxFreeUnroll = 8;  // where registers need not hold the whole dimension
// A tile is dropped, with its remaining variants, once it is this many times slower than the k-th best.
constexpr double kPruneRatio = 1.6;
// Of two persistent tiles that the model ranked equal, the staged one measured at least 10% slower.
constexpr double kStagedLoopBias = 1.08;
constexpr int kMinRun = 16;  // elements of a long row that adjacent threads should cover
constexpr int kMaxWindowBlock = 512;
constexpr int kMaxFreeBlock = 256;
constexpr int kRoomierTiles = 2;
constexpr int64_t kMinSplitWindowTerms = 16384;
constexpr int kMaxPerThread = 128;
constexpr int kMaxTermsPerThread = 1024;  // of a window sum, whose taps share their loads

class TileSearch {
 public:
  TileSearch(const Domain& domain, const Device& device, const TileQuery& query)
      : domain_(domain),
        device_(device),
        query_(query),
        cluster_local_(domain.cluster_local_dims()),
        reduced_(domain.reduced_dims()),
        chunks_(chunk_rule(domain, device)),
        fixed_(chunks_ ? std::nullopt : fixed_split(domain, device)) {
    for (int serial = -1; serial < domain.rank(); ++serial) {
      if (serial < 0 || (contains(reduced_ & ~sorted_, serial) && !chunks_)) add_variants(serial);
    }
  }

  // If nothing fits, tries again without the heuristics. Batch invariance, segmented reductions and sorts
  // leave few legal tiles, so they get a third try, which allows spills.
  std::vector<RankedTile> run() && {
    if (fixed_ && !fixed_->is_possible) return {};
    if (has_windows_ && !fixed_ && needs_split()) return {};
    if (chunks_ && (!chunks_->is_possible || query_.shares_launch)) return {};
    choose_vectors();
    if (best_.empty() && uses_heuristics_) {
      uses_heuristics_ = false;
      choose_vectors();
    }
    if (best_.empty() && (fixed_ || chunks_ || (sorted_ | running_) != 0) && !query_.shares_launch) {
      spills_ = true;
      choose_vectors();
    }
    if (has_windows_ && !best_.empty()) add_roomier_tiles();
    return std::move(best_);
  }

 private:
  // One choice of `serial`, `keeps` and `prefetched`, with its passes, which do not depend on the splits.
  struct Variant {
    int serial = -1;
    Keeps keeps = Keeps::Loads;
    TensorSet prefetched;
    std::vector<PassSummary> passes;
    std::vector<PassSummary> vectorized;  // without_redundant_values(passes), at the current vector widths
  };

  void add_variants(int serial) {
    for (const TensorSet prefetched : {TensorSet(), prefetchable(domain_)}) {
      for (const Keeps keeps : {Keeps::Loads, Keeps::Results}) {
        if (chunks_ && (prefetched.any() || keeps == Keeps::Results)) continue;
        if (has_windows_ && (prefetched.any() || keeps == Keeps::Loads)) continue;
        Variant variant{serial, keeps, prefetched};
        variant.passes =
            summarize_passes(domain_, {.serial = serial, .prefetched = prefetched, .keeps = keeps});
        const auto same = [&](const Variant& other) {
          return other.serial == serial && other.passes == variant.passes;
        };
        if (std::ranges::none_of(variants_, same)) variants_.push_back(std::move(variant));
      }
    }
  }

  void choose_vectors() {
    for (VectorChoice& choice :
         vector_choices(domain_, {uses_heuristics_ && !is_small_, fixed_, may_stage_, chunks_.has_value(),
                                  !query_.shares_launch, !uses_heuristics_})) {
      tile_ = std::move(choice.tile);
      patterns_ = std::move(choice.patterns);
      for (Variant& variant : variants_)
        variant.vectorized = without_redundant_values(variant.passes, domain_, patterns_);
      for (int threads = std::min(kSmallestBlock, device_.max_threads_per_block / 2);
           threads <= device_.max_threads_per_block; threads *= 2) {
        const bool suits_horizontal = threads == std::min(kHorizontalBlock, device_.max_threads_per_block);
        if (uses_heuristics_ && threads > largest_useful_block() && !query_.shares_launch) break;
        if (suits_horizontal || !query_.shares_launch)
          choose_threads(0, threads, threads <= kSmallestBlock || query_.shares_launch);
      }
    }
  }

  int largest_useful_block() const {
    // Windows take many registers, so only a held row is worth a large block.
    if (has_windows_) return contains(cluster_local_, 0) ? kMaxWindowBlock : kSmallestBlock;
    // In many dimensions, most tiles have large blocks. They measured no faster unless a block must hold a
    // row.
    const bool is_free = domain_.rank() > 2 && cluster_local_ == 0 && query_.filter.empty() && !fixed_;
    return is_free ? kMaxFreeBlock : device_.max_threads_per_block;
  }

  // Whether the reductions are so few and so long that only a split reduction can fill the device. Tiles of
  // windows take long to cost, so the others are not tried.
  bool needs_split() const {
    const DimSet kept = domain_.all_dims() & ~cluster_local_ & ~tap_dims(domain_);
    return domain_.scanned_dims() == 0 && sorted_ == 0 &&
           domain_.points(cluster_local_) >= kMinSplitWindowTerms &&
           domain_.points(kept) < int64_t{device_.multiprocessors} * kMinRun;
  }

  // A window sum's registers are hard to foresee, and where the best tile spills, so do its near equals. The
  // next choices are therefore the same tile with fewer resident blocks, unless its loop counts on those.
  void add_roomier_tiles() {
    RankedTile roomier = best_[0];
    int& resident = roomier.tile.resident_blocks;
    for (int place = 1; place <= kRoomierTiles && roomier.tile.serial < 0; ++place) {
      if (resident == 1 || kRegistersPerMultiprocessor / (resident * roomier.tile.threads()) >=
                               device_.max_registers_per_thread)
        break;
      resident = resident * 3 / 4;
      best_.insert(best_.begin() + place, roomier);
    }
    best_.resize(std::min(length(best_), query_.count));
  }

  bool is_chunked(int d) const { return chunks_ && d == chunks_->dim; }
  int64_t vectors_along(int d) const {
    return (is_chunked(d) ? chunks_->chunk : domain_.extents[d]) / tile_.splits[d].vector;
  }

  // Distributes `threads` over the dimensions from `d` on. With `may_idle` they may outnumber the vectors.
  void choose_threads(int d, int threads, bool may_idle) {
    if (d == 0 && fixed_) {
      if (threads >= fixed_->split.threads) choose_threads(1, threads / fixed_->split.threads, may_idle);
      return;
    }
    const bool is_last = d == domain_.rank() - 1;
    if (contains(running_, d)) {
      tile_.splits[d].threads = 1;
      if (!is_last) return choose_threads(d + 1, threads, may_idle);
      if (threads == 1) choose_serial();
      return;
    }
    // Peeling needs a thread for each element of the prologue and the tail.
    const int least = d == 0 && tile_.peels ? 2 * tile_.splits[0].vector : 1;
    // A short chunk fills a block only with threads along the columns, which may be fewer in this dimension.
    // A running top-k's dimension takes no spare threads either.
    const int64_t idle = !spills_ ? 1 : chunks_ ? chunks_->max_columns : running_ != 0 ? threads : 1;
    const auto most = std::max<int64_t>({next_power_of_two(vectors_along(d)), least, idle});
    if (is_last) {
      if (threads < least || (threads > most && !may_idle)) return;
      tile_.splits[d].threads = threads;
      return choose_serial();
    }
    for (int own = least; own <= threads && own <= most; own *= 2) {
      const bool splits_sectors =
          d == 0 && own * tile_.splits[0].vector < kMinRun && 4 * own < most && !is_small_;
      if (uses_heuristics_ && splits_sectors && tile_.staged.none()) continue;
      tile_.splits[d].threads = own;
      choose_threads(d + 1, threads / own, may_idle);
    }
  }

  void choose_serial() {
    for (tile_.serial = -1; tile_.serial < domain_.rank(); ++tile_.serial) {
      if (fixed_ && fixed_->streams != (tile_.serial == 0)) continue;
      const bool is_legal =
          contains(reduced_ & ~sorted_, tile_.serial) && !chunks_ && (tile_.serial == 0 || !tile_.peels);
      if (tile_.serial < 0 || is_legal) choose_split(0, 1, 1);
    }
  }

  // Chooses cluster size, unroll factor and grid for the dimensions from `d` on. `elements` (per thread) and
  // `cluster` are the products over the earlier dimensions.
  void choose_split(int d, int elements, int cluster) {
    if (elements > (has_windows_ ? kMaxTermsPerThread : kMaxPerThread)) return;
    if (d == domain_.rank()) return consider();
    Split& split = tile_.splits[d];
    if (d == 0 && fixed_) return choose_split(1, split.per_thread(), 1);
    if (is_chunked(d)) {
      split.unroll = static_cast<int>(std::max<int64_t>(vectors_along(d) / split.threads, 1));
      split.grid = ceil_div(domain_.extents[d], chunks_->chunk);
      return choose_split(d + 1, elements * split.per_thread(), cluster);
    }
    // Staging changes which elements each block of a cluster gets, which would break a scan's order.
    const bool may_cluster = contains(cluster_local_ & ~running_, d) && cluster == 1 &&
                             !query_.shares_launch &&
                             !(tile_.staged.any() && contains(domain_.scanned_dims(), d));
    const int max_cluster = may_cluster ? device_.max_cluster : 1;
    // Slots share nothing of a window, so they only serve to hold a row.
    const bool is_single =
        (d > 0 && tile_.peels) || (has_windows_ && (!contains(cluster_local_, d) || d == tile_.serial));
    const int max_unroll = is_single ? 1 : kHeldUnrolls.back();
    const auto next = [&](int unroll, int64_t grid) {
      split.unroll = unroll;
      split.grid = grid;
      // Half or more of the tile would lie outside the extent.
      const bool is_sparse =
          2 * domain_.extents[d] <= split.per_iteration() && !is_small_ && d != tile_.serial;
      if (unroll <= max_unroll && !(uses_heuristics_ && is_sparse))
        choose_split(d + 1, elements * split.per_thread(), cluster * split.cluster);
    };
    for (int blocks = 1; blocks <= max_cluster; blocks *= 2) {
      split.cluster = blocks;
      const int64_t slots = ceil_div(vectors_along(d), split.team());
      if (d == tile_.serial) {
        for (int unroll = 1; unroll <= kMaxFreeUnroll && unroll < slots; unroll *= 2) {
          for (const int64_t grid : serial_grids(d)) next(unroll, grid);
        }
      } else if (contains(cluster_local_, d)) {
        if (const int unroll = held_unroll(slots); unroll > 0) next(unroll, 1);
      } else {
        for (int unroll = 1; unroll <= std::min<int64_t>(slots, kMaxFreeUnroll); ++unroll) {
          if (std::has_single_bit(static_cast<unsigned>(unroll)) || unroll == slots)
            next(unroll, ceil_div(slots, unroll));
        }
      }
      if (slots == 1 || (uses_heuristics_ && !suits_larger_cluster(d))) break;
    }
  }

  bool suits_larger_cluster(int d) const {
    const Split& split = tile_.splits[d];
    return !has_windows_ && vectors_along(d) >= int64_t{2} * kWarpSize * split.cluster &&
           (d > 0 || split.threads >= kWarpSize);
  }

  // Limits on the launch's blocks: two per multiprocessor, or none. count_usage() lowers them to one wave.
  std::vector<int64_t> serial_grids(int d) const {
    if (contains(cluster_local_, d)) return {1};
    return {int64_t{2} * device_.multiprocessors, INT32_MAX};
  }

  // Costs each variant of the finished tile.
  void consider() {
    if (chunks_ && !chunks_->allows(domain_, tile_)) return;
    if (is_partial_kernel_ && !splits_over_grid(tile_)) return;  // counting can only lower a grid
    for (const Variant& variant : variants_) {
      if (variant.serial != tile_.serial) continue;
      trial_ = tile_;
      trial_.keeps = variant.keeps;
      trial_.prefetched = variant.prefetched;
      // The first variant needs the fewest registers. If it is too large or too slow, skip the rest.
      const bool is_first = has_windows_ || (variant.prefetched.none() && variant.keeps == Keeps::Loads);
      const std::optional<ResourceUsage> usage =
          count_usage({domain_, device_, variant.vectorized, patterns_, fixed_.has_value(), spills_}, trial_,
                      is_first && is_full() ? should_prune_ : ShouldPrune());
      if (!usage && is_first) return;
      if (!usage || (is_partial_kernel_ && !splits_over_grid(trial_))) continue;
      const double time = estimate(*usage);
      if (is_too_slow(time)) return;
      keep(time, merge_time(*usage));
    }
  }

  // A rough time for the merge kernel of a split reduction.
  double merge_time(const ResourceUsage& usage) const {
    return is_partial_kernel_ ? launch_microseconds(device_) + copy_microseconds(device_, usage.partial_bytes)
                              : 0;
  }

  double estimate(const ResourceUsage& usage) const {
    const double bias =
        tile_.staged.any() && tile_.serial > 0 && contains(cluster_local_, 0) ? kStagedLoopBias : 1;
    const double time = microseconds(usage, device_) * (spills_ ? kSpillPenalty : bias);
    return time + (query_.shares_launch ? 0 : crowding_microseconds(usage, device_, time)) +
           merge_time(usage);
  }

  bool is_full() const { return length(best_) == query_.count; }
  bool is_too_slow(double time) const { return is_full() && time > best_.back().microseconds * kPruneRatio; }

  bool splits_over_grid(const Tile& tile) const {
    for (int d = 0; d < domain_.rank(); ++d) {
      if (contains(reduced_, d) && tile.splits[d].grid > 1) return true;
    }
    return false;
  }

  void keep(double time, double merge_time) {
    if (is_full() && time >= best_.back().microseconds) return;
    if (std::ranges::count(best_, trial_, &RankedTile::tile) > 0) return;
    if (!query_.filter.empty() && !matches(query_.filter, domain_, trial_)) return;
    best_.insert(std::ranges::upper_bound(best_, time, {}, &RankedTile::microseconds),
                 {trial_, time, merge_time});
    if (length(best_) > query_.count) best_.pop_back();
  }

  const Domain& domain_;
  const Device& device_;
  const TileQuery& query_;
  DimSet cluster_local_;
  DimSet reduced_;
  DimSet sorted_ = domain_.sorted_dims();
  DimSet running_ = domain_.running_dims();
  std::optional<ChunkRule> chunks_;
  std::optional<FixedSplit> fixed_;
  bool spills_ = false;

  bool has_windows_ = !domain_.slides.empty() && !chunks_;
  bool is_partial_kernel_ = std::ranges::any_of(domain_.instructions, &Instruction::partial);
  // Too small to fill the device.
  bool is_small_ = domain_.points(domain_.all_dims()) <
                   int64_t{device_.multiprocessors} * device_.threads_per_multiprocessor;
  // A filter lets tests reach staging with small inputs.
  bool may_stage_ = (!is_small_ || !query_.filter.empty()) && !query_.shares_launch && !fixed_ && !chunks_;
  bool uses_heuristics_ = !chunks_;  // skips kinds of tile that never measured well
  ShouldPrune should_prune_ = [this](const ResourceUsage& bound) {
    return (!is_partial_kernel_ || splits_over_grid(trial_)) && is_too_slow(estimate(bound));
  };
  std::vector<Variant> variants_;
  std::vector<AccessPattern> patterns_;
  Tile tile_;                     // under construction
  Tile trial_;                    // its current variant, completed by count_usage()
  std::vector<RankedTile> best_;  // the top k, sorted
};

}  // namespace

int held_unroll(int64_t slots) {
  const auto* unroll = std::ranges::lower_bound(kHeldUnrolls, slots);
  return unroll == kHeldUnrolls.end() ? 0 : *unroll;
}

std::vector<RankedTile> rank_tiles(const Domain& domain, const Device& device, const TileQuery& query) {
  return TileSearch(domain, device, query).run();
}

}  // namespace fusewright
