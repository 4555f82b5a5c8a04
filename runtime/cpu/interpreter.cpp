#include "runtime/cpu/interpreter.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "ir/support/error.h"

namespace fusewright::cpu {
namespace {

constexpr int64_t kShortSpan = 8;
constexpr int kBlocksBetweenChecks = 8;
// Threads take ranges that lie far apart, so that two do not fault on the same fresh page.
constexpr int64_t kStripes = 16;

struct alignas(64) CacheLine {
  std::array<std::byte, 64> bytes;
};

// Uninitialized and aligned memory.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) : lines_(new (std::nothrow) CacheLine[ceil_div(bytes, sizeof(CacheLine))]) {
    if (!lines_) throw OutOfHostMemory();
  }
  std::byte* data() const { return reinterpret_cast<std::byte*>(lines_.get()); }

 private:
  struct OutOfHostMemory : std::bad_alloc {
    const char* what() const noexcept override { return "there is no memory left for a kernel's blocks"; }
  };

  std::unique_ptr<CacheLine[]> lines_;
};

// The state of a loop that threads share. Of several failures it reports the one that a single thread would
// meet.
class Ranges {
 public:
  // Thrown inside a range whose work no longer matters.
  struct Abandoned : std::exception {};

  explicit Ranges(int64_t count) : count_(count), end_(count) {}

  std::optional<int64_t> take() {
    const int64_t stripe = ceil_div(count_, kStripes);
    for (int64_t turn = taken_++; turn < stripe * kStripes; turn = taken_++) {
      const int64_t range = turn % kStripes * stripe + turn / kStripes;
      if (is_wanted(range)) return range;
    }
    return std::nullopt;
  }

  bool is_wanted(int64_t range) const { return range < end_.load(std::memory_order_relaxed); }

  // Keeps the exception being handled, and gives up this range and all later ones.
  void fail_from(int64_t range) {
    const std::scoped_lock lock(mutex_);
    if (!is_wanted(range)) return;
    end_ = range;
    failure_ = std::current_exception();
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  int64_t count_;
  std::atomic<int64_t> end_;
  alignas(CacheLine) std::atomic<int64_t> taken_ = 0;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

// Whether a transfer should run along its second span: the first is short, or only the second is contiguous
// in a tensor. Long strides cost less in the block, which is in the cache.
bool is_better_across(const Transfer& transfer, Operation::Kind kind) {
  const Span& first = transfer.spans[0];
  const Span& second = transfer.spans[1];
  if (first.count < kShortSpan) return first.count < second.count;
  return kind != Operation::Kind::Broadcast && transfer.offsets == nullptr &&
         std::abs(first.in_memory) >= kShortSpan && second.in_memory == 1 && second.count >= kShortSpan;
}

// One thread's place in a routine. A copy shares the registers that have been computed so far.
class Interpreter {
 public:
  Interpreter(const Routine& routine, std::span<std::byte* const> tensors, Team& team, std::byte* scratch)
      : routine_(routine),
        blocking_(routine.blocking),
        tensors_(tensors),
        team_(team),
        scratch_(scratch),
        registers_(routine.registers) {
    std::ranges::copy(blocking_.block, sizes_.begin());
  }

  void run_loop(const Loop& loop) {
    if (loop.ranges > 1) return share(loop);
    run_iterations(loop, 0, blocking_.iterations(loop.dims));
  }

 private:
  // Returns the dimension if the block's size along it changes.
  DimSet move_to(int d, int64_t step) {
    steps_[d] = step;
    starts_[d] =
        (contains(blocking_.reversed, d) ? blocking_.blocks_along(d) - 1 - step : step) * blocking_.block[d];
    const int64_t size = std::min(blocking_.block[d], blocking_.extents[d] - starts_[d]);
    return std::exchange(sizes_[d], size) == size ? 0 : dim_bit(d);
  }

  void run_iterations(const Loop& loop, int64_t first, int64_t end) {
    int64_t rest = first;
    for (DimSet dims = loop.dims; dims != 0; dims &= dims - 1) {
      const int d = std::countr_zero(dims);
      move_to(d, rest % blocking_.blocks_along(d));
      rest /= blocking_.blocks_along(d);
    }
    for (const Operation& operation : loop.body) execute(operation);
    for (int64_t iteration = first + 1; iteration < end; ++iteration) {
      check_for_stop();
      DimSet moved = 0;
      DimSet resized = 0;
      for (DimSet dims = loop.dims; dims != 0; dims &= dims - 1) {
        const int d = std::countr_zero(dims);
        const bool wraps = (steps_[d] + 1) * blocking_.block[d] >= blocking_.extents[d];
        moved |= dim_bit(d);
        resized |= move_to(d, wraps ? 0 : steps_[d] + 1);
        if (!wraps) break;
      }
      for (const Operation& operation : loop.body) {
        const bool is_stale = (operation.varies() & moved) != 0 || (operation.dims() & resized) != 0;
        if (is_stale || operation.kind == Operation::Kind::Loop) execute(operation);
      }
    }
  }

  void check_for_stop() {
    if (ranges_ != nullptr && !ranges_->is_wanted(range_)) throw Ranges::Abandoned();
    if (is_caller_ && ++blocks_run_ % kBlocksBetweenChecks == 0) team_.check_for_interrupt();
  }

  // The offset of each carried register in a range's totals, and then their whole size.
  std::vector<int64_t> partial_offsets(const Loop& loop) const {
    std::vector<int64_t> offsets = {0};
    for (const Carried& carried : loop.carried) {
      const int64_t lines = ceil_div(points(carried.totals.dims) * carried.totals.width, sizeof(CacheLine));
      offsets.push_back(offsets.back() + lines * int64_t{sizeof(CacheLine)});
    }
    return offsets;
  }

  void share(const Loop& loop) {
    const std::vector<int64_t> offsets = partial_offsets(loop);
    const Scratch partials(loop.ranges * offsets.back());
    Ranges ranges(loop.ranges);
    std::atomic<int> busy_helpers = 0;
    team_.run(loop.microseconds, loop.ranges, [&](bool is_caller) {
      if (!is_caller) ++busy_helpers;
      try {
        // The caller has no other use for the part of its scratch memory that belongs to this loop.
        const Scratch scratch(is_caller ? 0 : routine_.scratch_bytes);
        Interpreter worker = *this;
        if (!is_caller) worker.scratch_ = scratch.data();
        worker.is_caller_ = is_caller;
        worker.ranges_ = &ranges;
        while (const std::optional<int64_t> range = ranges.take())
          worker.run_range(loop, *range, partials.data() + *range * offsets.back(), offsets);
        if (is_caller) team_.watch_until([&] { return busy_helpers == 0; });
      } catch (...) {
        ranges.fail_from(-1);  // an interrupt, or no memory
      }
      if (!is_caller) --busy_helpers;
    });
    ranges.rethrow_failure();
    for (int64_t range = 0; range < loop.ranges; ++range) {
      for (int k = 0; k < length(loop.carried); ++k) {
        const Register& totals = loop.carried[k].totals;
        std::byte* const partial = partials.data() + range * offsets.back() + offsets[k];
        loop.carried[k].merge({.operands = {registers_[totals.id], partial}, .inner = points(totals.dims)});
      }
    }
  }

  void run_range(const Loop& loop, int64_t range, std::byte* partials, const std::vector<int64_t>& offsets) {
    range_ = range;
    for (int k = 0; k < length(loop.carried); ++k) {
      const Register& totals = loop.carried[k].totals;
      registers_[totals.id] = partials + offsets[k];
      loop.carried[k].start({.result = registers_[totals.id], .inner = points(totals.dims)});
    }
    const int64_t iterations = blocking_.iterations(loop.dims);
    try {
      check_for_stop();
      run_iterations(loop, iterations * range / loop.ranges, iterations * (range + 1) / loop.ranges);
    } catch (const Error&) {
      ranges_->fail_from(range);
    } catch (const Ranges::Abandoned&) {
      return;
    }
  }

  int64_t points(DimSet dims) const {
    int64_t count = 1;
    for (; dims != 0; dims &= dims - 1) count *= sizes_[std::countr_zero(dims)];
    return count;
  }

  // The position of the block's first element in a tensor.
  int64_t first_position(const Operation& operation) const {
    int64_t position = operation.addressing.offset;
    for (DimSet dims = operation.dims(); dims != 0; dims &= dims - 1)
      position += starts_[std::countr_zero(dims)] * operation.addressing.strides[std::countr_zero(dims)];
    return position;
  }

  std::byte* output_of(const Operation& operation) const {
    return tensors_[operation.addressing.tensor] + first_position(operation) * operation.result.width;
  }

  void execute(const Operation& operation) {
    const auto& [first, second, third] = operation.operands;
    std::byte* const result =
        operation.writes_output ? output_of(operation) : scratch_ + operation.scratch_offset;
    if (operation.result.id != 0) registers_[operation.result.id] = result;
    switch (operation.kind) {
      case Operation::Kind::Compute:
        return operation.primitive({result,
                                    {registers_[first.id], registers_[second.id], registers_[third.id]},
                                    points(operation.outer),
                                    points(operation.reduced),
                                    points(operation.inner),
                                    operation.inner == 0 ? 0 : starts_[std::countr_zero(operation.inner)]});
      case Operation::Kind::Loop: return run_loop(routine_.loops[operation.loop]);
      default: return transfer(operation);
    }
  }

  // The spans of a transfer, where adjacent ones that run on into each other are joined.
  void find_spans(const Operation& operation, const Register& held, Transfer& transfer) const {
    const bool broadcasts = operation.kind == Operation::Kind::Broadcast;
    // The stride of a register along dimension d, where `dense` is its size along all lower ones.
    const auto stride = [&](const Register& in, int d, int64_t& dense) {
      return contains(in.dims, d) ? std::exchange(dense, dense * sizes_[d]) : 0;
    };
    std::array<int64_t, 3> dense = {1, 1, 1};
    transfer.spans[0] = {1, 1, 1, 0};
    for (DimSet dims = operation.inner; dims != 0; dims &= dims - 1) {
      const int d = std::countr_zero(dims);
      if (sizes_[d] == 1) continue;
      const Span span = {
          sizes_[d],
          broadcasts ? stride(operation.operands[0], d, dense[0]) : operation.addressing.strides[d],
          stride(held, d, dense[1]), stride(operation.operands[1], d, dense[2])};
      Span& last = transfer.spans[std::max(transfer.rank - 1, 0)];
      if (transfer.rank > 0 && span.in_memory == last.count * last.in_memory &&
          span.in_block == last.count * last.in_block && span.in_offsets == last.count * last.in_offsets) {
        last.count *= span.count;
      } else {
        transfer.spans[transfer.rank++] = span;
      }
    }
  }

  void transfer(const Operation& operation) {
    const Addressing& addressing = operation.addressing;
    const Register& held =
        operation.kind == Operation::Kind::Store ? operation.operands[0] : operation.result;
    Transfer transfer;
    transfer.memory = operation.kind == Operation::Kind::Broadcast ? registers_[operation.operands[0].id]
                                                                   : tensors_[addressing.tensor];
    transfer.block = registers_[held.id];
    transfer.offsets = registers_[operation.operands[1].id];
    transfer.first = first_position(operation);
    find_spans(operation, held, transfer);
    Span& fastest = transfer.spans[0];
    if (operation.kind == Operation::Kind::Load) {
      transfer.lowest = addressing.lowest;
      transfer.highest = addressing.highest;
      const bool is_dense = transfer.rank <= 1 && fastest.in_memory == 1 && transfer.offsets == nullptr;
      if (is_dense && addressing.may_alias && transfer.first >= transfer.lowest &&
          transfer.first + fastest.count - 1 <= transfer.highest) {
        registers_[held.id] = transfer.memory + transfer.first * held.width;
        return;
      }
    }
    if (transfer.rank > 1 && !addressing.is_ordered && is_better_across(transfer, operation.kind))
      std::swap(fastest, transfer.spans[1]);
    operation.mover(transfer);
  }

  const Routine& routine_;
  const Blocking& blocking_;
  std::span<std::byte* const> tensors_;
  Team& team_;
  std::byte* scratch_;
  std::vector<std::byte*> registers_;  // each points into scratch memory, or into a tensor
  // Of the current block, by dimension.
  std::array<int64_t, kMaxBlockDims> steps_ = {};
  std::array<int64_t, kMaxBlockDims> starts_ = {};
  std::array<int64_t, kMaxBlockDims> sizes_ = {};
  bool is_caller_ = true;
  int64_t blocks_run_ = 0;
  Ranges* ranges_ = nullptr;  // while it works on a shared loop
  int64_t range_ = 0;
};

}  // namespace

void run_routine(const Routine& routine, std::span<std::byte* const> tensors, Team& team) {
  const Scratch scratch(routine.scratch_bytes);
  Interpreter(routine, tensors, team, scratch.data()).run_loop(routine.loops[0]);
}

}  // namespace fusewright::cpu
