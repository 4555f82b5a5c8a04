// The shortcuts of the tile search (caching, pruning, retargeting) must not change what it finds.
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/builder.h"
#include "scheduler/cost/crowding.h"
#include "scheduler/cost/model.h"
#include "scheduler/search/schedules.h"
#include "scheduler/search/tile_cache.h"

namespace fusewright {
namespace {

struct Case {
  Shape sizes = {300, 1024};
  int axis = 1;
  Op op = Op::Mul;
  double number = 2;
  DType type = DType::Float32;
  int alignment = kMaxAlignment;
  bool is_transposed = false;
};

// y - sum(y), where y is `op` of the input and the number.
std::shared_ptr<const Domain> domain_of(const Case& given) {
  Builder b;
  const Shape strides = row_major_strides(given.sizes);
  const NodeId input = b.input(
      given.type, given.sizes,
      {.strides = given.is_transposed ? Shape{1, given.sizes[0]} : strides, .alignment = given.alignment});
  const NodeId x = b.cast(input, DType::Float32);
  const NodeId y = b.map(given.op, {x, b.constant_like(x, given.number)});
  const NodeId sum = b.broadcast(b.reduce(Reducer::Sum, y, {given.axis}), given.sizes);
  b.output(b.store(b.map(Op::Sub, {y, sum}), strides));
  return std::make_shared<const Domain>(build_domain(std::move(b).finish()));
}

std::vector<Case> distinct_cases() {
  return {{},
          {.sizes = {300, 1023}},
          {.sizes = {40000, 9}},
          {.axis = 0},
          {.op = Op::Pow},
          {.type = DType::Float16},
          {.alignment = 4},
          {.is_transposed = true}};
}

bool are_equal(const std::vector<RankedTile>& first, const std::vector<RankedTile>& second) {
  return std::ranges::equal(first, second, [](const RankedTile& a, const RankedTile& b) {
    return a.tile == b.tile && a.microseconds == b.microseconds;
  });
}

class TileSearch : public testing::Test {
 protected:
  Device device = device_for_target("sm_90");
  TileCache tile_cache{device, false};
};

TEST_F(TileSearch, TheCacheGivesEachDomainItsOwnTiles) {
  for (const Case& given : distinct_cases()) {
    for (const int count : {1, 4}) {
      const auto domain = domain_of(given);
      EXPECT_TRUE(are_equal(tile_cache.rank(domain, count), rank_tiles(*domain, device, {count})));
    }
  }
}

TEST_F(TileSearch, OnlyALongSingleWaveCanCrowd) {
  const auto registers_for = [&](int64_t rows, int64_t columns) {
    const Tile row_to_a_block{.splits = {{.threads = 128, .vector = 4}, {.grid = rows}}, .serial = 0};
    return crowding_registers(*domain_of({.sizes = {rows, columns}}), row_to_a_block, device);
  };
  EXPECT_EQ(registers_for(3 * 132, 65536), 128);  // a fourth block of 128 threads then fits
  EXPECT_EQ(registers_for(3 * 132, 1024), 0);
  EXPECT_EQ(registers_for(40 * 132, 65536), 0);
  EXPECT_EQ(registers_for(8, 65536), 0);
}

TEST_F(TileSearch, AnotherConstantNeedsNoOtherSearch) {
  const auto other = domain_of({.number = 0.37});
  const std::vector<RankedTile>& first = tile_cache.rank(domain_of({}), 4);
  EXPECT_EQ(&tile_cache.rank(other, 4), &first);
  EXPECT_TRUE(are_equal(rank_tiles(*other, device, {4}), first));
}

TEST_F(TileSearch, NoTileIsFasterThanItsLowerBound) {
  for (const Case& given : distinct_cases()) {
    const auto domain = domain_of(given);
    std::vector<RankedTile> tiles = rank_tiles(*domain, device, {1000});
    ASSERT_FALSE(tiles.empty());
    for (RankedTile& ranked : tiles) {
      const std::vector<PassSummary> passes = summarize_passes(*domain, ranked.tile);
      const std::vector<AccessPattern> patterns = access_patterns(*domain, ranked.tile);
      double lower_bound = 0;
      const std::optional<ResourceUsage> usage =
          count_usage({*domain, device, passes, patterns}, ranked.tile, [&](const ResourceUsage& bound) {
            lower_bound = microseconds(bound, device);
            return false;
          });
      EXPECT_GT(lower_bound, 0);
      EXPECT_LE(lower_bound, microseconds(usage.value_or(ResourceUsage{}), device));
    }
  }
}

Graph segmented_sums(int64_t count, int64_t chunk) {
  constexpr int64_t kRows = 100;
  Builder b;
  const NodeId values = b.input(DType::Float32, {count, 8});
  const NodeId splits = b.input(DType::Int32, {kRows + 1});
  const Shape sizes = {kRows + ceil_div(count, chunk), 8};
  b.output(b.store(b.add({Segments{Op::Add, chunk}, DType::Float32, sizes, {values, splits}}), {8, 1}));
  return std::move(b).finish();
}

TEST_F(TileSearch, ASegmentedReductionKeepsItsTileWhileItsChunkSizeStays) {
  ScheduleCache cache(device, {});
  const Schedules& old = cache[segmented_sums(51200, 512)];
  const Schedules next = retarget(old, segmented_sums(61440, 512), device).value_or(Schedules{});
  Tile expected = old.ranked.at(0).launches.at(0).bodies.at(0).tile;
  expected.splits.at(1).grid = 120;
  EXPECT_EQ(next.ranked.at(0).launches.at(0).bodies.at(0).tile, expected);
  EXPECT_FALSE(retarget(old, segmented_sums(61440, 256), device));
}

}  // namespace
}  // namespace fusewright
