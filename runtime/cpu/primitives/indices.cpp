// The primitives that make or check numbers with no tensor behind them: constants, indices and random bits.
#include <algorithm>

#include "ir/graph.h"
#include "runtime/cpu/primitives/loops.h"

namespace fusewright::cpu {
namespace {

void coordinates_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  for (int64_t i = 0; i < count; ++i) write(result, i, start + i);
}

// Positions mostly rise, so the previous answer and the one after it are tried before a binary search.
template <class Entry>
void search_loop(const Arguments& arguments, int64_t entries, int64_t stride) {
  const auto [result, operands, outer, reduced, positions, start] = arguments;
  const auto entry = [entries, stride, table = operands[1]](int64_t k) -> int64_t {
    return k < 0 ? INT64_MIN : k < entries ? read<Entry>(table, k * stride) : INT64_MAX;
  };
  int64_t count = 0;
  for (int64_t i = 0; i < positions;) {
    const auto position = read<int64_t>(operands[0], i);
    if (count < entries && entry(count) <= position) ++count;
    if (position < entry(count - 1) || entry(count) <= position) {
      count = 0;
      for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(entries)); step > 0; step /= 2)
        count += count + step <= entries && entry(count + step - 1) <= position ? step : 0;
    }
    const int64_t end = entry(count);
    const auto is_alike = [&](int64_t next) { return position <= next && next < end; };
    do write(result, i++, count);
    while (i < positions && is_alike(read<int64_t>(operands[0], i)));
  }
}

// Replaces each index outside [0, limit) by 0, and returns whether there was one.
bool keep_inside(const Arguments& arguments, int64_t limit) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  uint64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto index = read<uint64_t>(operands[0], i);
    const uint64_t inside = ((index | (limit - 1 - index)) >> 63) - 1;  // all ones, or none
    write(result, i, index & inside);
    outside |= ~inside;
  }
  return outside != 0;
}

constexpr int kPositionsAtATime = 256;
// Each of Philox's four words, for many counters.
using Words = std::array<std::array<uint32_t, kPositionsAtATime>, 4>;

// Turns the first `count` counters into their random bits.
void philox(Words& words, int64_t count, uint64_t seed) {
  for (uint32_t round = 0; round < 10; ++round) {
    const uint32_t low_key = static_cast<uint32_t>(seed) + round * 0x9E3779B9;
    const uint32_t high_key = static_cast<uint32_t>(seed >> 32) + round * 0xBB67AE85;
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t first = uint64_t{0xD2511F53} * words[0][i];
      const uint64_t second = uint64_t{0xCD9E8D57} * words[2][i];
      words[0][i] = static_cast<uint32_t>(second >> 32) ^ words[1][i] ^ low_key;
      words[1][i] = static_cast<uint32_t>(second);
      words[2][i] = static_cast<uint32_t>(first >> 32) ^ words[3][i] ^ high_key;
      words[3][i] = static_cast<uint32_t>(first);
    }
  }
}

// Four consecutive positions share a counter.
void random_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, total, start] = arguments;
  const auto stream = read<uint64_t>(operands[2], 0);
  Words words;
  for (int64_t done = 0; done < total; done += kPositionsAtATime) {
    const int64_t count = std::min<int64_t>(total - done, kPositionsAtATime);
    const auto position = [positions = operands[0], done](int64_t i) {
      return read<uint64_t>(positions, done + i);
    };
    const uint64_t first = position(0);
    uint64_t gaps = 0;
    for (int64_t i = 0; i < count; ++i) gaps |= position(i) ^ (first + i);
    const int64_t counters = gaps == 0 ? ceil_div(static_cast<int64_t>(first % 4) + count, 4) : count;
    for (int64_t i = 0; i < counters; ++i) {
      // Under a pad, positions start below 0 and wrap around.
      const uint64_t counter = (gaps == 0 ? first + 4 * i : position(i)) / 4;
      words[0][i] = static_cast<uint32_t>(counter);
      words[1][i] = static_cast<uint32_t>(counter >> 32);
      words[2][i] = static_cast<uint32_t>(stream);
      words[3][i] = static_cast<uint32_t>(stream >> 32);
    }
    philox(words, counters, read<uint64_t>(operands[1], 0));
    for (int64_t i = 0; i < count; ++i)
      write(result, done + i, words[position(i) % 4][gaps == 0 ? (first % 4 + i) / 4 : i]);
  }
}

}  // namespace

Primitive constant(Scalar value, DType type) {
  // The only complex constant is 0.
  const std::array<uint64_t, 2> bits = {is_complex(type) ? 0 : value.bits(type), 0};
  return [bits, type](const Arguments& arguments) { std::memcpy(arguments.result, &bits, size_of(type)); };
}

Primitive coordinates() { return vectorized<coordinates_loop, 32>(); }

Primitive checked_index(int64_t limit, std::string failure) {
  return [limit, failure = std::move(failure)](const Arguments& arguments) {
    if (!keep_inside(arguments, limit)) return;
    const auto [result, operands, outer, reduced, count, start] = arguments;
    for (int64_t i = 0; i < count; ++i) {
      const auto index = read<int64_t>(operands[0], i);
      const bool is_inside = index >= 0 && index < limit;
      if (is_inside || (operands[1] != nullptr && read<uint8_t>(operands[1], i) == 0)) continue;
      if (!failure.ends_with(kIndexOutOfRange)) fail(kind_of_failure(failure), failure);
      fail(ErrorKind::Index, failure, ": got ", int64_t{index}, " for an axis of size ", limit);
    }
  };
}

Primitive search(DType table_type, int64_t entries, int64_t stride) {
  const auto loop = table_type == DType::Int32 ? search_loop<int32_t> : search_loop<int64_t>;
  return [=](const Arguments& arguments) { loop(arguments, entries, stride); };
}

Primitive random_bits() { return vectorized<random_loop>(); }

}  // namespace fusewright::cpu
