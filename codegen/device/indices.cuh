// Index arithmetic, in which no operand is negative; index checks; and the table of a horizontal fusion.

// @helper quotient
template <class Index>
DEVICE Index quotient(Index index, i64 divisor) {
  return sizeof(Index) == 4 ? Index(u32(index) / u32(divisor)) : Index(u64(index) / u64(divisor));
}

// @helper modulo
template <class Index>
DEVICE Index modulo(Index index, i64 divisor) {
  return sizeof(Index) == 4 ? Index(u32(index) % u32(divisor)) : Index(u64(index) % u64(divisor));
}

// @helper modulo_by_magic
DEVICE int modulo_by_magic(int index, int divisor, u64 magic) {
  return u32(index) - divide(index, magic) * divisor;
}

// @helper fail_assertion
// Stops the kernel. The driver prints the message, and every later CUDA call of the process is an error.
#ifndef FUSEWRIGHT_SIMULATOR
extern "C" __device__ void __assertfail(const char*, const char*, unsigned, const char*, unsigned long);
__device__ __noinline__ __attribute__((noreturn)) void fail_assertion(const char* message) {
  __assertfail(message, "fusewright", 0, "generated kernel", 1);
  __builtin_unreachable();
}
#endif

// @helper checked_index
// The index if it lies in [0, limit), and else 0. Out-of-range threads pass false for `asserts`.
template <class Index>
DEVICE Index checked_index(i64 index, Index limit, bool asserts, const char* failure) {
  const bool is_inside = u64(index) < u64(limit);
  if (asserts && !is_inside) fail_assertion(failure);
  return is_inside ? Index(index) : 0;
}

// @helper TABLE
// The one parameter of a horizontal fusion: the first block of each member, then the members' arguments.
template <int N>
struct Table {
  u64 words[N];
};
#ifndef FUSEWRIGHT_SIMULATOR
#define TABLE(words) const __grid_constant__ Table<words>
#endif

// @helper find_member
// The member that this block belongs to, by binary search.
template <int Members>
DEVICE int find_member(const u64* first_blocks) {
  int member = 0;
  UNROLL for (int span = Members; span > 1; span -= span / 2) {
    if (u32(first_blocks[member + span / 2]) <= blockIdx.x) member += span / 2;
  }
  return member;
}

// @helper from_word
template <class T>
DEVICE T from_word(u64 word) {
  return reinterpret<T>(word);
}
