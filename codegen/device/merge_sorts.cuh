// Merge sorts of integer keys, over the threads of a block and the blocks of a cluster. A thread's sorted
// keys are its *column*, and a run is the columns of adjacent threads. Each level merges pairs of runs
// through shared memory, with work that does not grow with their length, as a network's does.
//
// Take the columns of two runs in the order of their first keys. The keys of thread t's new column then lie
// in four: the last of each run among the first t + 1, and the next of each.
// scheduler/tiling/sorts.cpp counts the same steps, and sizes the buffer.

// @helper MergeBuffer
// The layout of the buffer. Key k of all columns is its row k, so that a warp's accesses spread over the
// banks. Four *edge* columns follow those of the threads: the one before each run, and the one after each.
template <int Block>
struct MergeBuffer {
  static constexpr int kBefore = Block, kAfter = Block + 2, kEdges = 4, kPitch = Block + kEdges + 1;
};

// @helper merge_bitonic
// Sorts each `Run` keys, which are a rotation of a bitonic sequence. `Run` need not be a power of two.
template <int Run, class T, int N>
DEVICE void merge_bitonic(T (&keys)[N]) {
  if constexpr (Run % 2 == 0) {
    UNROLL for (int k = 0; k < N; ++k) {
      if (k % Run < Run / 2) compare_exchange(keys[k], keys[k + Run / 2]);
    }
    merge_bitonic<Run / 2>(keys);
  } else if constexpr (Run > 1) {
    UNROLL for (int first = 0; first < N; first += Run) {
      T part[Run];
      UNROLL for (int k = 0; k < Run; ++k) part[k] = keys[first + k];
      sort_registers<Run>(part);
      UNROLL for (int k = 0; k < Run; ++k) keys[first + k] = part[k];
    }
  }
}

// @helper store_column
template <class Team, class T, int N>
DEVICE void store_column(const T (&keys)[N], T* buffer) {
  UNROLL for (int k = 0; k < N; ++k)
      shared_store(buffer + k * MergeBuffer<Team::kBlock>::kPitch + threadIdx.x, keys[k]);
}

// @helper merge_columns
// Gives the thread column `place` of the merge of two runs, which follow one another from column `start` on.
template <class Team, class T, int N>
DEVICE void merge_columns(T (&keys)[N], const T* buffer, int start, int first, int second, int place) {
  using Layout = MergeBuffer<Team::kBlock>;
  constexpr int kStride = Team::kStride;
  const T *a = buffer + start, *b = a + first * kStride;
  const int taken = place + 1;
  int low = taken > second ? taken - second : 0, high = taken < first ? taken : first;
  while (low < high) {
    const int middle = (low + high) >> 1;
    if (shared_load(a + middle * kStride) <= shared_load(b + (place - middle) * kStride)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const int of_b = taken - low;
  const T* last_a = low > 0 ? a + (low - 1) * kStride : buffer + Layout::kBefore;
  const T* last_b = of_b > 0 ? b + (of_b - 1) * kStride : buffer + Layout::kBefore + 1;
  const T* next_a = low < first ? a + low * kStride : buffer + Layout::kAfter;
  const T* next_b = of_b < second ? b + of_b * kStride : buffer + Layout::kAfter + 1;
  // The lesser half of the last columns belongs to earlier threads.
  UNROLL for (int k = 0; k < N; ++k) {
    const int row = k * Layout::kPitch, mirror = (N - 1 - k) * Layout::kPitch;
    const T left = op_max(shared_load(last_a + row), shared_load(last_b + mirror));
    keys[k] = op_min(left, op_min(shared_load(next_a + row), shared_load(next_b + mirror)));
  }
  merge_bitonic<N>(keys);
}

// @helper merge_threads
// Joins the runs of `First` threads into one for each team of the block.
template <class Team, int First, class T, int N>
DEVICE void merge_threads(T (&keys)[N], T* buffer) {
  using Layout = MergeBuffer<Team::kBlock>;
  block_barrier();
  for (int k = threadIdx.x; k < N * Layout::kEdges; k += Team::kBlock) {
    const int column = Layout::kBefore + k % Layout::kEdges;
    shared_store(buffer + k / Layout::kEdges * Layout::kPitch + column,
                 column < Layout::kAfter ? ~kLastKey<T> : kLastKey<T>);
  }
  NO_UNROLL for (int run = First; run < Team::kThreads; run *= 2) {
    store_column<Team>(keys, buffer);
    block_barrier();
    const int place = Team::rank() & (2 * run - 1);
    merge_columns<Team>(keys, buffer, threadIdx.x - place * Team::kStride, run, run, place);
    block_barrier();
  }
}

// @helper count_first_columns
// For two runs of `run` columns each, which follow one another from the cluster's column `start` on: how many
// of their first `taken` columns are the first run's. Each half of a warp answers for its own `taken`, by
// rounds of 16 probes, since another block's memory is slow to answer.
template <int Block, class T>
DEVICE int count_first_columns(const T* buffer, int start, int run, int taken) {
  const auto head = [&](u32 column) { return cluster_load(buffer + column % Block, column / Block); };
  const int limit = taken < run ? taken : run;
  int count = taken > run ? taken - run : 0;
  NO_UNROLL for (int span = run; span > 0;) {
    const int step = span / 17 + 1, probe = count + (threadIdx.x % 16 + 1) * step - 1;
    int passed[1] = {probe < limit && head(start + probe) <= head(start + run + taken - 1 - probe)};
    combine_lanes<Add, 15>(passed);
    count += passed[0] * step;
    span = step - 1;
  }
  return count;
}

// @helper merge_blocks
// Joins the runs of the cluster's blocks into one. In each level a block copies the columns that it needs of
// both runs, with their neighbours as its edges, and merges them as a block does.
template <class Team, int Cluster, class T, int N>
DEVICE void merge_blocks(T (&keys)[N], T* buffer, int* counts) {
  constexpr int kBlock = Team::kBlock;
  using Layout = MergeBuffer<kBlock>;
  constexpr int kEdgeKeys = N * Layout::kEdges, kOwnEdgeKeys = (kEdgeKeys + kBlock - 1) / kBlock;
  const int thread = threadIdx.x, own = blockIdx.x % Cluster * kBlock;
  NO_UNROLL for (int run = kBlock; run < Cluster * kBlock; run *= 2) {
    const int earlier = own & (2 * run - 1), start = own - earlier;
    store_column<Team>(keys, buffer);
    publish_to_peers();
    if (thread < 32) {
      const int count = count_first_columns<kBlock>(buffer, start, run, earlier + thread / 16 * kBlock);
      if (thread % 16 == 0) shared_store(counts + thread / 16, count);
    }
    block_barrier();
    const int from_a = shared_load(counts), first = shared_load(counts + 1) - from_a;
    const int from_b = earlier - from_a, second = kBlock - first;
    const u32 source = start + (thread < first ? from_a + thread : run + from_b + thread - first);
    UNROLL for (int k = 0; k < N; ++k) keys[k] =
        cluster_load(buffer + source % kBlock, source / kBlock, k * Layout::kPitch);
    const bool is_b = thread & 1, is_after = thread & 2;
    const int neighbour = (is_b ? from_b : from_a) + (is_after ? (is_b ? second : first) : -1);
    const u32 column = start + (is_b ? run : 0) + neighbour;
    T edges[kOwnEdgeKeys];
    UNROLL for (int k = 0; k < kOwnEdgeKeys; ++k) {
      const int row = (k * kBlock + thread) / Layout::kEdges;
      edges[k] = is_after ? kLastKey<T> : ~kLastKey<T>;
      if (row < N && neighbour >= 0 && neighbour < run)
        edges[k] = cluster_load(buffer + row * Layout::kPitch + column % kBlock, column / kBlock);
    }
    cluster_barrier();
    store_column<Team>(keys, buffer);
    UNROLL for (int k = 0; k < kOwnEdgeKeys; ++k) {
      const int row = (k * kBlock + thread) / Layout::kEdges;
      if (row < N)
        shared_store(buffer + row * Layout::kPitch + Layout::kBefore + thread % Layout::kEdges, edges[k]);
    }
    block_barrier();
    merge_columns<Team>(keys, buffer, 0, first, second, thread);
    block_barrier();
  }
}

// @helper merge_sort_row
// Sorts the row of a team, or of a cluster of blocks that are one team each. A thread holds vectors of
// `Vector` keys, as a tile lays them out, and pads them to a column of `Padded`. A network makes the first
// runs, of `First` threads.
template <class Team, int Cluster, int Vector, int Padded, int First, class T, int N>
DEVICE void merge_sort_row(T (&row)[N], T* buffer, int* counts = nullptr) {
  constexpr int kThreads = Team::kThreads;
  const auto at = [&](u32 position) {
    return buffer + Team::template location<T>(kThreads * Padded, position);
  };
  T keys[Padded];
  UNROLL for (int k = 0; k < Padded; ++k) keys[k] = k < N ? row[k % N] : kLastKey<T>;
  sort_registers<Padded>(keys);
  if constexpr (First > 1) sort_threads<SortTeam<Team::kBlock, Team::kStride, First>, First>(keys, buffer);
  merge_threads<Team, First>(keys, buffer);
  if constexpr (Cluster > 1) merge_blocks<Team, Cluster>(keys, buffer, counts);
  UNROLL for (int k = 0; k < Padded; ++k) shared_store(at(Team::rank() * Padded + k), keys[k]);
  if constexpr (Cluster > 1) {
    // The blocks take turns along the row. Each fetches its own keys, adjacent ones by adjacent threads.
    publish_to_peers();
    UNROLL for (int k = 0; k < N; ++k) {
      const u32 group = (k / Vector * Cluster + blockIdx.x % Cluster) * Vector + k % Vector;
      row[k] = cluster_load(at(group % Padded * kThreads + threadIdx.x), group / Padded);
    }
    cluster_barrier();
    if constexpr (Vector == 1) return;
    UNROLL for (int k = 0; k < N; ++k) shared_store(at(k * kThreads + threadIdx.x), row[k]);
  }
  block_barrier();
  UNROLL for (int k = 0; k < N; ++k) row[k] =
      shared_load(at((k / Vector * kThreads + Team::rank()) * Vector + k % Vector));
}
