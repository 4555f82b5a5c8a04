// Collectives: reductions and scans over the threads of a warp, a block and a cluster, K values at a time.
// A mask is a set of bits of threadIdx.x, and groups the threads that differ only in those bits. All threads
// of a group get bitwise equal totals.

// @helper combinations
// The number of threads in a mask's group.
DEVICE constexpr int combinations(u32 mask) { return mask == 0 ? 1 : 2 * combinations(mask & (mask - 1)); }

// @helper thread_bits
// The thread's number within its group: the bits of threadIdx.x under the mask, packed together.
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
// A butterfly reduction over the lanes of a warp that differ only in the mask `Lanes`.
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

// @helper Phase
// The layout of one shared-memory phase: threads `publish` their values, wait, and `collect` the total.
// Threads that differ only in `Replicated` hold equal values. Those that differ in `Reduced`, and the blocks
// of the cluster, hold the *parts* of one total. The other bits, `kKept`, tell independent totals apart.
template <int Threads, u32 Replicated, u32 Reduced, int Cluster>
struct Phase {
  static constexpr u32 kReplicated = Replicated, kKept = (Threads - 1) & ~(Replicated | Reduced);
  static constexpr int kCluster = Cluster, kParts = combinations(Reduced) * Cluster,
                       kGroups = combinations(kKept);
  // With many parts, the lanes in `kReaders` each read some of them, and combine those by shuffles.
  static constexpr u32 kLowestLane = Replicated & (0 - Replicated);
  static constexpr u32 kReaders = kParts <= 4 ? 0 : Replicated & 31 & (kLowestLane * kParts - 1);

  static DEVICE int own_part() {
    return blockIdx.x % Cluster * combinations(Reduced) + thread_bits<Reduced>();
  }
  static DEVICE int location(int k, int part) { return (k * kParts + part) * kGroups + thread_bits<kKept>(); }
};

// @helper publish
template <class P, class Stored, class T, int K>
DEVICE void publish(Stored* buffer, const T (&values)[K]) {
  if (thread_bits<P::kReplicated>() != 0) return;
  UNROLL for (int k = 0; k < K; ++k) shared_store(buffer + P::location(k, P::own_part()), Stored(values[k]));
}

// @helper publish_to_cluster
// Sends the thread's part to every block. Threads with equal values send to different blocks.
template <class P, class Stored, class T, int K>
DEVICE void publish_to_cluster(Stored* buffer, const T (&values)[K], u64* mbarrier) {
  UNROLL for (int first = 0; first < P::kCluster; first += combinations(P::kReplicated)) {
    const int peer = first + thread_bits<P::kReplicated>();
    if (peer >= P::kCluster) break;
    UNROLL for (int k = 0; k < K; ++k)
        send_to_peer(buffer + P::location(k, P::own_part()), peer, Stored(values[k]), mbarrier);
  }
}

// @helper collect
template <class Op, class P, class Stored, class T, int K>
DEVICE void collect(T (&values)[K], const Stored* buffer) {
  UNROLL for (int first = 0; first < P::kParts; first += combinations(P::kReaders)) {
    UNROLL for (int k = 0; k < K; ++k) {
      const T part = shared_load(buffer + P::location(k, first + thread_bits<P::kReaders>()));
      values[k] = first == 0 ? part : Op::apply(values[k], part);
    }
  }
  combine_lanes<Op, P::kReaders>(values);
}

// @helper collect_scan
// Combines `totals` like collect, and adds the earlier parts to `before`.
template <class Op, class P, class Stored, class T, int K>
DEVICE void collect_scan(T (&totals)[K], T (&before)[K], const Stored* buffer, T identity) {
  T earlier[K];
  fill(earlier, identity);
  fill(totals, identity);
  UNROLL for (int first = 0; first < P::kParts; first += combinations(P::kReaders)) {
    const int part = first + thread_bits<P::kReaders>();
    UNROLL for (int k = 0; k < K; ++k) {
      const T value = shared_load(buffer + P::location(k, part));
      totals[k] = Op::apply(totals[k], value);
      if (part < P::own_part()) earlier[k] = Op::apply(earlier[k], value);
    }
  }
  combine_lanes<Op, P::kReaders>(totals);
  combine_lanes<Op, P::kReaders>(earlier);
  UNROLL for (int k = 0; k < K; ++k) before[k] = Op::apply(earlier[k], before[k]);
}
