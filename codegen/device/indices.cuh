// Index arithmetic. No operand is negative.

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

// @helper checked_index
// An index out of range reads and writes element 0, and is reported if it is a real one.
template <class Index>
DEVICE Index checked_index(i64 index, Index limit, bool is_real, int* fault) {
  if (u64(index) < u64(limit)) return Index(index);
  if (is_real) report_fault(fault);
  return 0;
}

// @helper TABLE
// The one parameter of a kernel with several members: the first block of each, then their arguments.
template <int N>
struct Table {
  u64 words[N];
};
#ifndef FUSEWRIGHT_SIMULATOR
#define TABLE(words) const __grid_constant__ Table<words>
#endif

// @helper find_member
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
