// Runs of a tensor on their way through shared memory, in aligned chunks of 16 bytes. A run keeps its
// address modulo a chunk, and `slots` is the chunk that holds its first element.

// @helper Shared
struct Shared {
  template <class Word>
  static DEVICE Word read(const void* p, int offset) {
    return shared_load((const Word*)((const char*)p + offset));
  }
  template <class Word>
  static DEVICE void write(void* p, int offset, Word word) {
    shared_store((Word*)((char*)p + offset), word);
  }
};

// @helper Run run_of
template <class T>
struct Run {
  static constexpr int kLanes = 16 / sizeof(T);
  T* first;
  int skew;   // the elements before the first in its chunk
  int count;  // 0 or less past the tensor's edge

  DEVICE int start_of(int chunk) const { return chunk * kLanes - skew; }
  // The first chunk for side 0 and the last for side 1, or one past the run if those are the same.
  DEVICE int end_chunk(int side) const { return side == 0 ? 0 : op_max((skew + count - 1) / kLanes, 1); }
};

template <bool Aligned, class T, class Offset>
DEVICE Run<T> run_of(T* first, Offset count) {
  return {first, Aligned ? 0 : int(u32(u64(first)) % 16 / sizeof(T)), int(count)};
}

// @helper staged
// Where the run that starts at `first` lies in shared memory.
template <bool Aligned, class T>
DEVICE T* staged(uint4* slots, const T* first) {
  return (T*)slots + run_of<Aligned>(first, 0).skew;
}

// @helper copy_chunk await_chunks
#if __CUDA_ARCH__ >= 800
DEVICE void copy_chunk(uint4* slot, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(slot))),
               "l"(__cvta_generic_to_global(source))
               : "memory");
}
DEVICE void await_chunks() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
DEVICE void copy_chunk(uint4* slot, const void* source) { shared_store(slot, *source_at<uint4>(source, 0)); }
DEVICE void await_chunks() {}
#endif

// @helper fetch_chunk fetch_end
// A chunk is read whole unless it reaches out of the tensor, which starts `before` elements before the run
// and ends `after` elements after the run's start.
template <class T, class Offset>
DEVICE void fetch_chunk(uint4* slots, Run<const T> run, int chunk, Offset before, Offset after) {
  const int at = run.start_of(chunk);
  if (at < run.count && at >= -before && at <= after - run.kLanes) copy_chunk(slots + chunk, run.first + at);
}

template <class T, class Offset>
DEVICE void fetch_end(uint4* slots, Run<const T> run, int side, Offset before, Offset after) {
  const int chunk = run.end_chunk(side), at = run.start_of(chunk);
  if (at >= run.count || (at >= -before && at <= after - run.kLanes)) return;
  shared_store(slots + chunk, uint4{});  // threads read whole words
  NO_UNROLL for (int k = op_max(at, 0); k < op_min(at + run.kLanes, run.count); ++k) {
    shared_store((T*)slots + run.skew + k, *source_at<T>(run.first + k, 0));
  }
}

// @helper flush_chunk flush_end
template <class T>
DEVICE void flush_chunk(const uint4* slots, Run<T> run, int chunk) {
  const int at = run.start_of(chunk);
  if (at >= 0 && at <= run.count - run.kLanes)
    *target_at<uint4>(run.first + at, 0) = shared_load(slots + chunk);
}

template <class T>
DEVICE void flush_end(const uint4* slots, Run<T> run, int side) {
  const int at = run.start_of(run.end_chunk(side));
  if (at >= 0 && at <= run.count - run.kLanes) return;
  NO_UNROLL for (int k = op_max(at, 0); k < op_min(at + run.kLanes, run.count); ++k) {
    *target_at<T>(run.first + k, 0) = shared_load((const T*)slots + run.skew + k);
  }
}

// @helper load_shifted
// Small elements at any address, from the words around them.
template <int N, class T>
DEVICE Vec<T, N> load_shifted(const T* slot) {
  const u32 skew = u32(u64(slot)) % 4;
  Vec<T, N> vec;
  u32 low = Shared::read<u32>(slot, -int(skew));
  UNROLL for (int k = 0; k < Vec<T, N>::kWords; ++k) {
    const bool is_past = k == Vec<T, N>::kWords - 1 && skew == 0;
    const u32 high = is_past ? 0 : Shared::read<u32>(slot, 4 * k + 4 - int(skew));
    vec.words[k] = u32((u64(high) << 32 | low) >> 8 * skew);
    low = high;
  }
  return vec;
}
