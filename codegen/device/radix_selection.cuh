// Radix selection among the integer keys that a block or a cluster holds in registers. Each pass counts the
// next digit of the keys that may still have the sought rank, and keeps the bin that holds it.
// scheduler/tiling/sorts.cpp counts the same steps, and sizes the buffers.

// @helper RadixSelection
// A key's high word, which is all of an int32, fits a signed integer of `HighBits`, and its low word an
// unsigned one of `LowBits`. Only the padding, which is the last key, may lie outside.
template <int Block, int Cluster, int HighBits, int LowBits>
struct RadixSelection {
  static constexpr int kBlock = Block, kCluster = Cluster, kDigitBits = 8, kBins = 1 << kDigitBits;
  // The words of the scratch memory. A cluster's blocks count into two histograms in turn, since their peers
  // may still be reading one, and add those up in a third. A bin after each takes the keys that are out.
  static constexpr int kHistogram = kBins + 4, kTotals = Cluster > 1 ? 2 * kHistogram : 0;
  static constexpr int kFound = kTotals + kHistogram, kWarps = kFound + 2;

  int* scratch;
  u32 rank;  // among the keys that are left
  int passes = 0;

  DEVICE void clear(int* bins) {
    for (int bin = threadIdx.x; bin < kBins; bin += Block) shared_store(bins + bin, 0);
  }

  DEVICE void add_up_blocks(const int* bins) {
    publish_to_peers();
    for (int bin = threadIdx.x; bin < kBins; bin += Block) {
      u32 total = 0;
      UNROLL for (int peer = 0; peer < Cluster; ++peer) total += cluster_load(bins + bin, peer);
      shared_store(scratch + kTotals + bin, total);
    }
    clear(scratch + ++passes % 2 * kHistogram);
  }

  // Gives the bin that holds the rank, or kBins if there are too few keys. Leaves the totals clear.
  DEVICE u32 find_bin() {
    constexpr int kOwn = kBins / 32;
    block_barrier();
    if (threadIdx.x < 32) {
      u32 counts[kOwn], total[1] = {0}, before[1] = {0};
      UNROLL for (int k = 0; k < kOwn; ++k) {
        int* bin = scratch + kTotals + threadIdx.x * kOwn + k;
        total[0] += counts[k] = shared_load(bin);
        shared_store(bin, 0);
      }
      scan_lanes<Add, 31>(total, before);
      if (rank >= total[0] && threadIdx.x == 0) {
        shared_store(scratch + kFound, kBins);
        shared_store(scratch + kFound + 1, 0);
      }
      u32 rest = rank - before[0];  // which wraps around once the rank is passed
      UNROLL for (int k = 0; k < kOwn; ++k) {
        if (rest < counts[k]) {
          shared_store(scratch + kFound, threadIdx.x * kOwn + k);
          shared_store(scratch + kFound + 1, rest);
        }
        rest -= counts[k];
      }
    }
    block_barrier();
    rank = shared_load(scratch + kFound + 1);
    return shared_load(scratch + kFound);
  }

  // Finds one word of the key, in the range of `Bits` from `least` on, or gives the `padding`'s.
  template <int Bits, bool StopsEarly, int N, class OffsetOf>
  DEVICE u32 find_word(u32 least, u32 padding, OffsetOf offset_of) {
    NO_UNROLL for (int shift = Bits; shift > 0 && !(StopsEarly && rank == 0);) {
      shift = shift < kDigitBits ? 0 : shift - kDigitBits;
      int* bins = scratch + passes % 2 * kHistogram;
      UNROLL for (int k = 0; k < N; ++k) {
        const auto digit = offset_of(k, least) >> shift;              // which wraps around for a lesser key
        shared_increment(bins + u32(digit < kBins ? digit : kBins));  // which is quicker than a branch
      }
      if constexpr (Cluster > 1) add_up_blocks(bins);
      const u32 bin = find_bin();
      if (bin == kBins) return padding;
      least += bin << shift;
    }
    return least;
  }

  // Gives the key of the rank. `StopsEarly` may give a lesser bound instead, if as many keys lie below it.
  // Either way, a cluster barrier must follow before the block ends or uses the scratch memory again.
  template <bool StopsEarly, class T, int N>
  DEVICE T find(const T (&keys)[N]) {
    constexpr int kShift = 8 * sizeof(T) - 32;
    clear(scratch);
    block_barrier();
    const u32 high =
        find_word<HighBits, StopsEarly, N>(~0u << (HighBits - 1), kLastKey<int>,
                                           [&](int k, u32 least) { return u32(keys[k] >> kShift) - least; });
    if constexpr (kShift == 0) {
      return T(high);
    } else {
      const u32 low = find_word<LowBits, StopsEarly, N>(
          0, ~0u, [&](int k, u32 least) { return u64(keys[k]) - (u64(high) << 32 | least); });
      return T(u64(high) << 32 | low);
    }
  }
};

// @helper find_key_of_rank
// Sets every key of the row to the one that sorting would put after `rank` others.
template <class Selection, class T, int N>
DEVICE void find_key_of_rank(T (&row)[N], int* scratch, u32 rank) {
  fill(row, Selection{scratch, rank}.template find<false>(row));
  if constexpr (Selection::kCluster > 1) cluster_barrier();
}

// @helper select_row
// Leaves the least `Count` keys of the row at its first positions, in no particular order. A thread holds
// vectors of `Vector` keys, as a tile lays them out. The buffer has a plane of `Capacity` for each word of a
// key: to store whole keys, the compiler would keep a second copy of them, in pairs of registers.
template <class Selection, int Vector, int Count, int Capacity, class T, int N>
DEVICE void select_row(T (&row)[N], T* buffer, int* scratch) {
  constexpr int kCluster = Selection::kCluster, kWarps = Selection::kBlock / 32, kWords = sizeof(T) / 4;
  constexpr u32 kSpan = Selection::kBlock * Vector;  // of the positions, that a block has in one slot
  const T bound = Selection{scratch, Count}.template find<true>(row);

  // A scan gives each key below the bound its position. Those at the bound are all equal, and fill the rest.
  u32 total[1] = {0}, before[1] = {0};
  UNROLL for (int k = 0; k < N; ++k) total[0] += row[k] < bound;
  scan_lanes<Add, 31>(total, before);
  int* of_warps = scratch + Selection::kWarps;
  if (threadIdx.x % 32 == 0) shared_store(of_warps + threadIdx.x / 32, total[0]);
  kCluster > 1 ? publish_to_peers() : block_barrier();
  const u32 block = blockIdx.x % kCluster, own_warp = block * kWarps + threadIdx.x / 32;
  u32 sums[2] = {0, 0};  // of all warps, and of the earlier ones
  UNROLL for (int first = 0; first < kCluster * kWarps; first += 32) {
    const u32 warp = first + threadIdx.x % 32;
    if (warp >= kCluster * kWarps) break;
    const u32 count =
        kCluster > 1 ? cluster_load(of_warps + warp % kWarps, warp / kWarps) : shared_load(of_warps + warp);
    sums[0] += count;
    sums[1] += warp < own_warp ? count : 0;
  }
  combine_lanes<Add, 31>(sums);
  u32 place = sums[1] + before[0];
  UNROLL for (int k = 0; k < N; ++k) {
    if (row[k] >= bound) continue;
    UNROLL for (int word = 0; word < kWords; ++word) {
      u32* plane = (u32*)buffer + word * Capacity;
      if constexpr (kCluster > 1) {
        cluster_store(plane + place / (kSpan * kCluster) * kSpan + place % kSpan, place / kSpan % kCluster,
                      row[k] >> 32 * word);
      } else {
        shared_store(plane + place, row[k] >> 32 * word);
      }
    }
    ++place;
  }
  kCluster > 1 ? cluster_barrier() : block_barrier();
  UNROLL for (int k = 0; k < N; ++k) {
    const u32 slot = k / Vector, offset = threadIdx.x * Vector + k % Vector;
    row[k] = slot * kCluster * kSpan < Count ? bound : kLastKey<T>;
    if (slot * kCluster * kSpan >= Count || (slot * kCluster + block) * kSpan + offset >= sums[0]) continue;
    const u32* low = (u32*)buffer + slot * kSpan + offset;
    row[k] = T(shared_load(low) | (kWords > 1 ? u64(shared_load(low + Capacity)) << 32 : 0));
  }
}
