#include "ir/support/hash_index.h"

#include <gtest/gtest.h>

namespace fusewright {
namespace {

TEST(HashIndex, KeepsItemsWithOneHashApartWhileItGrows) {
  constexpr int kCount = 1000;
  HashIndex index;
  // Items k and kCount + k are equal.
  for (int id = 0; id < 2 * kCount; ++id) {
    const int item = id % kCount;
    EXPECT_EQ(index.find_or_add(item % 7, id, [&](int other) { return other == item; }), item);
  }
}

}  // namespace
}  // namespace fusewright
