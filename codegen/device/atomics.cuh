// Atomic updates, for scatters that combine.

// @helper atomic_combine
// A compare-and-swap loop, for the operations that have no atomic instruction.
template <class Op, class Word, class T>
DEVICE void swap_until_combined(Word* word, T value) {
  for (Word seen = *(volatile Word*)word;;) {
    const Word old = seen;
    seen = atomicCAS(word, old, reinterpret<Word>(Op::apply(reinterpret<T>(old), value)));
    if (seen == old) return;
  }
}
template <class Op, class T>
DEVICE void combine_in_place(Op, T* p, T value) {
  static_assert(sizeof(T) >= 4, "the word around a smaller element may reach outside its tensor");
  if constexpr (sizeof(T) == 8) {
    swap_until_combined<Op>((u64*)p, value);
  } else {
    swap_until_combined<Op>((u32*)p, value);
  }
}
#ifndef FUSEWRIGHT_SIMULATOR
DEVICE void combine_in_place(Add, int* p, int value) { atomicAdd(p, value); }
DEVICE void combine_in_place(Add, i64* p, i64 value) { atomicAdd((u64*)p, u64(value)); }
DEVICE void combine_in_place(Add, float* p, float value) { atomicAdd(p, value); }  // flushes subnormals
DEVICE void combine_in_place(Add, double* p, double value) { atomicAdd(p, value); }
DEVICE void combine_in_place(Min, int* p, int value) { atomicMin(p, value); }
DEVICE void combine_in_place(Min, i64* p, i64 value) { atomicMin(p, value); }
DEVICE void combine_in_place(Max, int* p, int value) { atomicMax(p, value); }
DEVICE void combine_in_place(Max, i64* p, i64 value) { atomicMax(p, value); }
#endif
template <class Op, class T>
DEVICE void atomic_combine(T* p, T value) {
#ifdef FUSEWRIGHT_SIMULATOR
  check_atomic(p);
#endif
  combine_in_place(Op{}, p, value);
}

// @helper PendingUpdate add_update flush_update
// An update of N adjacent elements that a thread has not made yet. `target` is null if there is none.
template <class Op, class T, int N, int AlignBytes>
struct PendingUpdate {
  T* target;
  T values[N];
};

template <class Op, class T, int N, int AlignBytes>
DEVICE void flush_update(const PendingUpdate<Op, T, N, AlignBytes>& update) {
  if (update.target == nullptr) return;
  UNROLL for (int k = 0; k < N; ++k) atomic_combine<Op>(update.target + k, update.values[k]);
}
#if __CUDA_ARCH__ >= 900
template <int N>
DEVICE void flush_update(const PendingUpdate<Add, float, N, 16>& update) {
  if (update.target == nullptr) return;
  UNROLL for (int k = 0; k < N; k += 4) {
    const float* values = update.values + k;
    asm volatile(
        "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(update.target + k)),
        "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
        : "memory");
  }
}
#endif

template <class Op, class T, int N, int AlignBytes>
DEVICE void add_update(PendingUpdate<Op, T, N, AlignBytes>& update, T* target, const Vec<T, N>& vec) {
  const bool continues = target == update.target;
  if (!continues) flush_update(update);
  update.target = target;
  UNROLL for (int k = 0; k < N; ++k) update.values[k] =
      continues ? Op::apply(update.values[k], get(vec, k)) : get(vec, k);
}

// @helper clear_bins update_bins flush_bins
// Bins are a block's private copy of a small tensor, in shared memory. `empty` marks those with no update.
template <int Threads, int Bins, class T>
DEVICE void clear_bins(T* bins, T empty) {
  for (int k = threadIdx.x; k < Bins; k += Threads) shared_store(bins + k, empty);
}

template <class Op, class T, int N>
DEVICE void update_bins(T* first, const Vec<T, N>& vec) {
  UNROLL for (int k = 0; k < N; ++k) {
#ifdef FUSEWRIGHT_SIMULATOR
    T* bin = shared_atomic(first + k);
    *bin = Op::apply(*bin, get(vec, k));
#else
    combine_in_place(Op{}, first + k, get(vec, k));
#endif
  }
}

template <class Op, int Threads, int Bins, class T>
DEVICE void flush_bins(T* tensor, const T* bins, T empty) {
  for (int k = threadIdx.x; k < Bins; k += Threads) {
    const T value = shared_load(bins + k);
    if (value != empty || op_signbit(value) != op_signbit(empty)) atomic_combine<Op>(tensor + k, value);
  }
}
