// The sizes of the steps in which long_sorts.h sorts a row, and a rough model of their time.
#pragma once

#include "ir/dtype.h"
#include "scheduler/device.h"

namespace fusewright {

// For finding the least `count` keys of each row.
class SortSizes {
 public:
  SortSizes(DType key_type, int64_t count, const Device& device);

  // The longest row that one block sorts.
  int64_t capacity() const { return capacity_; }
  // The keys that one block takes of a merge, or of a counting sort.
  int64_t piece() const;
  // Whether a longer row is sorted whole, since a block would drop too few of its keys.
  bool merges() const { return 2 * count_ > capacity_; }
  // Otherwise, the length of the chunks whose least keys are found first.
  int64_t chunk(int64_t size) const;
  // The length of the groups by which to filter the rows, or 0 if that does not pay.
  int64_t group(int64_t rows, int64_t size) const;

 private:
  double cost_of_row(int64_t size) const;

  DType key_type_;
  int64_t count_;
  const Device& device_;
  int64_t capacity_;
};

}  // namespace fusewright
