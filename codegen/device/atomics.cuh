// Atomic updates of global memory, for scatters that combine.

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
