// Patches (scheduler/tiling/patches.h): contiguous runs of a tensor, loaded in aligned requests and held in
// registers, from which loads pick their elements.

// @helper load_run
// One request for N elements at `at`. What lies outside the tensor's [0, span) is not read, and is 0.
template <int N, bool MayLeave, bool MayStraddle, class T, class Offset>
DEVICE Vec<T, N> load_inside(const T* tensor, Offset at, Offset span) {
  const bool starts_inside = !MayLeave || (sizeof(at) == 4 ? u32(at) < u32(span) : u64(at) < u64(span));
  Vec<T, N> vec = {};
  if (starts_inside && (!MayStraddle || at <= span - N)) {
    vec = load<N, N * sizeof(T)>(tensor + at);
  } else if (MayStraddle && starts_inside) {
    UNROLL for (int k = 0; k < N - 1; ++k) {
      if (at + k >= span) continue;
      const Vec<T, 1> one = load<1, sizeof(T)>(tensor + at + k);
      UNROLL for (int w = 0; w < Vec<T, 1>::kWords; ++w) vec.words[k * sizeof(T) / 4 + w] |=
          one.words[w] << k * sizeof(T) % 4 * 8;
    }
  }
  return vec;
}

// N elements from `at` on, whose address is `Residue` bytes after a multiple of `Request` bytes.
template <int N, int Request, int Residue, bool MayLeave, bool MayStraddle, class T, class Offset, class Span>
DEVICE Vec<T, N> load_run(const T* tensor, Offset at, Span span) {
  constexpr int kBytes = N * sizeof(T) < Request - Residue ? N * sizeof(T) : Request - Residue;
  constexpr int kFirst = kBytes / sizeof(T);
  const Vec<T, kFirst> first =
      load_inside<kFirst, MayLeave, MayStraddle>(tensor, decltype(at + span)(at), decltype(at + span)(span));
  Vec<T, N> vec;
  UNROLL for (int w = 0; w < kBytes / 4; ++w) vec.words[w] = first.words[w];
  if constexpr (kFirst < N) {
    const auto rest = load_run<N - kFirst, Request, 0, MayLeave, MayStraddle>(tensor, at + kFirst, span);
    UNROLL for (int w = 0; w < rest.kWords; ++w) vec.words[kBytes / 4 + w] = rest.words[w];
  }
  return vec;
}

// @helper without_skew
// `vec` was loaded from the multiple of `Request` bytes at or before element `at`. This shifts that element
// to the front. Its address is known to be `Residue` modulo `Known` bytes.
template <int Request, int Known, int Residue, class T, int N, class Offset>
DEVICE Vec<T, N> without_skew(Vec<T, N> vec, Offset at) {
  constexpr int kWords = Vec<T, N>::kWords;
  const u32 skew = (u32(at) * u32(sizeof(T)) & (Request - Known)) | Residue;
  UNROLL for (int step = 2; step > 0; --step) {
    if (8 * step > Request) continue;
    UNROLL for (int w = 0; w < kWords - step; ++w) vec.words[w] =
        op_where((skew & 4 * step) != 0, vec.words[w + step], vec.words[w]);
  }
  if constexpr (Known < 4) {
    UNROLL for (int w = 0; w < kWords; ++w) vec.words[w] =
        u32((u64(w + 1 < kWords ? vec.words[w + 1] : 0) << 32 | vec.words[w]) >> skew % 4 * 8);
  }
  return vec;
}

// @helper place_run
template <int Position, int Elements, class T, int N, int M>
DEVICE void place_run(Vec<T, N>& patch, const Vec<T, M>& run) {
  UNROLL for (int w = 0; w < Vec<T, Elements>::kWords; ++w) patch.words[Position * sizeof(T) / 4 + w] =
      run.words[w];
}

// @helper nth
// The k-th of the numbers. It is a constant once the loops are unrolled.
template <int... Numbers>
DEVICE int nth(int k) {
  int found = 0, at = 0;  // an array would be folded too late to keep the patch in registers
  ((found = k == at++ ? Numbers : found), ...);
  return found;
}
