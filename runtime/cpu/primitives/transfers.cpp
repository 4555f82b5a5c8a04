#include "runtime/cpu/primitives/transfers.h"

#include <utility>

#include "runtime/cpu/primitives/loops.h"

namespace fusewright::cpu {
namespace {

// Where a row, the elements along the first span, starts in each array.
struct Row {
  int64_t in_memory = 0;
  int64_t in_block = 0;
  int64_t in_offsets = 0;

  void advance(const Span& span, int64_t steps) {
    in_memory += steps * span.in_memory;
    in_block += steps * span.in_block;
    in_offsets += steps * span.in_offsets;
  }
};

template <class Visit>
void for_each_row(const Transfer& transfer, const Visit& visit) {
  const Span second = transfer.rank > 1 ? transfer.spans[1] : Span{1, 0, 0, 0};
  std::array<int32_t, kMaxBlockDims> steps = {};
  for (Row plane = {.in_memory = transfer.first};;) {
    Row row = plane;
    for (int64_t k = 0; k < second.count; ++k, row.advance(second, 1)) visit(row);
    int d = 2;
    for (; d < transfer.rank && ++steps[d] == transfer.spans[d].count; ++d)
      plane.advance(transfer.spans[d], 1 - std::exchange(steps[d], 0));
    if (d >= transfer.rank) return;
    plane.advance(transfer.spans[d], 1);
  }
}

// The usual strides have loops of their own, which the compiler can vectorize.
template <class T>
void copy_row(std::byte* __restrict to, int64_t to_stride, const std::byte* __restrict from, int64_t stride,
              int64_t count) {
  if (to_stride == 1 && stride == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (to_stride == 1 && stride == 0) {
    const T value = read<T>(from, 0);
    for (int64_t i = 0; i < count; ++i) write(to, i, value);
  } else if (to_stride == 1 && stride == 2) {
    for (int64_t i = 0; i < count; ++i) write(to, i, read<T>(from, 2 * i));
  } else if (to_stride == 1 && stride == -1) {
    for (int64_t i = 0; i < count; ++i) write(to, i, read<T>(from, -i));
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) write(to, i * to_stride, read<T>(from, i * stride));
  }
}

int64_t position_of(const std::byte* offsets, const Span& span, const Row& row, int64_t i) {
  const int64_t offset =
      offsets != nullptr ? read<int64_t>(offsets, row.in_offsets + i * span.in_offsets) : 0;
  return row.in_memory + i * span.in_memory + offset;
}

template <class T>
void load_loop(const Transfer& transfer) {
  constexpr int64_t kWidth = sizeof(T);
  const Span span = transfer.spans[0];
  const std::byte* const memory = transfer.memory;
  const std::byte* const offsets = transfer.offsets;
  const int64_t lowest = transfer.lowest;
  const int64_t highest = transfer.highest;
  for_each_row(transfer, [&](const Row& row) {
    std::byte* const block = transfer.block + row.in_block * kWidth;
    if (span.in_offsets == 0) {
      const int64_t first = position_of(offsets, span, row, 0);
      const int64_t last = first + (span.count - 1) * span.in_memory;
      if (std::min(first, last) >= lowest && std::max(first, last) <= highest)
        return copy_row<T>(block, span.in_block, memory + first * kWidth, span.in_memory, span.count);
      if (span.in_block == 1 && (std::max(first, last) < lowest || std::min(first, last) > highest))
        return static_cast<void>(std::memset(block, 0, span.count * kWidth));
    }
    for (int64_t i = 0; i < span.count; ++i) {
      const int64_t position = position_of(offsets, span, row, i);
      write(block, i * span.in_block,
            position >= lowest && position <= highest ? read<T>(memory, position) : T{});
    }
  });
}

template <class T, Op Combine>
void combine_row(std::byte* __restrict to, const std::byte* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) write(to, i, combined<Combine>(read<T>(to, i), read<T>(from, i)));
}

// Consecutive updates of one element are combined in a register, which gives the same bits. Looking for such
// runs takes time, so the last two targets decide whether to.
template <class T, Op Combine>
void combine_runs(std::byte* __restrict memory, const std::byte* __restrict block,
                  const std::byte* __restrict offsets, Span span) {
  const auto position = [&](int64_t i) { return position_of(offsets, span, {}, i); };
  if (span.count < 2 || position(span.count - 2) != position(span.count - 1)) {
    for (int64_t i = 0; i < span.count; ++i)
      write(memory, position(i),
            combined<Combine>(read<T>(memory, position(i)), read<T>(block, i * span.in_block)));
    return;
  }
  for (int64_t i = 0; i < span.count;) {
    const int64_t target = position(i);
    T total = read<T>(memory, target);
    do total = combined<Combine>(total, read<T>(block, i++ * span.in_block));
    while (i < span.count && position(i) == target);
    write(memory, target, total);
  }
}

template <class T, Op Combine>
void store_loop(const Transfer& transfer) {
  constexpr int64_t kWidth = sizeof(T);
  const Span span = transfer.spans[0];
  std::byte* const memory = transfer.memory;
  const std::byte* const offsets = transfer.offsets;
  for_each_row(transfer, [&](const Row& row) {
    const std::byte* const block = transfer.block + row.in_block * kWidth;
    std::byte* const first = memory + position_of(offsets, span, row, 0) * kWidth;
    if constexpr (Combine == Op::Copy) {
      if (span.in_offsets == 0) return copy_row<T>(first, span.in_memory, block, span.in_block, span.count);
      for (int64_t i = 0; i < span.count; ++i)
        write(memory, position_of(offsets, span, row, i), read<T>(block, i * span.in_block));
    } else if (span.in_offsets == 0 && span.in_memory == 1 && span.in_block == 1) {
      combine_row<T, Combine>(first, block, span.count);
    } else {
      combine_runs<T, Combine>(memory + row.in_memory * kWidth, block,
                               offsets + row.in_offsets * int64_t{sizeof(int64_t)}, span);
    }
  });
}

}  // namespace

Mover loader(DType type) {
  return with_bits(type, []<class T>(T) { return vectorized<load_loop<T>, 32, Transfer>(); });
}

Mover storer(Op combine, DType type) {
  if (combine == Op::Copy)
    return with_bits(type, []<class T>(T) -> Mover { return store_loop<T, Op::Copy>; });
  return with_number(type, [&]<class T>(T) {
    return with_combine(on_bytes(combine, type), [](auto op) -> Mover { return store_loop<T, op()>; });
  });
}

}  // namespace fusewright::cpu
