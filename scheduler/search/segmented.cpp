#include "scheduler/search/segmented.h"

#include <algorithm>
#include <bit>

#include "scheduler/cost/model.h"
#include "scheduler/domain/dimensions.h"
#include "scheduler/tiling/collectives.h"
#include "scheduler/tiling/segmented.h"

namespace fusewright {
namespace {

// Lists the tiles in which a block takes one chunk of the values, for as many columns as fit.
class SegmentedTiles {
 public:
  SegmentedTiles(const Domain& domain, const Device& device, const Instruction& segments)
      : domain_(domain),
        device_(device),
        dim_(std::countr_zero(segments.reduced_dims)),
        chunk_(domain.graph[domain.roots[segments.root]].as<Segments>().chunk),
        columns_(std::clamp<int64_t>(segmented_block_elements(segments.dtype, device) / chunk_, 1,
                                     kMaxTreeColumns)) {}

  std::vector<Tile> list() const {
    std::vector<Tile> tiles;
    for (int threads = smallest_segmented_block(device_); threads <= device_.max_threads_per_block;
         threads *= 2) {
      for (int vector = widest_vector(); vector >= 1; vector /= 2) {
        if (const std::optional<Tile> tile = tile_of(threads, vector)) tiles.push_back(*tile);
      }
    }
    return tiles;
  }

 private:
  int widest_vector() const {
    int width = 1;
    for (const Instruction& instruction : domain_.instructions) {
      if (instruction.accesses_memory() && instruction.dims == domain_.all_dims() &&
          stride_along(instruction.index, 0) == 1)
        width = std::max(width, kMaxAlignment / size_of(instruction.dtype));
    }
    while (domain_.extents[0] % width != 0) width /= 2;
    return width;
  }

  std::optional<Tile> tile_of(int threads, int vector) const {
    Tile tile{.splits = std::vector<Split>(domain_.rank())};
    tile.splits[0].vector = vector;
    Split& along = tile.splits[dim_];
    const int64_t slots = chunk_ / along.vector;
    if (domain_.rank() > 1) {
      const int d = dim_ == 0 ? 1 : 0;
      Split& columns = tile.splits[d];
      const int64_t wanted = std::min(columns_, next_power_of_two(domain_.extents[d])) / columns.vector;
      const int64_t spare = std::max<int64_t>(threads / slots, 1);
      columns.threads = static_cast<int>(dim_ == 0 ? spare : std::max(wanted, spare));
      if (columns.per_iteration() > columns_) return std::nullopt;
      threads /= columns.threads;
    }
    if (threads < 1 || threads > slots) return std::nullopt;
    along.threads = threads;
    along.unroll = static_cast<int>(slots / threads);
    for (int d = 0; d < domain_.rank(); ++d)
      tile.splits[d].grid = ceil_div(domain_.extents[d], tile.splits[d].per_iteration());
    return tile;
  }

  const Domain& domain_;
  const Device& device_;
  int dim_;
  int64_t chunk_;
  int64_t columns_;
};

// Adds the resources of the shared-memory trees. Returns whether they fit.
bool add_trees(const Domain& domain, Tile& tile, ResourceUsage& usage) {
  constexpr double kSearchTrips = 2;
  constexpr double kBarriers = 3;
  constexpr double kRowInstructions = 120;
  for (const Instruction& instruction : domain.instructions) {
    if (!is_segmented(instruction)) continue;
    const TreeLayout trees = lay_out_trees(instruction, tile);
    tile.shared_bytes += trees.columns * trees.slots * size_of(instruction.dtype);
    usage.cache_trips += kSearchTrips;
    usage.block_barriers += kBarriers;
    usage.instructions +=
        2 * per_thread(tile, instruction.loop_dims) + kRowInstructions * per_thread(tile, instruction.dims);
  }
  return tile.shared_bytes <= kMaxSharedBytes;
}

}  // namespace

std::vector<RankedTile> rank_segmented_tiles(const Domain& domain, const Device& device,
                                             const TileQuery& query) {
  const Instruction& first = *std::ranges::find_if(domain.instructions, is_segmented);
  const auto chunk_of = [&](const Instruction& instruction) {
    return domain.graph[domain.roots[instruction.root]].as<Segments>().chunk;
  };
  const auto needs_other_tile = [&](const Instruction& instruction) {
    return instruction.reduced_dims != 0 &&
           (!is_segmented(instruction) || instruction.reduced_dims != first.reduced_dims ||
            instruction.loop_dims != domain.all_dims() || chunk_of(instruction) != chunk_of(first));
  };
  std::vector<RankedTile> ranked;
  if (query.shares_launch || std::ranges::any_of(domain.instructions, needs_other_tile)) return ranked;
  const std::vector<PassSummary> passes = summarize_passes(domain, {});
  // The chunk size is already fixed, so if no tile fits the registers, one must spill.
  for (const bool spills : {false, true}) {
    if (!ranked.empty()) break;
    for (Tile& tile : SegmentedTiles(domain, device, first).list()) {
      const std::vector<AccessShape> shapes = shape_accesses(domain, tile);
      std::optional<ResourceUsage> usage = count_usage(
          {.domain = domain, .device = device, .passes = passes, .shapes = shapes, .may_spill = spills},
          tile);
      if (usage && add_trees(domain, tile, *usage) && (!query.filter || query.filter(tile)))
        ranked.push_back({tile, microseconds(*usage, device) * (spills ? kSpillPenalty : 1)});
    }
  }
  std::ranges::stable_sort(ranked, {}, &RankedTile::microseconds);
  ranked.resize(std::min(length(ranked), query.count));
  return ranked;
}

}  // namespace fusewright
