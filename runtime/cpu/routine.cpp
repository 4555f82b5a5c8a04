// Finishes a lowered routine: decides where its registers lie, and chooses the loops that threads share.
#include "runtime/cpu/routine.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/cpu/boxes.h"
#include "runtime/cpu/lowering.h"
#include "scheduler/search/cpu_schedule.h"

namespace fusewright::cpu {
namespace {

// Of one register. The few that are in use at a time then stay in the first-level cache.
constexpr int64_t kBlockBytes = 8192;
// All of a thread's registers, unless blocks would become tiny.
constexpr int64_t kMaxScratchBytes = int64_t{1} << 20;
constexpr int64_t kMinBlockPoints = 32;
constexpr int64_t kCacheLine = 64;

// A loop with this many iterations can keep all threads busy, so none inside it is shared.
constexpr int64_t kEnoughIterations = 32;
constexpr double kMicrosecondsPerRange = 10;
constexpr int64_t kMaxRanges = 256;
// Each range starts and merges its own totals, which must cost little beside its iterations.
constexpr int64_t kMinIterationsToMerge = 16;
constexpr int64_t kMaxPartialBytes = int64_t{16} << 20;

// Whether every block of the access is one run of memory, in the order of a register.
bool is_dense(const Operation& access, const Blocking& blocking) {
  int64_t run = 1;
  bool is_cut_short = false;
  for (int d = 0; d < length(blocking.block); ++d) {
    if (!contains(access.inner, d) || blocking.block[d] == 1) continue;
    if (access.addressing.strides[d] != run || is_cut_short) return false;
    run *= blocking.block[d];
    is_cut_short = blocking.extents[d] % blocking.block[d] != 0;
  }
  return access.operands[1].id == 0;
}

// Lets a primitive write straight to an output, in place of a register that is then copied.
void drop_dense_stores(Loop& loop, const Blocking& blocking, int inputs) {
  std::map<int, Operation*> producers;  // by register
  for (Operation& operation : loop.body) {
    if (operation.kind == Operation::Kind::Compute) producers[operation.result.id] = &operation;
    if (operation.kind != Operation::Kind::Store || operation.addressing.tensor < inputs) continue;
    Operation* const producer = producers[operation.operands[0].id];
    if (producer == nullptr || producer->writes_output || producer->dims() != operation.inner ||
        !is_dense(operation, blocking))
      continue;
    producer->writes_output = true;
    producer->addressing = operation.addressing;
    operation.mover = nullptr;
  }
  std::erase_if(loop.body, [](const Operation& each) {
    return each.kind == Operation::Kind::Store && each.mover == nullptr;
  });
}

// A register's memory passes to another of the same loop after its last use. Those that an inner loop reads,
// and those that later iterations may not compute again, keep theirs.
void assign_scratch(Routine& routine) {
  struct Lifetime {
    const Loop* loop = nullptr;
    const Operation* last_use = nullptr;
    bool is_kept = false;
  };
  std::vector<Lifetime> lifetimes(routine.registers);
  for (const Loop& loop : routine.loops) {  // a loop comes before those inside it
    const DimSet fastest = loop.dims & -loop.dims;
    for (const Operation& operation : loop.body) {
      lifetimes[operation.result.id] = {&loop, &operation, (fastest & ~operation.varies()) != 0};
      for (const Register& operand : operation.operands) {
        lifetimes[operand.id].last_use = &operation;
        lifetimes[operand.id].is_kept |= lifetimes[operand.id].loop != &loop;
      }
    }
  }
  // The extra line keeps registers of equal size from competing for the same sets of the cache.
  const auto bytes_of = [&](const Register& held) {
    return (ceil_div(routine.blocking.block_points(held.dims) * held.width, kCacheLine) + 1) * kCacheLine;
  };
  std::vector<int64_t> offsets(routine.registers);
  for (Loop& loop : routine.loops) {
    std::map<int64_t, std::vector<int64_t>> unused;  // offsets, by size
    for (Operation& operation : loop.body) {
      if (const Register& result = operation.result; result.id != 0) {
        std::vector<int64_t>& fitting = unused[bytes_of(result)];
        if (fitting.empty() || lifetimes[result.id].is_kept)
          fitting.push_back(std::exchange(routine.scratch_bytes, routine.scratch_bytes + bytes_of(result)));
        operation.scratch_offset = offsets[result.id] = fitting.back();
        fitting.pop_back();
      }
      for (const Register& operand : operation.operands) {
        Lifetime& lifetime = lifetimes[operand.id];
        if (operand.id == 0 || lifetime.is_kept || lifetime.last_use != &operation) continue;
        unused[bytes_of(operand)].push_back(offsets[operand.id]);
        lifetime.last_use = nullptr;
      }
    }
  }
}

void estimate_times(Routine& routine) {
  for (auto loop = routine.loops.rbegin(); loop != routine.loops.rend(); ++loop) {
    for (const Operation& operation : loop->body) {
      loop->microseconds +=
          operation.kind == Operation::Kind::Loop
              ? routine.loops[operation.loop].microseconds
              : cpu_microseconds(operation.cost, routine.blocking.block_points(operation.dims()));
    }
    loop->microseconds *= static_cast<double>(routine.blocking.iterations(loop->dims));
  }
}

int64_t possible_ranges(const Loop& loop, const Blocking& blocking) {
  if (loop.is_sequential) return 1;
  int64_t partial_bytes = 1;
  for (const Carried& carried : loop.carried)
    partial_bytes += blocking.block_points(carried.totals.dims) * carried.totals.width;
  const int64_t by_iterations =
      blocking.iterations(loop.dims) / (loop.carried.empty() ? 1 : kMinIterationsToMerge);
  const auto by_time =
      static_cast<int64_t>(std::min<double>(loop.microseconds / kMicrosecondsPerRange, kMaxRanges));
  return std::max<int64_t>(std::min({by_iterations, by_time, kMaxPartialBytes / partial_bytes}), 1);
}

// Shares out this loop, or else those inside it.
void choose_shared_loops(Routine& routine, Loop& loop) {
  std::vector<Loop*> inside;
  int64_t most_inside = 1;
  for (const Operation& operation : loop.body) {
    if (operation.kind != Operation::Kind::Loop) continue;
    inside.push_back(&routine.loops[operation.loop]);
    most_inside = std::max(most_inside, possible_ranges(*inside.back(), routine.blocking));
  }
  const int64_t own = possible_ranges(loop, routine.blocking);
  if (own > 1 && (own >= kEnoughIterations || 2 * own > most_inside)) {
    loop.ranges = own;
    return;
  }
  for (Loop* const inner : inside) choose_shared_loops(routine, *inner);
}

Routine build_routine(const Domain& box) {
  int width = 1;
  for (const Instruction& instruction : box.instructions) {
    if (instruction.dims == box.all_dims() || instruction.accesses_memory())
      width = std::max(width, size_of(compute_type(instruction.dtype)));
  }
  for (int64_t points = kBlockBytes / width;; points /= 2) {
    Routine routine = lower_domain(box, choose_blocking(box, points));
    for (Loop& loop : routine.loops) drop_dense_stores(loop, routine.blocking, length(box.graph.inputs));
    assign_scratch(routine);
    if (routine.scratch_bytes > kMaxScratchBytes && points > kMinBlockPoints) continue;
    estimate_times(routine);
    choose_shared_loops(routine, routine.loops[0]);
    return routine;
  }
}

}  // namespace

std::vector<Routine> build_routines(const Domain& domain) {
  std::vector<Routine> routines;
  for (const Domain& box : split_into_boxes(with_block_dimensions(domain)))
    routines.push_back(build_routine(box));
  return routines;
}

}  // namespace fusewright::cpu
