// Shared-memory staging: copies *runs*, contiguous ranges of a tensor, in aligned *chunks* of 16 bytes. A run
// has the same address modulo 16 in both memories. `buffer` points to the chunk with its first element.

// @helper Shared
// The address space of a staged `load` or `store`.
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
  static constexpr int kElements = 16 / sizeof(T);
  T* first;
  int skew;   // the position of the first element within its chunk
  int count;  // of elements; 0 or less if the run is out of range

  // Where a chunk starts, in elements from the run's first.
  DEVICE int start_of(int chunk) const { return chunk * kElements - skew; }
  // The first chunk for side 0 and the last for side 1, or one past the run if those are the same.
  DEVICE int boundary_chunk(int side) const {
    return side == 0 ? 0 : op_max((skew + count - 1) / kElements, 1);
  }
};

template <bool Aligned, class T, class Offset>
DEVICE Run<T> run_of(T* first, Offset count) {
  return {first, Aligned ? 0 : int(u32(u64(first)) % 16 / sizeof(T)), int(count)};
}

// @helper staged
// Where the run that starts at `first` lies in shared memory.
template <bool Aligned, class T>
DEVICE T* staged(uint4* buffer, const T* first) {
  return (T*)buffer + run_of<Aligned>(first, 0).skew;
}

// @helper copy_chunk wait_for_chunks
#if __CUDA_ARCH__ >= 800
DEVICE void copy_chunk(uint4* location, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(location))),
               "l"(__cvta_generic_to_global(source))
               : "memory");
}
DEVICE void wait_for_chunks() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
DEVICE void copy_chunk(uint4* location, const void* source) {
  shared_store(location, *source_at<uint4>(source, 0));
}
DEVICE void wait_for_chunks() {}
#endif

// @helper fetch_chunk fetch_boundary
// Global to shared memory. `fetch_chunk` copies a whole chunk unless it reaches outside the tensor, in which
// case `fetch_boundary` copies it element by element. The tensor spans [-before, after) from the run's start.
template <class T, class Offset>
DEVICE void fetch_chunk(uint4* buffer, Run<const T> run, int chunk, Offset before, Offset after) {
  const int at = run.start_of(chunk);
  if (at < run.count && at >= -before && at <= after - run.kElements)
    copy_chunk(buffer + chunk, run.first + at);
}

template <class T, class Offset>
DEVICE void fetch_boundary(uint4* buffer, Run<const T> run, int side, Offset before, Offset after) {
  const int chunk = run.boundary_chunk(side), at = run.start_of(chunk);
  if (at >= run.count || (at >= -before && at <= after - run.kElements)) return;
  shared_store(buffer + chunk, uint4{});  // threads read whole words
  NO_UNROLL for (int k = op_max(at, 0); k < op_min(at + run.kElements, run.count); ++k) {
    shared_store((T*)buffer + run.skew + k, *source_at<T>(run.first + k, 0));
  }
}

// @helper flush_chunk flush_boundary
// Shared to global memory: the chunks that lie wholly in the run, and the partial ones element by element.
template <class T>
DEVICE void flush_chunk(const uint4* buffer, Run<T> run, int chunk) {
  const int at = run.start_of(chunk);
  if (at >= 0 && at <= run.count - run.kElements)
    *target_at<uint4>(run.first + at, 0) = shared_load(buffer + chunk);
}

template <class T>
DEVICE void flush_boundary(const uint4* buffer, Run<T> run, int side) {
  const int at = run.start_of(run.boundary_chunk(side));
  if (at >= 0 && at <= run.count - run.kElements) return;
  NO_UNROLL for (int k = op_max(at, 0); k < op_min(at + run.kElements, run.count); ++k) {
    *target_at<T>(run.first + k, 0) = shared_load((const T*)buffer + run.skew + k);
  }
}

// @helper load_shifted
// Reads a misaligned vector as aligned 32-bit words, and shifts it into place.
template <int N, class T>
DEVICE Vec<T, N> load_shifted(const T* location) {
  const u32 skew = u32(u64(location)) % 4;
  Vec<T, N> vec;
  u32 low = Shared::read<u32>(location, -int(skew));
  UNROLL for (int k = 0; k < Vec<T, N>::kWords; ++k) {
    const bool is_past = k == Vec<T, N>::kWords - 1 && skew == 0;
    const u32 high = is_past ? 0 : Shared::read<u32>(location, 4 * k + 4 - int(skew));
    vec.words[k] = u32((u64(high) << 32 | low) >> 8 * skew);
    low = high;
  }
  return vec;
}
