// The shortcuts of the search for tiles, none of which may change what it finds.
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/builder.h"
#include "scheduler/cost.h"
#include "scheduler/tile_memo.h"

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
  TileMemo memo{device, false};
};

TEST_F(TileSearch, TheMemoGivesEachDomainItsOwnTiles) {
  for (const Case& given : distinct_cases()) {
    for (const int count : {1, 4}) {
      const auto domain = domain_of(given);
      EXPECT_TRUE(are_equal(memo.rank(domain, count), rank_tiles(*domain, device, {count})));
    }
  }
}

TEST_F(TileSearch, AnotherConstantNeedsNoOtherSearch) {
  const auto other = domain_of({.number = 0.37});
  const std::vector<RankedTile>& first = memo.rank(domain_of({}), 4);
  EXPECT_EQ(&memo.rank(other, 4), &first);
  EXPECT_TRUE(are_equal(rank_tiles(*other, device, {4}), first));
}

TEST_F(TileSearch, NoTileIsQuickerThanItsLeastDemands) {
  for (const Case& given : distinct_cases()) {
    const auto domain = domain_of(given);
    std::vector<RankedTile> tiles = rank_tiles(*domain, device, {1000});
    ASSERT_FALSE(tiles.empty());
    for (RankedTile& ranked : tiles) {
      const std::vector<PassWork> passes = summarize_work(*domain, ranked.tile);
      const std::vector<AccessShape> shapes = shape_accesses(*domain, ranked.tile);
      double least = 0;
      const std::optional<Demands> demands =
          count_demands({*domain, device, passes, shapes}, ranked.tile, [&](const Demands& bound) {
            least = microseconds(bound, device);
            return false;
          });
      EXPECT_GT(least, 0);
      EXPECT_LE(least, microseconds(demands.value_or(Demands{}), device));
    }
  }
}

}  // namespace
}  // namespace fusewright
