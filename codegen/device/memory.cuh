// Vectors in registers, and vectorized loads and stores.

// @helper Vec
// N elements, packed into 32-bit words as they are in memory.
template <class T, int N>
struct Vec {
  static constexpr int kBytes = N * sizeof(T), kWords = (kBytes + 3) / 4;
  u32 words[kWords];
};

// @helper get
template <class T, int N>
DEVICE typename Format<T>::Value get(const Vec<T, N>& vec, int i) {
  if constexpr (sizeof(T) == 16) {
    return reinterpret<T>(
        uint4{vec.words[4 * i], vec.words[4 * i + 1], vec.words[4 * i + 2], vec.words[4 * i + 3]});
  } else if constexpr (sizeof(T) == 8) {
    return reinterpret<T>(uint2{vec.words[2 * i], vec.words[2 * i + 1]});
  } else if constexpr (sizeof(T) == 4) {
    return reinterpret<T>(vec.words[i]);
  } else {
    constexpr int kElements = 4 / sizeof(T);
    return Format<T>::decode(vec.words[i / kElements], i % kElements);
  }
}

// @helper pack
template <class T, class Encoder = Format<T>, int N>
DEVICE Vec<T, N> pack(const typename Format<T>::Value (&values)[N]) {
  Vec<T, N> vec = {};
  if constexpr (sizeof(T) == 16) {
    UNROLL for (int i = 0; i < 4 * N; ++i) vec.words[i] = reinterpret<Vec<T, 1>>(values[i / 4]).words[i % 4];
  } else if constexpr (sizeof(T) == 8) {
    UNROLL for (int i = 0; i < 2 * N; ++i) vec.words[i] = u32(reinterpret<u64>(values[i / 2]) >> i % 2 * 32);
  } else if constexpr (sizeof(T) == 4) {
    UNROLL for (int i = 0; i < N; ++i) vec.words[i] = reinterpret<u32>(values[i]);
  } else if constexpr (N == 1) {
    vec.words[0] = Encoder::encode(values[0], 0);
  } else {
    constexpr int kElements = 4 / sizeof(T);
    UNROLL for (int i = 0; i < N; i += 2) {
      vec.words[i / kElements] |= Encoder::encode(values[i], values[i + 1]) << i % kElements * 8;
    }
  }
  return vec;
}

// @helper keep_packed
// An optimization barrier: the compiler must unpack the vector again, and so keeps no unpacked copy of it.
template <class T, int N>
DEVICE void keep_packed(Vec<T, N>& vec) {
  UNROLL for (int i = 0; i < Vec<T, N>::kWords; ++i) asm volatile("" : "+r"(vec.words[i]));
}

// @helper source_at target_at
// Vector accesses to global memory go through these, so that the simulator can check them.
#ifndef FUSEWRIGHT_SIMULATOR
template <class Chunk>
DEVICE const Chunk* source_at(const void* p, int offset) {
  return (const Chunk*)((const char*)p + offset);
}
template <class Chunk>
DEVICE Chunk* target_at(void* p, int offset) {
  return (Chunk*)((char*)p + offset);
}
#endif

// @helper Global
// The default address space of `load` and `store`. The other is `Shared`.
struct Global {
  template <class Word>
  static DEVICE Word read(const void* p, int offset) {
    return *source_at<Word>(p, offset);
  }
  template <class Word>
  static DEVICE void write(void* p, int offset, Word word) {
    *target_at<Word>(p, offset) = word;
  }
};

// @helper prefetch_to_l2
// L2 is coherent, so this is safe even while an earlier kernel writes the location. A predicate takes the
// place of the branch that the compiler would put around it.
template <class T>
DEVICE void prefetch_to_l2(const T* p, bool is_wanted = true) {
#ifdef FUSEWRIGHT_SIMULATOR
  if (is_wanted) check_prefetch(p);
#else
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p prefetch.global.L2 [%0]; }" ::"l"(p),
               "r"(u32(is_wanted)));
#endif
}

// @helper prefetch_line
// Prefetches the element, if it lies in the tensor's [0, span). Of threads whose elements lie `Step` bytes
// apart, only the first in each cache line does so.
template <int Step, class T, class Offset, class Span>
DEVICE void prefetch_line(const T* tensor, Offset at, Span span) {
  const bool is_inside = sizeof(at) == 4 ? u32(at) < u32(span) : u64(at) < u64(span);
  prefetch_to_l2(tensor + at, is_inside & (u32(u64(tensor + at)) % 128 < Step));
}

// @helper load
template <int N, int AlignBytes, class Space = Global, class T>
DEVICE Vec<T, N> load(const T* p) {
  static_assert(AlignBytes >= sizeof(T) && AlignBytes <= 16 && N * sizeof(T) % AlignBytes == 0);
  Vec<T, N> vec = {};
  UNROLL for (int at = 0; at < Vec<T, N>::kBytes; at += AlignBytes) {
    u32* words = vec.words + at / 4;
    if constexpr (AlignBytes == 16) {
      const uint4 chunk = Space::template read<uint4>(p, at);
      words[0] = chunk.x, words[1] = chunk.y, words[2] = chunk.z, words[3] = chunk.w;
    } else if constexpr (AlignBytes == 8) {
      const uint2 chunk = Space::template read<uint2>(p, at);
      words[0] = chunk.x, words[1] = chunk.y;
    } else if constexpr (AlignBytes == 4) {
      words[0] = Space::template read<u32>(p, at);
    } else {
      words[0] |= u32(AlignBytes == 2 ? Space::template read<u16>(p, at) : Space::template read<u8>(p, at))
                  << at % 4 * 8;
    }
  }
  return vec;
}

// @helper store
template <int AlignBytes, class Space = Global, class T, int N>
DEVICE void store(T* p, const Vec<T, N>& vec) {
  static_assert(AlignBytes >= sizeof(T) && AlignBytes <= 16 && N * sizeof(T) % AlignBytes == 0);
  UNROLL for (int at = 0; at < Vec<T, N>::kBytes; at += AlignBytes) {
    const u32* words = vec.words + at / 4;
    if constexpr (AlignBytes == 16) {
      Space::write(p, at, uint4{words[0], words[1], words[2], words[3]});
    } else if constexpr (AlignBytes == 8) {
      Space::write(p, at, uint2{words[0], words[1]});
    } else if constexpr (AlignBytes == 4) {
      Space::write(p, at, words[0]);
    } else if constexpr (AlignBytes == 2) {
      Space::write(p, at, u16(words[0] >> at % 4 * 8));
    } else {
      Space::write(p, at, u8(words[0] >> at % 4 * 8));
    }
  }
}

// @helper Scattered
// The address space of a scatter's `store`. Several threads may store to one element; one of them wins.
struct Scattered {
  template <class Word>
  static DEVICE void write(void* p, int offset, Word word) {
#ifdef FUSEWRIGHT_SIMULATOR
    check_scatter((Word*)((char*)p + offset));
#endif
    *(Word*)((char*)p + offset) = word;
  }
};
