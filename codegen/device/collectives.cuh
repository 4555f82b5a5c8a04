// Reductions and scans over the threads of a warp, a block and a cluster. Each thread brings K values.
// A mask is a set of bits of the thread's index. Every thread ends with the same bits as its partners.

// @helper combinations
DEVICE constexpr int combinations(u32 mask) { return mask == 0 ? 1 : 2 * combinations(mask & (mask - 1)); }

// @helper thread_bits
// The bits of the thread's index that lie in the mask, moved together.
template <u32 Mask>
DEVICE int thread_bits() {
  if constexpr (Mask == 0) {
    return 0;
  } else {
    constexpr u32 kLowest = Mask & (0 - Mask), kRun = Mask & ~(Mask + kLowest);
    return (threadIdx.x & kRun) / kLowest + thread_bits<(Mask & ~kRun)>() * combinations(kRun);
  }
}

// @helper fill
template <class T, int K>
DEVICE void fill(T (&values)[K], T value) {
  UNROLL for (int k = 0; k < K; ++k) values[k] = value;
}

// @helper combine_lanes
template <class Op, u32 Lanes, class T, int K>
DEVICE void combine_lanes(T (&values)[K]) {
  UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    if (!(Lanes & bit)) continue;
    UNROLL for (int k = 0; k < K; ++k) values[k] = Op::apply(values[k], shuffle_xor(values[k], bit));
  }
}

// @helper scan_lanes
// Combines `totals` like combine_lanes, and adds those of the earlier lanes to `before`.
template <class Op, u32 Lanes, class T, int K>
DEVICE void scan_lanes(T (&totals)[K], T (&before)[K]) {
  UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    if (!(Lanes & bit)) continue;
    UNROLL for (int k = 0; k < K; ++k) {
      const T other = shuffle_xor(totals[k], bit);
      if (threadIdx.x & bit) before[k] = Op::apply(other, before[k]);
      totals[k] = Op::apply(totals[k], other);
    }
  }
}

// @helper Round
// One round through shared memory. Threads that differ only in `Agreeing` hold the same values; those
// that differ in `Apart`, and the blocks of the cluster, hold the parts that are to be combined.
template <int Threads, u32 Agreeing, u32 Apart, int Cluster>
struct Round {
  static constexpr u32 kAgreeing = Agreeing, kKept = (Threads - 1) & ~(Agreeing | Apart);
  static constexpr int kCluster = Cluster, kParts = combinations(Apart) * Cluster,
                       kGroups = combinations(kKept);
  // The lanes that share out the reading of the parts.
  static constexpr u32 kLowestLane = Agreeing & (0 - Agreeing);
  static constexpr u32 kReaders = kParts <= 4 ? 0 : Agreeing & 31 & (kLowestLane * kParts - 1);

  static DEVICE int own_part() { return blockIdx.x % Cluster * combinations(Apart) + thread_bits<Apart>(); }
  static DEVICE int slot(int k, int part) { return (k * kParts + part) * kGroups + thread_bits<kKept>(); }
};

// @helper publish
template <class R, class Slot, class T, int K>
DEVICE void publish(Slot* slots, const T (&values)[K]) {
  if (thread_bits<R::kAgreeing>() != 0) return;
  UNROLL for (int k = 0; k < K; ++k) shared_store(slots + R::slot(k, R::own_part()), Slot(values[k]));
}

// @helper publish_to_cluster
template <class R, class Slot, class T, int K>
DEVICE void publish_to_cluster(Slot* slots, const T (&values)[K], u64* box) {
  UNROLL for (int first = 0; first < R::kCluster; first += combinations(R::kAgreeing)) {
    const int peer = first + thread_bits<R::kAgreeing>();
    if (peer >= R::kCluster) break;
    UNROLL for (int k = 0; k < K; ++k) send(slots + R::slot(k, R::own_part()), peer, Slot(values[k]), box);
  }
}

// @helper collect
template <class Op, class R, class Slot, class T, int K>
DEVICE void collect(T (&values)[K], const Slot* slots) {
  UNROLL for (int first = 0; first < R::kParts; first += combinations(R::kReaders)) {
    UNROLL for (int k = 0; k < K; ++k) {
      const T part = shared_load(slots + R::slot(k, first + thread_bits<R::kReaders>()));
      values[k] = first == 0 ? part : Op::apply(values[k], part);
    }
  }
  combine_lanes<Op, R::kReaders>(values);
}

// @helper collect_scan
// Combines `totals` like collect, and adds the earlier parts to `before`.
template <class Op, class R, class Slot, class T, int K>
DEVICE void collect_scan(T (&totals)[K], T (&before)[K], const Slot* slots, T identity) {
  T earlier[K];
  fill(earlier, identity);
  fill(totals, identity);
  UNROLL for (int first = 0; first < R::kParts; first += combinations(R::kReaders)) {
    const int part = first + thread_bits<R::kReaders>();
    UNROLL for (int k = 0; k < K; ++k) {
      const T value = shared_load(slots + R::slot(k, part));
      totals[k] = Op::apply(totals[k], value);
      if (part < R::own_part()) earlier[k] = Op::apply(earlier[k], value);
    }
  }
  combine_lanes<Op, R::kReaders>(totals);
  combine_lanes<Op, R::kReaders>(earlier);
  UNROLL for (int k = 0; k < K; ++k) before[k] = Op::apply(earlier[k], before[k]);
}

// @helper repivot_exponentials
// Each of the three moves the second result of a pair from the pivot `from` to the pivot `to`.
template <class T>
DEVICE T repivot_exponentials(T sum, T from, T to) {
  return sum * exp_of_nonpositive(from - to);
}

// @helper repivot_squares
template <class T, class Count>
DEVICE T repivot_squares(T sum, T from, T to, Count count) {
  return op_fma(T(count) * (from - to), from - to, sum);
}

// @helper repivot_position
template <class Position, class T>
DEVICE Position repivot_position(Position position, T from, T to, Position nowhere) {
  return from == to || from != from ? position : nowhere;
}
