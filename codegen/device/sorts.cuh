// Sorts of integer keys that a team of threads holds in registers, by bitonic networks. A *run* is a sorted
// sequence. Comparing each key of one run with its mirror image in another parts them into the lesser and the
// greater keys. Each half is then bitonic, and a *merge* sorts it by comparing at distances that halve.
// scheduler/tiling/sorts.cpp counts the same stages, and sizes the buffer.

// @helper SortTeam
// The `Threads` threads that share a row. They lie `Stride` apart in a block of `Block`.
template <int Block, int Stride, int Threads>
struct SortTeam {
  static constexpr int kBlock = Block, kStride = Stride, kThreads = Threads;

  static DEVICE int rank() { return threadIdx.x / Stride % Threads; }
  // Where shared memory holds a position of the team's row. A gap after each 128 bytes spreads the banks.
  template <class T>
  static DEVICE u32 location(u32 length, u32 position) {
    const u32 dense = (threadIdx.x / (Stride * Threads) * length + position) * Stride + threadIdx.x % Stride;
    return dense + dense / (128 / sizeof(T));
  }
};

// @helper kLastKey
// What fills the places that hold no key.
template <class T>
constexpr T kLastKey = T(~u64(0) >> (65 - 8 * sizeof(T)));

// @helper compare_exchange
template <class T>
DEVICE void compare_exchange(T& low, T& high) {
  const T a = low, b = high;
  low = b < a ? b : a;
  high = b < a ? a : b;
}

// @helper merge_registers
// The stages of a merge at the distances from `First` down to `Last`, among the first `Count` keys.
template <int Count, int First, int Last, class T, int N>
DEVICE void merge_registers(T (&keys)[N]) {
  if constexpr (First >= Last) {
    UNROLL for (int k = 0; k < Count; ++k) {
      if (!(k & First)) compare_exchange(keys[k], keys[k | First]);
    }
    merge_registers<Count, First / 2, Last>(keys);
  }
}

// @helper sort_registers
// Makes runs of `Run` keys by Batcher's odd-even merges, which take fewer comparisons than bitonic ones.
template <int Run, int Half = 1, int Gap = 1, class T, int N>
DEVICE void sort_registers(T (&keys)[N]) {
  if constexpr (Half < Run) {
    UNROLL for (int k = 0; k < N - Gap; ++k) {
      const bool is_lower = (k / Gap % 2 == 0) == (Gap == Half);
      if (is_lower && k / (2 * Half) == (k + Gap) / (2 * Half)) compare_exchange(keys[k], keys[k + Gap]);
    }
    sort_registers<Run, (Gap > 1 ? Half : 2 * Half), (Gap > 1 ? Gap / 2 : 2 * Half)>(keys);
  }
}

// @helper prune_registers
// Of the runs in the first `Count` keys, leaves one with the least keys.
template <int Count, int Run, class T, int N>
DEVICE void prune_registers(T (&keys)[N]) {
  if constexpr (Count > Run) {
    UNROLL for (int k = 0; k < Count / 2; ++k) compare_exchange(keys[k], keys[Count - 1 - k]);
    merge_registers<Count / 2, Run / 2, 1>(keys);
    prune_registers<Count / 2, Run>(keys);
  }
}

// @helper compare_threads
// Compares each of the first `Count` keys with key `k ^ Mirror` of the thread whose rank differs by `mask`.
template <class Team, int Count, int Mirror, class T, int N>
DEVICE void compare_threads(T (&keys)[N], int mask, bool keeps_greater, T* buffer) {
  const auto keep = [&](T own, T other) { return (other < own) != keeps_greater ? other : own; };
  const int distance = mask * Team::kStride;
  if (Team::kStride * Team::kThreads > 32 && distance >= 32) {
    block_barrier();
    UNROLL for (int k = 0; k < Count; ++k)
        shared_store(buffer + k * Team::kBlock + threadIdx.x, keys[k ^ Mirror]);
    block_barrier();
    UNROLL for (int k = 0; k < Count; ++k) keys[k] =
        keep(keys[k], shared_load(buffer + k * Team::kBlock + (threadIdx.x ^ distance)));
  } else {
    T others[Count];
    UNROLL for (int k = 0; k < Count; ++k) others[k] = shuffle_xor(keys[k ^ Mirror], distance);
    UNROLL for (int k = 0; k < Count; ++k) keys[k] = keep(keys[k], others[k]);
  }
}

// @helper sort_threads
// Joins the runs of `Threads` adjacent threads into one. The loops stay rolled, to keep the code small.
template <class Team, int Threads, class T, int N>
DEVICE void sort_threads(T (&keys)[N], T* buffer) {
  NO_UNROLL for (int half = 1; half < Threads; half *= 2) {
    compare_threads<Team, N, N - 1>(keys, 2 * half - 1, Team::rank() & half, buffer);
    NO_UNROLL for (int bit = half / 2; bit > 0; bit /= 2)
        compare_threads<Team, N, 0>(keys, bit, Team::rank() & bit, buffer);
    merge_registers<N, N / 2, 1>(keys);
  }
}

// @helper prune_threads
// Of the team's runs, leaves one with the least keys. A run starts in `First` threads with `Count` keys each.
// Each round parts two runs, and spreads the lesser half over the threads of both, so the work halves too.
// A run then lies in `Holders` threads. The bit of the rank that a round adds becomes the lowest of the
// position, above those of the registers. With one key left in each thread, the rounds make copies instead.
template <class Team, int Count, int First, int Holders = First, int Round = First, class T, int N>
DEVICE void prune_threads(T (&keys)[N], T* buffer) {
  if constexpr (Round < Team::kThreads) {
    constexpr int kKept = (Count + 1) / 2;
    compare_threads<Team, kKept, Count - 1>(keys, Round | (Holders - 1), false, buffer);
    UNROLL for (int bit = First / 2; bit > 0; bit /= 2)
        compare_threads<Team, kKept, 0>(keys, bit, Team::rank() & bit, buffer);
    UNROLL for (int bit = First; bit < Holders; bit *= 2)
        compare_threads<Team, kKept, 0>(keys, bit, Team::rank() & bit, buffer);
    if constexpr (Count > 1) {
      // The two threads hold their keys in opposite orders.
      compare_threads<Team, kKept, kKept - 1>(keys, Round, Team::rank() & Round, buffer);
      merge_registers<kKept, kKept / 2, 1>(keys);
    }
    prune_threads<Team, kKept, First, (Count > 1 ? 2 * Holders : Holders), 2 * Round>(keys, buffer);
  }
}

// @helper sort_row
// Leaves the least `Run` keys of the team's row at its first positions, in order. A thread holds vectors of
// `Vector` keys, as a tile lays them out. `Padded` is their number, rounded up to a power of two.
template <class Team, int Vector, int Padded, int Run, class T, int N>
DEVICE void sort_row(T (&row)[N], T* buffer = nullptr) {
  constexpr int kOwn = Run < Padded ? Run : Padded, kFirst = Run / kOwn;
  constexpr int kHolders = Run < Team::kThreads ? Run : Team::kThreads, kLeft = Run / kHolders;
  T keys[Padded];
  UNROLL for (int k = 0; k < Padded; ++k) keys[k] = k < N ? row[k % N] : kLastKey<T>;
  sort_registers<kOwn>(keys);
  prune_registers<Padded, kOwn>(keys);
  if constexpr (kFirst > 1) sort_threads<Team, kFirst>(keys, buffer);
  prune_threads<Team, kOwn, kFirst>(keys, buffer);
  if constexpr (Team::kThreads == 1 || Run == Vector * Team::kThreads && N == Vector) {
    UNROLL for (int k = 0; k < N; ++k) row[k] = k < Run ? keys[k] : kLastKey<T>;
  } else {
    int holder = Team::rank() % kFirst;
    UNROLL for (int bit = kFirst; bit < kHolders; bit *= 2) holder = 2 * holder + Team::rank() / bit % 2;
    block_barrier();
    if (Team::rank() < kHolders) {
      UNROLL for (int k = 0; k < kLeft; ++k)
          shared_store(buffer + Team::template location<T>(Run, holder * kLeft + k), keys[k]);
    }
    block_barrier();
    UNROLL for (int k = 0; k < N; ++k) {
      const int slot = k / Vector * Team::kThreads * Vector,
                position = slot + Team::rank() * Vector + k % Vector;
      row[k] = kLastKey<T>;
      if (slot < Run && position < Run)
        row[k] = shared_load(buffer + Team::template location<T>(Run, position));
    }
  }
}

// @helper merge_row
// Likewise sorts a row that descends and then ascends.
template <class Team, int Vector, int Padded, class T, int N>
DEVICE void merge_row(T (&row)[N], T* buffer = nullptr) {
  T keys[Padded];
  UNROLL for (int k = 0; k < Padded; ++k) keys[k] = k < N ? row[k % N] : kLastKey<T>;
  merge_registers<Padded, Padded / 2, Vector>(keys);
  UNROLL for (int bit = Team::kThreads / 2; bit > 0; bit /= 2)
      compare_threads<Team, Padded, 0>(keys, bit, Team::rank() & bit, buffer);
  merge_registers<Padded, Vector / 2, 1>(keys);
  UNROLL for (int k = 0; k < N; ++k) row[k] = keys[k];
}

// @helper keep_least
// A running top-k. `least` has `Count` ascending keys for each of the thread's rows. Few keys beat the worst
// of those, and the high word alone turns nearly all others away.
template <int Count, class T, int N>
DEVICE void keep_least(T (&least)[N], int row, T key) {
  constexpr int kLowBits = 8 * sizeof(T) - 32;
  const int first = row * Count;
  const T worst = least[first + Count - 1];
  if (int(key >> kLowBits) > int(worst >> kLowBits) || (kLowBits == 0 && key == worst)) return;
  bool precedes = key < worst;
  UNROLL for (int k = Count - 1; k > 0; --k) {
    const T before = least[first + k - 1];
    const bool precedes_before = key < before;
    if (precedes) least[first + k] = precedes_before ? before : key;
    precedes = precedes_before;
  }
  if (precedes) least[first] = key;
}

// @helper kept_key
template <int Count, int Position, class T, int N>
DEVICE T kept_key(const T (&least)[N], int row) {
  return least[row * Count + Position];
}
