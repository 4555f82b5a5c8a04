// Linear recurrences over the threads of a warp, a block and a cluster. Consecutive elements compose to one
// affine map, h -> factor * h + term. Composition does not commute, so maps are always composed in the order
// of the scan.

// @helper split_exponent times_power_of_two
DEVICE float split_exponent(float x, int& exponent) { return frexpf(x, &exponent); }
DEVICE double split_exponent(double x, int& exponent) { return frexp(x, &exponent); }
DEVICE float times_power_of_two(float x, int exponent) { return ldexpf(x, exponent); }
DEVICE double times_power_of_two(double x, int exponent) { return ldexp(x, exponent); }

// @helper AffineMap
// The factor is a product of many, and may leave the range of T where the recurrence does not. So it is held
// as a fraction and an exponent. After an infinite factor only the sign of factor * h + term matters: the map
// is then `saturated`, and gives one of inf, -inf and NaN for each sign.
template <class T>
struct AffineMap {
  T fraction, term;
  int exponent;
  int saturated;  // 0, or two bits for a positive sign's result and two for a negative one's

  static DEVICE int code_of(T result) { return result > 0 ? 1 : result < 0 ? 2 : 3; }
  static DEVICE T result_of(int code) { return code == 1 ? kInfinity : code == 2 ? -kInfinity : kNaN; }

  DEVICE T affine(T h) const {
    int own = 0;
    const T product = fraction * split_exponent(h, own);
    return times_power_of_two(product, exponent + own) + term;
  }
  DEVICE T operator()(T h) const {
    h = affine(h);
    return saturated == 0 ? h : result_of(h > 0 ? saturated & 3 : h < 0 ? saturated >> 2 : 3);
  }
  // For a saturated map: passes both of its results through a later function.
  template <class Function>
  DEVICE AffineMap with_results_of(Function later) const {
    const int positive = code_of(later(result_of(saturated & 3)));
    return {fraction, term, exponent, positive | code_of(later(result_of(saturated >> 2))) << 2};
  }
  DEVICE AffineMap scaled(T factor, int by, T new_term, int new_saturated) const {
    int own = 0;
    const T product = split_exponent(fraction * factor, own);
    return {product, new_term, op_max(op_min(exponent + by + own, 1 << 19), -(1 << 19)), new_saturated};
  }

  DEVICE AffineMap then(AffineMap next) const {
    if (saturated != 0) return with_results_of(next);
    return scaled(next.fraction, next.exponent, next.affine(term), next.saturated);
  }
  // Then one step of the recurrence.
  DEVICE AffineMap then(T a, T b) const {
    if (saturated != 0 || op_abs(a) == kInfinity) {
      const AffineMap sign_only = {fraction, term, exponent, saturated != 0 ? saturated : 1 | 2 << 2};
      return sign_only.with_results_of([=](T h) { return op_fma(a, h, b); });
    }
    int own = 0;
    const T factor = split_exponent(a, own);
    return scaled(factor, own, op_fma(a, term, b), 0);
  }

  // Collectives pass arrays of T. One of N holds N / 3 maps, as three words each.
  static DEVICE AffineMap unpacked(T fraction, T term, T rest) {
    return {fraction, term, int(rest) >> 4, int(rest) & 15};
  }
  template <int N>
  static DEVICE AffineMap at(const T (&all)[N], int k) {
    return unpacked(all[3 * k], all[3 * k + 1], all[3 * k + 2]);
  }
  template <int N>
  DEVICE void put(T (&all)[N], int k) const {
    all[3 * k] = fraction, all[3 * k + 1] = term, all[3 * k + 2] = exponent * 16 + saturated;
  }
};

// @helper fill_identity_maps
template <class T, int N>
DEVICE void fill_identity_maps(T (&all)[N]) {
  UNROLL for (int k = 0; k < N / 3; ++k) AffineMap<T>{1, 0, 0, 0}.put(all, k);
}

// @helper append_step
template <class T, int N>
DEVICE void append_step(T (&all)[N], int k, T a, T b) {
  AffineMap<T>::at(all, k).then(a, b).put(all, k);
}

// @helper apply_map
template <class T, int N>
DEVICE T apply_map(const T (&all)[N], int k, T h) {
  return AffineMap<T>::at(all, k)(h);
}

// @helper compose_lanes
// Like scan_lanes: composes the lanes' `totals`, and puts the maps of the earlier lanes ahead of `before`.
template <bool Reverse, u32 Lanes, class T, int N>
DEVICE void compose_lanes(T (&totals)[N], T (&before)[N]) {
  UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    if (!(Lanes & bit)) continue;
    const bool is_later = bool(threadIdx.x & bit) != Reverse;
    UNROLL for (int k = 0; k < N / 3; ++k) {
      const auto own = AffineMap<T>::at(totals, k);
      const auto word = [&](int w) { return shuffle_xor(totals[3 * k + w], bit); };
      const auto other = AffineMap<T>::unpacked(word(0), word(1), word(2));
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
    UNROLL for (int k = 0; k < N / 3; ++k) {
      const auto word = [&](int w) { return shared_load(buffer + P::location(3 * k + w, part)); };
      const auto next = AffineMap<T>::unpacked(word(0), word(1), word(2));
      const AffineMap<T> total = step == 0 ? next : AffineMap<T>::at(totals, k).then(next);
      total.put(totals, k);
      if (Reverse ? part > P::own_part() : part < P::own_part()) total.put(earlier, k);
    }
  }
  compose_lanes<Reverse, P::kReaders>(totals, unused);
  compose_lanes<Reverse, P::kReaders>(earlier, unused);
  UNROLL for (int k = 0; k < N / 3; ++k) {
    AffineMap<T>::at(earlier, k).then(AffineMap<T>::at(before, k)).put(before, k);
  }
}
