#include "scheduler/passes/long_sorts.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/passes/formula.h"
#include "ir/sorts.h"
#include "scheduler/passes/recomputation.h"
#include "scheduler/passes/sort_costs.h"

namespace fusewright {
namespace {

using namespace formula;

// Each round of a merge's search tests 2 to this power places: more where few pieces leave the device idle.
constexpr int kProbeBits = 3;
constexpr int kProbeBitsIfIdle = 5;
// A running top-k's chunks start at multiples of this, so that they keep their vectors.
constexpr int64_t kChunkAlignment = 8;

int bits_for(int64_t count) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))); }

NodeId sort_held(Builder& b, NodeId keys, const Sort& how, int64_t count) {
  if (count == 1) return b.reduce(Reducer::Min, keys, {how.axis});
  Shape sizes = b.shape(keys);
  sizes[how.axis] = count;
  return b.add({how, b.dtype(keys), sizes, {keys}});
}

// A radix selection along the rows of a matrix, which skips the bits that the keys do not use.
Sort selection(const SortKeys& keys) {
  if (keys.low_bits == 32) return {1, Sort::Kind::Select, keys.bits, keys.used_low_bits};
  return {1, Sort::Kind::Select, std::min(keys.bits + keys.low_bits, 32)};
}

// Sorts the rows of a matrix of keys.
class LongSort {
 public:
  LongSort(Builder& b, const SortKeys& keys, int64_t count, const Device& device)
      : b_(b),
        keys_(keys),
        device_(device),
        rows_(b.shape(keys.packed)[0]),
        size_(b.shape(keys.packed)[1]),
        count_(count) {}

  NodeId least(const SortStep& step, bool is_ordered) {
    return step.method == SortStep::Method::Groups ? by_groups(step.length, is_ordered)
                                                   : by_step(keys_.packed, step, is_ordered);
  }

  // One thread streams over each row, or over each of a few chunks of it. All chunks are as long as the last,
  // which has the remainder, so the others skip their last keys.
  NodeId by_running(int64_t chunks, bool is_ordered) {
    if (chunks == 1) return sort_held(b_, keys_.packed, {1, Sort::Kind::Running}, count_);
    const int64_t stride = size_ / chunks / kChunkAlignment * kChunkAlignment;
    const Shape sizes = {rows_, chunks, size_ - (chunks - 1) * stride};
    Real keys = real(recomputed_in_chunks(b_, keys_.packed, sizes, stride));
    if (sizes[2] > stride) {
      const Real is_own =
          (real(positions_along(b_, sizes, 2)) < stride) | (real(positions_along(b_, sizes, 1)) > chunks - 2);
      keys = where(is_own, keys, highest(keys.dtype()).as_integer());
    }
    return least_of(as_matrix(sort_held(b_, keys.id(), {2, Sort::Kind::Running}, count_)), is_ordered);
  }

  // Counts each chunk's keys by bin. Scans of the counts tell how far each bin of a sorted chunk must move.
  NodeId by_counting() {
    const NodeId chunks = in_chunks(keys_.packed, piece());
    const Shape sizes = b_.shape(chunks);
    const Shape table = {rows_, sizes[1], keys_.bins};
    const auto bin_of = [&](NodeId packed) {
      return map(Op::Min, {real(order_part(b_, keys_, packed)), keys_.bins - 1}).to(DType::Int64).id();
    };
    const Gather by_bin = gather_along(table, 2, piece());
    const NodeId counts =
        b_.scatter(b_.constant({}, DType::Int32, table), b_.constant(Scalar::integer(1), DType::Int32, sizes),
                   {bin_of(chunks)}, {by_bin.source, by_bin.limits, Op::Add});
    const Real totals = real(b_.reduce(Reducer::Sum, counts, {1}));
    const Real starts = real(b_.scan(Op::Add, totals.id(), 2)) - totals;
    const NodeId sorted = sort_held(b_, chunks, {2}, piece());
    const auto lookup = [&](NodeId entries) {
      return real(b_.gather(b_.broadcast(entries, table), {bin_of(sorted)}, by_bin));
    };
    const Real target = lookup(starts.id()) + lookup(b_.scan(Op::Add, counts, 1)) -
                        lookup(b_.scan(Op::Add, counts, 2)) + real(positions_along(b_, sizes, 2));
    const int64_t padded = sizes[1] * piece();
    return b_.scatter(b_.constant({}, b_.dtype(sorted), {rows_, padded}), sorted,
                      {target.to(DType::Int64).id()}, {in_rows(padded).source, {padded}});
  }

 private:
  Real real(NodeId id) const { return {b_, id}; }
  int64_t piece() const { return piece_length(b_.dtype(keys_.packed), device_); }

  // Each group gives its least key, by a plain reduction that reads the input once and stores little. Only
  // the `count` best groups can hold any of the least keys, so only their keys are computed again, and
  // sorted.
  NodeId by_groups(int64_t group, bool is_ordered) {
    const NodeId least = least_of_groups(group);
    const SortKeys groups{b_.reshape(least, {rows_, ceil_div(size_, group)}), keys_.bits};
    const Shape sizes = {rows_, count_, group};
    const NodeId best =
        b_.reshape(least_positions(b_, groups, {1, count_, false}, device_), {rows_, count_, 1});
    const Real place = real(b_.broadcast(best, sizes)) * group + real(positions_along(b_, sizes, 2));
    const Real inside = size_ % group == 0 ? place : map(Op::Min, {place, size_ - 1});
    Real found = real(
        recomputed_at(b_, keys_.packed, inside.to(DType::Int64).id(), in_rows(size_), keys_.may_sum_again));
    if (size_ % group != 0) found = where(place < size_, found, highest(found.dtype()).as_integer());
    return least_of(b_.reshape(found.id(), {rows_, count_ * group}), is_ordered);
  }

  NodeId least_of_groups(int64_t group) {
    const bool is_float = keys_.floats >= 0;
    const Reducer best = is_float ? Reducer::Max : Reducer::Min;
    const NodeId terms = is_float ? b_.cast(keys_.floats, compute_type(keys_.encoding.type)) : keys_.order;
    NodeId groups = in_chunks(terms, group, is_float ? Op::Max : Op::Min);
    if (size_ % group != 0 && keys_.may_sum_again && has_pairwise_sum(b_, terms)) {
      // Padding would part the sum from this reduction. The last group repeats its last element instead.
      const Shape sizes = b_.shape(groups);
      const Real place = real(positions_along(b_, sizes, 1)) * group + real(positions_along(b_, sizes, 2));
      groups = recomputed_at(b_, terms, map(Op::Min, {place, size_ - 1}).to(DType::Int64).id(),
                             in_rows(size_), true);
    }
    const NodeId found = b_.reduce(best, groups, {2});
    return is_float ? keys_.encoding.encode(b_, found) : found;
  }

  // A matrix as rows of chunks, padded with the identity of `best`.
  NodeId in_chunks(NodeId keys, int64_t chunk, Op best = Op::Min) {
    const int64_t rows = b_.shape(keys)[0];
    const int64_t size = b_.shape(keys)[1];
    const int64_t chunks = ceil_div(size, chunk);
    const DType type = b_.dtype(keys);
    const NodeId padding = b_.constant(identity_of(best, type), type, {rows, chunks * chunk - size});
    return b_.reshape(b_.concat({keys, padding}, 1), {rows, chunks, chunk});
  }

  NodeId as_matrix(NodeId chunks) { return b_.reshape(chunks, {rows_, b_[chunks].elements() / rows_}); }

  // Reads each row of a matrix at the places in that row of a tensor of rank 3.
  Gather in_rows(int64_t size) const {
    return {{Index::variable(0, rows_), Index::variable(3, size)}, {size}};
  }

  Real at(NodeId matrix, const Real& places) {
    return real(b_.gather(matrix, {places.to(DType::Int64).id()}, in_rows(b_.shape(matrix)[1])));
  }

  // The least keys of each row of a matrix.
  NodeId least_of(NodeId keys, bool is_ordered) {
    const Shape sizes = b_.shape(keys);
    const SortTask task{b_.dtype(keys), sizes[0], sizes[1], count_, is_ordered};
    return by_step(keys, cheapest_step(task, device_), is_ordered);
  }

  NodeId by_step(NodeId keys, const SortStep& step, bool is_ordered) {
    const Shape sizes = b_.shape(keys);
    if (step.method == SortStep::Method::Sort) return sort_held(b_, keys, {1}, count_);
    if (step.method == SortStep::Method::Select) {
      const NodeId least = sort_held(b_, keys, selection(keys_), count_);
      return is_ordered ? least_of(least, true) : least;
    }
    const NodeId chunks = in_chunks(keys, step.length);
    if (step.method == SortStep::Method::Chunks) {
      const int64_t count = b_.shape(chunks)[1];
      const NodeId least = least_of(b_.reshape(chunks, {sizes[0] * count, step.length}), false);
      return least_of(b_.reshape(least, {sizes[0], count * count_}), is_ordered);
    }
    NodeId runs = as_matrix(sort_held(b_, chunks, {2}, step.length));
    for (int64_t run = step.length; run < sizes[1]; run *= 2) runs = merged(runs, run);
    return b_.slice(runs, 1, 0, count_);
  }

  // Where each piece of a merge's result lies, for a tensor whose axis 1 runs over the pieces.
  struct Pieces {
    Real pair;    // the start of its two runs
    Real merged;  // how many of their keys have been merged when it ends
  };

  Pieces pieces_of(const Shape& sizes, int64_t run) {
    const Real start = real(positions_along(b_, sizes, 1)) * piece();
    return {start & -(2 * run), (start & (2 * run - 1)) + piece()};
  }

  // For each piece, how many keys the first run has given when it ends. This is a search along the *merge
  // path*, in rounds of several probes, since each round waits for memory.
  Real taken_from_first(NodeId runs, int64_t run) {
    const int64_t size = b_.shape(runs)[1];
    const int64_t pieces = size / piece();
    const bool is_idle = rows_ * pieces <= int64_t{4} * device_.multiprocessors;
    const int64_t rounds = ceil_div(bits_for(run), is_idle ? kProbeBitsIfIdle : kProbeBits);
    const int64_t bits = ceil_div(bits_for(run), rounds);
    const Shape sizes = {rows_, pieces, int64_t{1} << bits};
    const auto [pair, merged] = pieces_of(sizes, run);
    Real taken = real(b_.constant({}, DType::Int32, {rows_, pieces, 1}));
    for (int64_t round = rounds - 1; round >= 0; --round) {
      const int64_t step = int64_t{1} << (round * bits);
      const Real probe =
          real(b_.broadcast(taken.id(), sizes)) + (real(positions_along(b_, sizes, 2)) * step + (step - 1));
      const Real rival = pair + merged + (run - 1) - probe;
      const auto key = [&](const Real& place) {
        return at(runs, map(Op::Min, {map(Op::Max, {place, 0}), size - 1}));
      };
      const Real has_no_rival = rival >= map(Op::Min, {pair + 2 * run, size});
      const Real is_taken =
          (probe < map(Op::Min, {merged, run})) & (has_no_rival | (key(rival) >= key(pair + probe)));
      taken = taken + real(b_.reduce(Reducer::Sum, is_taken.to(DType::Int32).id(), {2})) * step;
    }
    return taken;
  }

  // Merges each two runs. A block reads its part of the first backwards, and then its part of the second.
  NodeId merged(NodeId runs, int64_t run) {
    const NodeId ends = taken_from_first(runs, run).id();
    const Shape sizes = {rows_, b_.shape(ends)[1], piece()};
    const NodeId earlier =
        b_.concat({b_.constant({}, DType::Int32, {rows_, 1, 1}), b_.slice(ends, 1, 0, sizes[1] - 1)}, 1);
    const auto [pair, merged] = pieces_of(sizes, run);
    const Real end = real(b_.broadcast(ends, sizes));
    const Real count = end - where(eq(merged, piece()), 0, real(b_.broadcast(earlier, sizes)));
    const Real place = real(positions_along(b_, sizes, 2));
    const Real source =
        where(place < count, pair + end - 1 - place, pair + merged - end + (run - piece()) + place);
    return as_matrix(sort_held(b_, at(runs, source).id(), {2, Sort::Kind::Merge}, piece()));
  }

  Builder& b_;
  SortKeys keys_;
  const Device& device_;
  int64_t rows_;
  int64_t size_;
  int64_t count_;
};

}  // namespace

NodeId positions_along(Builder& b, const Shape& sizes, int axis) {
  return b.cast(b.view(b.iota(sizes[axis]), sizes, {Index::variable(axis, sizes[axis])}), DType::Int32);
}

SortKeys packed_with(Builder& b, SortKeys keys, NodeId low, int64_t limit) {
  const bool is_narrow = keys.bits + bits_for(limit) <= 32;
  const DType type = is_narrow ? DType::Int32 : DType::Int64;
  keys.low_bits = is_narrow ? 32 - keys.bits : 32;
  keys.used_low_bits = bits_for(limit);
  const Real high = map(Op::ShiftLeft, {Real(b, keys.order).to(type), keys.low_bits});
  // The mask shows the compiler that the two words of an int64 are independent.
  keys.packed = (high | (is_narrow ? Real(b, low) : Real(b, low).to(type) & UINT32_MAX)).id();
  return keys;
}

NodeId order_part(Builder& b, const SortKeys& keys, NodeId packed) {
  if (keys.low_bits == 0) return packed;
  return map(Op::ShiftRight, {Real(b, packed), keys.low_bits}).to(DType::Int32).id();
}

NodeId low_part(Builder& b, const SortKeys& keys, NodeId packed) {
  const Real word = Real(b, packed).to(DType::Int32);
  return (keys.low_bits == 32 ? word : word & ((int64_t{1} << keys.low_bits) - 1)).id();
}

NodeId least_keys(Builder& b, const SortKeys& keys, const Least& wanted, const Device& device) {
  const auto [axis, count, is_ordered] = wanted;
  if (count == 1) return sort_held(b, keys.packed, {axis}, count);
  const Shape sizes = b.shape(keys.packed);
  const int64_t size = sizes[axis];
  const SortTask task{b.dtype(keys.packed), element_count(sizes) / size, size, count, is_ordered};
  const Grouping grouping = has_pairwise_sum(b, keys.order) ? Grouping::PairwiseSums : Grouping::Elements;
  const SortStep step = cheapest_step(task, device, keys.bits <= 32 ? grouping : Grouping::None);
  const bool counts =
      keys.bins > 0 && keys.bins <= piece_length(task.key_type, device) && counting_pays(task, step, device);
  if (!counts && step.method == SortStep::Method::Sort) return sort_held(b, keys.packed, {axis}, count);

  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());  // which is its own inverse
  SortKeys rows = keys;
  for (NodeId* node : {&rows.order, &rows.packed, &rows.floats})
    if (*node >= 0) *node = b.reshape(b.permute(*node, order), {task.rows, size});
  LongSort sort(b, rows, count, device);
  const bool runs = keys.bits <= 32 && keys.may_sum_again &&
                    needs_running_top_k(task, step, source_bytes(b, keys.order), device);
  const NodeId least = runs     ? sort.by_running(running_chunks(task, device), is_ordered)
                       : counts ? b.slice(sort.by_counting(), 1, 0, count)
                                : sort.least(step, is_ordered);
  Shape moved = sizes;
  moved[axis] = moved.back();
  moved.back() = count;
  return b.permute(b.reshape(least, moved), order);
}

NodeId least_positions(Builder& b, const SortKeys& keys, const Least& wanted, const Device& device) {
  const Shape sizes = b.shape(keys.order);
  const SortKeys packed = packed_with(b, keys, positions_along(b, sizes, wanted.axis), sizes[wanted.axis]);
  return low_part(b, packed, least_keys(b, packed, wanted, device));
}

}  // namespace fusewright
