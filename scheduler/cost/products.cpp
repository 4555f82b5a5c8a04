#include "scheduler/cost/products.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "scheduler/cost/traffic.h"
#include "scheduler/hardware.h"
#include "scheduler/tensor_cores/tensor_cores.h"

namespace fusewright {
namespace {

// Registers, from what ptxas reports for sm_90.
constexpr double kProductBaseRegisters = 30;
constexpr double kLeastProductRegisters = 40;

// Issue slots. Integer logic and conversions run at half the rate of arithmetic.
constexpr double kLoadInstructions = 2;
constexpr double kLookupInstructions = 6;
constexpr double kMmaInstructions = 4;
constexpr double kStepInstructions = 16;
constexpr double kBlockInstructions = 60;

// Corrections to the counts, fitted on an H200. Memory is saturated, so its latency is longer than usual.
constexpr double kTripsPerStep = 1.45;
constexpr double kPrefetchedTripsPerStep = 1.7;
constexpr double kThinTripsPerStep = 0.3;  // its loads wait behind those of the next step
constexpr double kStaggeredIssue = 0.8;  // blocks of several waves overlap their loads and arithmetic better
constexpr double kNarrowWeight = 3;

double instructions_of(const Fragment& fragment, const Pair& pair) {
  switch (pair.kind) {
    case Pair::Kind::Picked: return fragment.is_one_word(pair) ? 0.5 : 1.5;
    case Pair::Kind::Fields: {
      const bool is_narrow = fragment.fields[pair.values[0]].value_or(BitField{}).width < 8;
      return (is_narrow ? 3 : 4.5) + (fragment.is_one_word(pair) ? 0.5 : 1.5);
    }
    case Pair::Kind::Arithmetic: return 1.5;
    default: return 2;
  }
}

double instructions_of(const Fragment& fragment, InstructionId id) {
  const Instruction& value = fragment.values[id];
  switch (value.kind) {
    case InstructionKind::Constant:
    case InstructionKind::Parameter: return 0;
    case InstructionKind::Load: return fragment.places.contains(id) ? 1 : kLookupInstructions;
    case InstructionKind::Map: return info(value.op).instructions;
    default: return 2;
  }
}

// The scalars that pairs or addresses need.
std::vector<bool> computed_values(const Fragment& fragment) {
  std::vector<bool> computed(fragment.values.size());
  for (const InstructionId id : fragment.elements) computed[id] = true;
  for (const Pair& pair : fragment.pairs) {
    if (pair.kind == Pair::Kind::Rounded) computed[pair.values[0]] = computed[pair.values[1]] = true;
  }
  for (InstructionId id = length(computed) - 1; id >= 0; --id) {
    if (!computed[id] && !fragment.places.contains(id)) continue;
    for (const InstructionId operand : fragment.values[id].operands) computed[operand] = true;
  }
  return computed;
}

// How many different pieces of `piece` elements the lanes of a warp start in.
double pieces_touched(const Index& offset, int64_t piece) {
  std::set<int64_t> pieces;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Index own = offset.substitute([&](const Atom& atom) -> Index {
      if (atom.variable >= kBatchDim) return 0;
      return std::min<int64_t>(atom.variable == kTermDim ? lane % kMmaLanes : lane / kMmaLanes,
                               atom.extent - 1);
    });
    pieces.insert((own / piece).constant());
  }
  return static_cast<double>(pieces.size());
}

// What each result costs after the sums: the instructions that do not vary along the terms.
double epilogue_instructions(const Domain& domain) {
  double count = 0;
  for (const Instruction& value : domain.instructions) {
    if (contains(value.dims, kTermDim) || value.dims == 0) continue;
    count += value.kind == InstructionKind::Map ? info(value.op).instructions : 1 + value.index.complexity();
  }
  return count;
}

bool epilogue_loads(const Domain& domain) {
  return std::ranges::any_of(domain.instructions, [](const Instruction& value) {
    return value.kind == InstructionKind::Load && !contains(value.dims, kTermDim);
  });
}

}  // namespace

int resident_blocks(const Device& device, const Tile& tile, double registers) {
  if (registers > device.max_registers_per_thread || tile.shared_bytes > kMaxSharedBytes) return 0;
  const auto allocated = static_cast<int>(std::ceil(registers / kRegisterGranularity)) * kRegisterGranularity;
  const auto by_shared_memory =
      static_cast<int>(device.shared_bytes_per_multiprocessor / (tile.shared_bytes + kReservedSharedBytes));
  return std::min({kRegistersPerMultiprocessor / (tile.threads() * allocated), by_shared_memory,
                   device.threads_per_multiprocessor / tile.threads(), device.blocks_per_multiprocessor});
}

FragmentCosts::FragmentCosts(const Domain& domain, const Fragment& fragment) {
  for (const Pair& pair : fragment.pairs) instructions += instructions_of(fragment, pair);
  const std::vector<bool> computed = computed_values(fragment);
  for (InstructionId id = 0; id < length(computed); ++id)
    instructions += computed[id] ? instructions_of(fragment, id) : 0;
  for (const VectorLoad& vector : fragment.vectors) {
    const int size = size_of(domain.tensors[vector.tensor].dtype);
    const double loaded = pieces_touched(vector.offset, vector.width) * vector.width * size;
    instructions += kLoadInstructions;
    requests += 1;
    lines += pieces_touched(vector.offset, kCacheLineBytes / size);
    registers += static_cast<double>(ceil_div(int64_t{vector.width} * size, 4));
    bytes += loaded;
    narrow_bytes += vector.width * size < kMaxAlignment ? loaded : 0;
  }
  rounds = fragment.rounds();
}

std::optional<ResourceUsage> count_product_usage(const Domain& domain, const Device& device,
                                                 const FragmentCosts& matrix, const FragmentCosts& thin,
                                                 Tile& tile) {
  const TensorCoreTile& cores = tile.tensor_cores;
  const TensorCoreShape shape = tensor_core_shape(domain, tile);
  const int products = length(domain.products);
  const int mmas = products * cores.row_tiles * shape.column_tiles;
  const double matrix_fragments = cores.unroll * shape.row_slots;
  const double thin_fragments = cores.unroll * shape.column_tiles;
  const double registers = kProductBaseRegisters + 4 * mmas +
                           matrix.registers * matrix_fragments * (cores.prefetches ? 2 : 1) +
                           thin.registers * (cores.prefetches_thin ? 2 * thin_fragments : shape.column_tiles);
  tile.shared_bytes = products * cores.term_warps * shape.warp_sums() * size_of(DType::Float32);
  // Under a fixed order no other kind of tile may stand in, so the smallest one may spill.
  const bool may_spill = domain.order == Order::Fixed && mmas == std::max(cores.fragment.rows / 2, 1);
  const double most = may_spill ? device.max_registers_per_thread : registers;
  tile.resident_blocks =
      resident_blocks(device, tile, std::max(std::min(registers, most), kLeastProductRegisters));
  if (tile.resident_blocks == 0 || tile.blocks() > INT32_MAX) return std::nullopt;

  ResourceUsage usage;
  usage.blocks = static_cast<double>(tile.blocks());
  usage.resident = tile.resident_blocks;
  usage.capacity = usage.resident * device.multiprocessors;
  usage.warps = static_cast<double>(tile.threads()) / kWarpSize;
  usage.iterations = static_cast<double>(ceil_div(shape.steps, tile.splits[kTermDim].grid));
  // A loop's last step may leave warps idle.
  const double full_steps =
      static_cast<double>(shape.chunks) / static_cast<double>(tile.splits[kTermDim].grid * shape.step_chunks);
  const auto per_step = [&](double FragmentCosts::* count) {
    return matrix.*count * matrix_fragments + thin.*count * thin_fragments;
  };
  const double results = tile.splits[kRowDim].unroll * tile.splits[kColumnDim].unroll;
  usage.collective_ops = 4 * mmas + results * products * cores.term_warps;
  const double once = kBlockInstructions + 2 * usage.collective_ops + results * epilogue_instructions(domain);
  const double step = kStepInstructions + per_step(&FragmentCosts::instructions) +
                      kMmaInstructions * mmas * cores.unroll * cores.fragment.terms / kMmaLaneTerms;
  usage.instructions = once + full_steps * step;
  usage.code_size = once + step;
  usage.requests = full_steps * per_step(&FragmentCosts::requests) + results;
  usage.lines = full_steps * per_step(&FragmentCosts::lines) + results;

  const BytesMoved moved = bytes_moved(domain, tile);
  usage.bytes_read = static_cast<double>(moved.read);
  usage.bytes_written = static_cast<double>(moved.written);
  usage.partial_bytes = tile.splits[kTermDim].grid > 1 ? usage.bytes_written : 0;
  const double warp_steps = usage.blocks * usage.warps * full_steps;
  usage.narrow_bytes = kNarrowWeight * warp_steps * matrix.narrow_bytes * matrix_fragments;
  // Warps along the rows find the thin operand in L1.
  usage.l2_bytes = usage.bytes_written + warp_steps * (matrix.bytes * matrix_fragments +
                                                       thin.bytes * thin_fragments / shape.row_warps);
  usage.dram_trips = cores.prefetches ? 1 : kTripsPerStep * usage.iterations;
  usage.prefetched_trips = cores.prefetches ? kPrefetchedTripsPerStep * usage.iterations : 0;
  const double thin_trips = cores.prefetches && !cores.prefetches_thin ? kThinTripsPerStep : 0;
  usage.cache_trips =
      usage.iterations * (std::max(matrix.rounds - 1, 0) + thin_trips) + (epilogue_loads(domain) ? 1 : 0);
  usage.block_barriers = 1;
  // Under dependent launch a single wave starts wherever the previous kernel leaves room, so where the blocks
  // do not fill the device, some multiprocessors get more than their share.
  const double share = std::ceil(usage.blocks / device.multiprocessors);
  const bool is_one_wave = usage.blocks <= usage.capacity;
  const double crowding = is_one_wave ? std::sqrt(std::min(usage.resident, 2 * share) / share) : 1;
  usage.instructions *= is_one_wave ? crowding : kStaggeredIssue;
  usage.lines *= crowding;
  // In later waves, asking L2 early only costs time.
  tile.tensor_cores.starts_early = is_one_wave;
  return usage;
}

}  // namespace fusewright
