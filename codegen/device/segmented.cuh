// Segmented reductions. Row r is the values from splits[r] up to splits[r + 1]. The splits come from the
// user: whatever they hold, no access leaves its tensor.

// @helper entry
template <class T>
DEVICE T entry(const T* p) {
  return get(load<1, sizeof(T)>(p), 0);
}

// @helper count_splits
// How many splits are at most `position`, by binary search. The answer is known to lie in [low, high].
template <class Count, class Split, class Index>
DEVICE Count count_splits(const Split* splits, Index stride, i64 position, Count low, Count high) {
  NO_UNROLL while (low < high) {
    const Count middle = low + ((high - low) >> 1);
    if (entry(splits + middle * stride) <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// @helper lanes_where count_lanes
#ifdef __CUDA_ARCH__
DEVICE u32 lanes_where(bool holds) { return __ballot_sync(~0u, holds); }
DEVICE int count_lanes(u32 lanes) { return __popc(lanes); }
#else
DEVICE u32 lanes_where(bool holds) {
  i64 lanes[1] = {i64(holds) << threadIdx.x % 32};
  combine_lanes<Add, 31>(lanes);
  return u32(lanes[0]);
}
DEVICE int count_lanes(u32 lanes) {
  int count = 0;
  for (; lanes != 0; lanes &= lanes - 1) ++count;
  return count;
}
#endif

// @helper fold_alone
// One thread reduces every `step`th entry of a column in [first, end), with its loads in batches.
template <class Op, class Index, class T>
DEVICE T fold_alone(const T* column, Index stride, Index first, Index end, int step, T identity) {
  constexpr int kBatch = 64 / sizeof(T);
  T total = identity;
  NO_UNROLL for (; first < end; first += kBatch * step) {
    T batch[kBatch];
    UNROLL for (int k = 0; k < kBatch; ++k) {
      batch[k] = first + k * step < end ? entry(column + (first + k * step) * stride) : identity;
    }
    UNROLL for (int k = 1; k < kBatch; ++k) batch[0] = Op::apply(batch[0], batch[k]);
    total = Op::apply(total, batch[0]);
  }
  return total;
}

// @helper fold
// Each lane reduces its own range of a column. If only a few ranges are long, the whole warp reduces each of
// those in turn, so every lane must make the call.
template <class Op, class Index, class T>
DEVICE T fold(const T* column, Index stride, Index first, Index end, T identity) {
  constexpr int kLong = 128, kFew = 8;
  const int lane = threadIdx.x % 32;
  u32 helped = lanes_where(end - first > kLong);
  if (count_lanes(helped) > kFew) helped = 0;
  T total = fold_alone<Op>(column, stride, first, helped >> lane & 1 ? first : end, 1, identity);
  NO_UNROLL for (; helped != 0; helped &= helped - 1) {
    const int owner = count_lanes(~helped & (helped - 1));
    const T* theirs = (const T*)shuffle(u64(column), owner);
    const Index from = shuffle(first, owner), to = shuffle(end, owner);
    T part[1] = {fold_alone<Op>(theirs, stride, from + lane, to, 32, identity)};
    combine_lanes<Op, 31>(part);
    if (lane == owner) total = part[0];
  }
  return total;
}

// @helper find_open_row
// A chunk's *open row*: the last that starts before `position`, or -1. The first warp does a 32-way search.
template <class Index, class Split>
DEVICE void find_open_row(Index* location, const Split* splits, Index stride, Index rows, Index position) {
  if (threadIdx.x >= 32) return;
  Index low = 0, high = rows + 1;
  NO_UNROLL while (low < high) {
    const Index gap = (high - low + 31) >> 5, place = low + Index(threadIdx.x + 1) * gap - 1;
    low += gap * count_lanes(lanes_where(place < high && entry(splits + place * stride) < position));
    high = op_min(high, low + gap - 1);
  }
  if (threadIdx.x == 0) shared_store(location, low - 1);
}

// @helper RowTree
// A radix-16 reduction tree in shared memory over a block's chunk of values, stored level by level from the
// leaves. A row of any length is then at most 76 nodes. Each column has its own tree, of `TreeSize` entries.
template <class Op, int Chunk, int Columns, int TreeSize>
struct RowTree {
  // Where a node is stored. The padding avoids bank conflicts between threads that read 16 nodes each.
  static DEVICE int place(int node) { return node + (node >> 5) * 4; }

  template <int Threads, int Base = 0, int Nodes = Chunk, class T>
  static DEVICE void build(T* trees) {
    block_barrier();
    if constexpr (Nodes > 16) {
      UNROLL for (int first = 0; first < Nodes / 16 * Columns; first += Threads) {
        const u32 job = first + threadIdx.x;
        if (job >= Nodes / 16 * Columns) break;
        T* tree = trees + job % Columns * TreeSize;
        const T* children = tree + place(Base + job / Columns * 16);
        T total = shared_load(children);
        UNROLL for (int k = 1; k < 16; ++k) total = Op::apply(total, shared_load(children + k));
        shared_store(tree + place(Base + Nodes + job / Columns), total);
      }
      build<Threads, Base + Nodes, Nodes / 16>(trees);
    }
  }

  template <class T>
  static DEVICE T sweep(const T* nodes, int count, T total) {
    UNROLL for (int k = 0; k < 16; ++k) {
      if (k < count) total = Op::apply(total, shared_load(nodes + k));
    }
    return total;
  }

  // Reduces the nodes in [low, high): whole groups of 16 from the level above, and the rest from this one.
  template <int Base = 0, int Nodes = Chunk, class T>
  static DEVICE T combine(const T* tree, int low, int high, T total) {
    if constexpr (Nodes <= 16) {
      return sweep(tree + place(Base + low), high - low, total);
    } else {
      const int stop = op_min((low + 15) & ~15, high), resume = op_max(high & ~15, stop);
      total = sweep(tree + place(Base + low), stop - low, total);
      total = sweep(tree + place(Base + resume), high - resume, total);
      return stop < resume ? combine<Base + Nodes, Nodes / 16>(tree, stop >> 4, resume >> 4, total) : total;
    }
  }

  // `Team` threads divide up the rows that overlap the chunk. The open row began in an earlier chunk, so its
  // partial result goes to row `rows + chunk`, for a second kernel to add.
  template <int Team, class T, class Split, class Index>
  static DEVICE void write_rows(T* out, Index out_stride, const T* tree, T identity, const Split* splits,
                                Index stride, Index rows, Index open_row, Index chunk, Index values,
                                int member) {
    const Index begin = chunk * Chunk, end = op_min(begin + Chunk, values);
    const auto inside = [&](Index k) {
      const Split split = entry(splits + op_min(k, rows) * stride);
      return split < begin ? -1 : int((split < end ? Index(split) : end) - begin);
    };
    Index row = op_max(open_row, Index(0)) + member;
    int start = inside(row), stop = inside(row + 1);
    NO_UNROLL while (row < rows && start < end - begin && (start >= 0 || row == open_row)) {
      const int next_start = inside(row + Team), next_stop = inside(row + Team + 1), low = op_max(start, 0);
      if (low < stop) {
        const T total[1] = {combine(tree, low, stop, identity)};
        store<sizeof(T)>(out + (start < 0 ? rows + chunk : row) * out_stride, pack<T>(total));
      }
      row += Team, start = next_start, stop = next_stop;
    }
  }
};
