// Products on tensor cores. A *pair* is two 16-bit floats of type T in one word, the earlier in its low half.

// @helper Streamed
// The address space of a `load` of data that is read once: it bypasses L1, and brings whole lines into L2.
struct Streamed {
  template <class Word>
  static DEVICE Word read(const void* p, int offset) {
    static_assert(sizeof(Word) == 16);
#if __CUDA_ARCH__ >= 800
    Word word;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                 : "l"((const char*)p + offset)
                 : "memory");
    return word;
#else
    return *source_at<Word>(p, offset);
#endif
  }
};

// @helper select_bytes
// Byte k of the result is the byte of (b, a) that hexadecimal digit k of the selector names.
DEVICE u32 select_bytes(u32 a, u32 b, u32 selector) {
#ifdef __CUDA_ARCH__
  return __byte_perm(a, b, selector);
#else
  u32 word = 0;
  for (int k = 0; k < 4; ++k) word |= u32((u64(b) << 32 | a) >> 8 * (selector >> 4 * k & 7) & 0xff) << 8 * k;
  return word;
#endif
}

// @helper bits_from
// The word of the vector that has bit I, shifted so that this bit is the lowest.
template <int I, class Vector>
DEVICE u32 bits_from(const Vector& vec) {
  return vec.words[I / 32] >> I % 32;
}

// @helper part_of
// Elements [k * Width, (k + 1) * Width) of the vector.
template <int Width, class T, int N>
DEVICE Vec<T, Width> part_of(const Vec<T, N>& vec, int k) {
  using Part = Vec<T, Width>;
  Part part;
  UNROLL for (int i = 0; i < Part::kWords; ++i) part.words[i] =
      vec.words[k * Part::kBytes / 4 + i] >> k * Part::kBytes % 4 * 8;
  return part;
}

// @helper join_halves
// A word whose halves start with bit I of one vector and bit J of another. Each has at least the next
// 8 bits of its word, and 16 if it starts at a multiple of 16.
template <int I, int J, class A, class B>
DEVICE u32 join_halves(const A& low, const B& high) {
  constexpr u32 kLow = I % 32 / 8, kHigh = 4 + J % 32 / 8;
  return select_bytes(low.words[I / 32] >> I % 8, high.words[J / 32] >> J % 8,
                      kLow | (kLow | 1) << 4 | kHigh << 8 | (kHigh | 1) << 12);
}

// @helper pair_of_floats
template <class T>
DEVICE u32 pair_of_floats(float low, float high) {
  return Format<T>::encode(low, high);
}

// @helper masked_pair
DEVICE u32 masked_pair(u32 pair, bool has_low, bool has_high) {
  return pair & (has_high ? ~0u : has_low ? 0xffffu : 0);
}

// @helper kIsBFloat16
template <class T>
constexpr bool kIsBFloat16 = false;
template <>
constexpr bool kIsBFloat16<bf16> = true;

// @helper pair_add pair_sub pair_mul
// Each is one fma, since sm_80 has no other arithmetic on bfloat16.
template <class T>
DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kIsBFloat16<T>) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
#else
  using F = Format<T>;
  return F::encode(fmaf(F::decode(a, 0), F::decode(b, 0), F::decode(c, 0)),
                   fmaf(F::decode(a, 1), F::decode(b, 1), F::decode(c, 1)));
#endif
}
template <class T>
DEVICE u32 pair_add(u32 a, u32 b) {
  return pair_fma<T>(b, kIsBFloat16<T> ? 0x3f803f80u : 0x3c003c00u, a);
}
template <class T>
DEVICE u32 pair_sub(u32 a, u32 b) {
  return pair_fma<T>(b, kIsBFloat16<T> ? 0xbf80bf80u : 0xbc00bc00u, a);
}
template <class T>
DEVICE u32 pair_mul(u32 a, u32 b) {
  return pair_fma<T>(a, b, 0x80008000u);
}

// @helper pair_of_fields
// (word & mask) ^ flipped. The compiler takes two instructions where both are constants.
DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flipped) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flipped));
  return word;
#else
  return (word & mask) ^ flipped;
#endif
}

// The pair of a small positive whole number and itself.
template <class T>
DEVICE constexpr u32 pair_of_number(u32 number) {
  constexpr int kFractionBits = kIsBFloat16<T> ? 7 : 10, kBias = kIsBFloat16<T> ? 127 : 15;
  int exponent = 0;
  while (number >> (exponent + 1) != 0) ++exponent;
  return (((exponent + kBias - 1) << kFractionBits) + (number << kFractionBits >> exponent)) * 0x10001u;
}

// Converts the bit fields at the start of the two halves, and adds a constant. Each is put in the fraction of
// the power of two whose last place is 1, and that power is subtracted. A field has at most 8 bits, the
// addend is at most 64 either way, or 128 with 8 bits, and every result must be exact in T.
template <class T, int Width, bool IsSigned, int Addend>
DEVICE u32 pair_of_fields(u32 bytes) {
  constexpr int kPower = kIsBFloat16<T> ? 128 : 1024, kSign = IsSigned ? 1 << (Width - 1) : 0;
  constexpr u32 kPowers = pair_of_number<T>(kPower);
  if constexpr (1 << Width <= kPower) {
    constexpr u32 kBias = pair_of_number<T>(kPower + kSign - Addend);
    return pair_sub<T>(mask_and_flip(bytes, ((1 << Width) - 1) * 0x10001u, kPowers | kSign * 0x10001u),
                       kBias);
  } else {
    // The top bit does not fit the fraction. In the exponent, it makes the power 128 or 256.
    const u32 top = mask_and_flip(bytes, 0x00800080u, kPowers | (IsSigned ? 0 : 0x00800080u));
    const u32 centred = pair_sub<T>(mask_and_flip(bytes, 0x007f007fu, kPowers), top);
    constexpr int kRest = Addend + (IsSigned ? 0 : 128);
    constexpr u32 kRests = pair_of_number<T>(kRest < 0 ? -kRest : kRest);
    return kRest == 0 ? centred : kRest < 0 ? pair_sub<T>(centred, kRests) : pair_add<T>(centred, kRests);
  }
}

// @helper small_integer_to_float
// For up to 22 bits. The conversion instruction has a quarter of the throughput of these two.
DEVICE float small_integer_to_float(int x) { return reinterpret<float>(0x4b400000 + x) - 12582912.f; }

// @helper multiply_fragments
// mma.m16n8k16. The lanes of group g have rows g and g + 8 in `a` and column g in `b`, four terms each. Lane
// t of the group gets columns 2t and 2t + 1 of those rows.
template <class T>
DEVICE void mma(float (&sums)[4], const u32* top, const u32* bottom, const u32* b) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]))
  if constexpr (kIsBFloat16<T>) {
    MMA("bf16");
  } else {
    MMA("f16");
  }
#else
  const int lane = threadIdx.x % 32;
  const auto terms_of = [](const u32* pairs, int source) {
    return shuffle(u64(pairs[1]) << 32 | pairs[0], source);
  };
  const auto term = [](u64 terms, int k) { return Format<T>::decode(u32(terms >> k / 2 * 32), k % 2); };
  for (int t = 0; t < 4; ++t) {
    const u64 rows[] = {terms_of(top, lane / 4 * 4 + t), terms_of(bottom, lane / 4 * 4 + t)};
    const u64 columns[] = {terms_of(b, lane % 4 * 8 + t), terms_of(b, lane % 4 * 8 + 4 + t)};
    for (int k = 0; k < 16; ++k) sums[k / 4] += term(rows[k / 8], k % 4) * term(columns[k / 4 % 2], k % 4);
  }
#endif
}

// Terms may be summed in any order, so the instruction takes each lane's terms as they were loaded.
template <class T, int Rows, int Columns, int Pairs>
DEVICE void multiply_fragments(float (&sums)[Rows / 2][Columns][4], const u32 (&matrix)[Rows][Pairs],
                               const u32 (&thin)[Columns][Pairs]) {
  UNROLL for (int k = 0; k < Pairs; k += 2) {
    UNROLL for (int row = 0; row < Rows; row += 2) {
      UNROLL for (int column = 0; column < Columns; ++column) {
        mma<T>(sums[row / 2][column], matrix[row] + k, matrix[row + 1] + k, thin[column] + k);
      }
    }
  }
}

// @helper publish_sums
// Writes a warp's sums to shared[column * Pitch + row]. A fragment has `Adjacent` rows.
template <int Adjacent, int Columns, int Pitch, int RowTiles, int ColumnTiles>
DEVICE void publish_sums(float* shared, const float (&sums)[RowTiles][ColumnTiles][4]) {
  const int group = threadIdx.x % 32 / 4, lane = threadIdx.x % 4;
  UNROLL for (int own = 0; own < 2 * RowTiles; ++own) {
    const int row = (own / Adjacent * 8 + group) * Adjacent + own % Adjacent;
    UNROLL for (int k = 0; k < 2 * ColumnTiles; ++k) {
      const int column = k / 2 * 8 + 2 * lane + k % 2;
      if (column < Columns)
        shared_store(shared + column * Pitch + row, sums[own / 2][k / 2][own % 2 * 2 + k % 2]);
    }
  }
}

// @helper sum_over_warps
template <int Warps, int Stride>
DEVICE float sum_over_warps(const float* shared) {
  float sum = shared_load(shared);
  UNROLL for (int warp = 1; warp < Warps; ++warp) sum += shared_load(shared + warp * Stride);
  return sum;
}

// @helper publish_part
// Writes the warp's part of a statistic.
template <class Op>
DEVICE void publish_part(float* part, float own) {
  float values[] = {own};
  combine_lanes<Op, 31>(values);
  if (threadIdx.x % 32 == 0) shared_store(part, values[0]);
}

// @helper combine_parts
template <class Op, int Parts>
DEVICE float combine_parts(const float* parts) {
  float total = shared_load(parts);
  UNROLL for (int k = 1; k < Parts; ++k) total = Op::apply(total, shared_load(parts + k));
  return total;
}

// @helper stage_pairs read_pairs
// A fragment of the thin operand in shared memory. Its words, of two or four pairs, lie `Stride` apart.
template <int Stride, class Word, int Pairs>
DEVICE void stage_pairs(Word* shared, const u32 (&pairs)[Pairs]) {
  if constexpr (Pairs == 2) {
    shared_store(shared, Word{pairs[0], pairs[1]});
  } else {
    UNROLL for (int k = 0; k < Pairs; k += 4)
        shared_store(shared + k / 4 * Stride, Word{pairs[k], pairs[k + 1], pairs[k + 2], pairs[k + 3]});
  }
}
template <int Stride, class Word, int Pairs>
DEVICE void read_pairs(const Word* shared, u32 (&pairs)[Pairs]) {
  UNROLL for (int k = 0; k < Pairs; k += 4) {
    const Word word = shared_load(shared + k / 4 * Stride);
    pairs[k] = word.x, pairs[k + 1] = word.y;
    if constexpr (Pairs > 2) pairs[k + 2] = word.z, pairs[k + 3] = word.w;
  }
}
