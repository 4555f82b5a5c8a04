// Linear recurrences over the threads of a warp, a block and a cluster. Consecutive elements compose to one
// affine map, h -> factor * h + term. An array of N holds the factors of N / 2 maps, and then their terms.
// Composition does not commute, so maps are always composed in the order of the scan.

// @helper apply_map
// A zero state skips the factor: that is a product of many, and may overflow where the recurrence does not.
template <class T>
DEVICE T apply_map(T factor, T term, T state) {
  return state == 0 ? term : op_fma(factor, state, term);
}

// @helper AffineMap
template <class T>
struct AffineMap {
  T factor, term;

  DEVICE AffineMap then(AffineMap next) const {
    return {factor * next.factor, apply_map(next.factor, next.term, term)};
  }
  template <int N>
  static DEVICE AffineMap at(const T (&all)[N], int k) {
    return {all[k], all[N / 2 + k]};
  }
  template <int N>
  DEVICE void put(T (&all)[N], int k) const {
    all[k] = factor, all[N / 2 + k] = term;
  }
};

// @helper fill_identity_maps
template <class T, int N>
DEVICE void fill_identity_maps(T (&all)[N]) {
  UNROLL for (int k = 0; k < N; ++k) all[k] = k < N / 2 ? 1 : 0;
}

// @helper compose_lanes
// Like scan_lanes: composes the lanes' `totals`, and puts the maps of the earlier lanes ahead of `before`.
template <bool Reverse, u32 Lanes, class T, int N>
DEVICE void compose_lanes(T (&totals)[N], T (&before)[N]) {
  UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    if (!(Lanes & bit)) continue;
    const bool is_later = bool(threadIdx.x & bit) != Reverse;
    UNROLL for (int k = 0; k < N / 2; ++k) {
      const auto own = AffineMap<T>::at(totals, k);
      const AffineMap<T> other = {shuffle_xor(own.factor, bit), shuffle_xor(own.term, bit)};
      if (is_later) other.then(AffineMap<T>::at(before, k)).put(before, k);
      (is_later ? other : own).then(is_later ? own : other).put(totals, k);
    }
  }
}

// @helper collect_maps
// Like collect_scan, for maps. Each reading lane takes consecutive parts, which keeps them in order.
template <bool Reverse, class P, class T, int N>
DEVICE void collect_maps(T (&totals)[N], T (&before)[N], const T* buffer) {
  constexpr int kEach = P::kParts / combinations(P::kReaders);
  T earlier[N], unused[N];
  fill_identity_maps(earlier);
  fill_identity_maps(unused);
  UNROLL for (int step = 0; step < kEach; ++step) {
    const int part = thread_bits<P::kReaders>() * kEach + (Reverse ? kEach - 1 - step : step);
    UNROLL for (int k = 0; k < N / 2; ++k) {
      const AffineMap<T> next = {shared_load(buffer + P::location(k, part)),
                                 shared_load(buffer + P::location(N / 2 + k, part))};
      const AffineMap<T> total = step == 0 ? next : AffineMap<T>::at(totals, k).then(next);
      total.put(totals, k);
      if (Reverse ? part > P::own_part() : part < P::own_part()) total.put(earlier, k);
    }
  }
  compose_lanes<Reverse, P::kReaders>(totals, unused);
  compose_lanes<Reverse, P::kReaders>(earlier, unused);
  UNROLL for (int k = 0; k < N / 2; ++k) {
    AffineMap<T>::at(earlier, k).then(AffineMap<T>::at(before, k)).put(before, k);
  }
}
