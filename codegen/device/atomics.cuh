// Accumulation into global memory from many threads.

// @helper atomic_combine
// Swaps the aligned word that holds the element until no other thread has come between.
template <class Op, class T>
DEVICE void combine_in_place(Op, T* p, T value) {
  if constexpr (sizeof(T) == 8) {
    for (u64 seen = *(volatile u64*)p;;) {
      const u64 old = seen;
      seen = atomicCAS((u64*)p, old, reinterpret<u64>(Op::apply(reinterpret<T>(old), value)));
      if (seen == old) return;
    }
  } else {
    const int offset = u64(p) % 4, shift = 8 * offset;
    const u32 others = ~(~0u >> (32 - 8 * sizeof(T)) << shift);
    u32* word = (u32*)((char*)p - offset);
    for (u32 seen = *(volatile u32*)word;;) {
      const u32 old = seen;
      const T combined[1] = {Op::apply(get(Vec<T, 1>{{old >> shift}}, 0), value)};
      seen = atomicCAS(word, old, (old & others) | pack<T>(combined).words[0] << shift);
      if (seen == old) return;
    }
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
