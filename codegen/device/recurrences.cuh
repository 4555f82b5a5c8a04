// Linear recurrences over the threads of a warp, a block and a cluster. A stretch of steps takes a state h
// to factor * h + term. An array of N holds the factors of N / 2 stretches, and then their terms.
// Stretches do not commute, so they are always joined in the order of time.

// @helper advance
// A state of zero stays clear of the factor, which may have overflowed where no single step would.
template <class T>
DEVICE T advance(T factor, T term, T state) {
  return state == 0 ? term : op_fma(factor, state, term);
}

// @helper AffineMap
template <class T>
struct AffineMap {
  T factor, term;

  DEVICE AffineMap then(AffineMap next) const {
    return {factor * next.factor, advance(next.factor, next.term, term)};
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

// @helper clear_stretches
template <class T, int N>
DEVICE void clear_stretches(T (&all)[N]) {
  UNROLL for (int k = 0; k < N; ++k) all[k] = k < N / 2 ? 1 : 0;
}

// @helper join_lanes
// Joins the lanes' `totals`, and puts those of the earlier lanes ahead of `before`.
template <bool Reverse, u32 Lanes, class T, int N>
DEVICE void join_lanes(T (&totals)[N], T (&before)[N]) {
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

// @helper collect_stretches
// The same for the parts of a round. Each reader takes neighbouring parts, so that lanes keep their order.
template <bool Reverse, class R, class T, int N>
DEVICE void collect_stretches(T (&totals)[N], T (&before)[N], const T* slots) {
  constexpr int kEach = R::kParts / combinations(R::kReaders);
  T earlier[N], unused[N];
  clear_stretches(earlier);
  clear_stretches(unused);
  UNROLL for (int step = 0; step < kEach; ++step) {
    const int part = thread_bits<R::kReaders>() * kEach + (Reverse ? kEach - 1 - step : step);
    UNROLL for (int k = 0; k < N / 2; ++k) {
      const AffineMap<T> next = {shared_load(slots + R::slot(k, part)),
                                 shared_load(slots + R::slot(N / 2 + k, part))};
      const AffineMap<T> total = step == 0 ? next : AffineMap<T>::at(totals, k).then(next);
      total.put(totals, k);
      if (Reverse ? part > R::own_part() : part < R::own_part()) total.put(earlier, k);
    }
  }
  join_lanes<Reverse, R::kReaders>(totals, unused);
  join_lanes<Reverse, R::kReaders>(earlier, unused);
  UNROLL for (int k = 0; k < N / 2; ++k) {
    AffineMap<T>::at(earlier, k).then(AffineMap<T>::at(before, k)).put(before, k);
  }
}
