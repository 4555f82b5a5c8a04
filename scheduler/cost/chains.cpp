#include "scheduler/cost/chains.h"

#include <algorithm>
#include <cmath>

#include "scheduler/cost/model.h"
#include "scheduler/cost/traffic.h"
#include "scheduler/hardware.h"
#include "scheduler/tensor_cores/chains.h"

namespace fusewright {
namespace {

// Registers, from what ptxas reports for sm_90.
constexpr double kChainBaseRegisters = 32;
constexpr double kRegistersPerScore = 3;
// Under a fixed order a chain has no alternative whose sums are the same, so it may spill. Where even its
// running results take more than this share of the registers, it is left as separate kernels.
constexpr double kMaxShareOfSums = 0.3;

// Issue slots.
constexpr double kChainMmaInstructions = 2;
constexpr double kInstructionsPerScore = 12;  // its max, its exponential and its two halves
constexpr double kInstructionsPerSpill = 8;
constexpr double kChainStepInstructions = 30;

// Fitted on an H200. Times are in microseconds.
constexpr double kChainLaunch = 0.4;
constexpr double kChainBlock = 0.4;         // its start and its stores
constexpr double kChainCluster = 0.5;       // its exchange
constexpr double kChainSplit = 1.6;         // beyond what model.h gives the merge kernel
constexpr double kChainPart = 0.05;         // for each warp or block in a merge
constexpr double kChainTrip = 0.4;          // the latency of a load
constexpr double kChainLookup = 0.4;        // and of one whose result is an address
constexpr double kChainOwnCycles = 2.8;     // of a warp, for each instruction
constexpr double kChainIssueCycles = 0.25;  // of a multiprocessor, likewise
constexpr double kChainLineCycles = 1;
constexpr double kChainBytesPerCycle = 29;  // that a multiprocessor can load
constexpr double kChainReadSpeed = 1.04;    // relative to a copy's bandwidth
constexpr double kChainL2Speed = 1.5;
constexpr double kChainExposed = 0.1;   // the share of a loop's latency that nothing hides
constexpr double kChainOverlap = 0.35;  // the share of a later wave's fixed time that is hidden
// A cluster lies within one GPC of 16 or 18 multiprocessors, or fewer, so this share of them can be used.
constexpr double kSmallClusterPacking = 0.91;
constexpr double kLargeClusterPacking = 0.85;
constexpr int kLargeCluster = 16;

constexpr int kMaxEarlySteps = 2;

// Of one warp, in one step of the loop.
struct StepCounts {
  double registers = 0;  // of a thread
  double instructions = 0;
  double lines = 0;
  double bytes = 0;
};

StepCounts count_step(const ChainCosts& costs, const TensorCoreTile& cores, const ChainShape& shape) {
  const auto of_inner = [&](double FragmentCosts::* count) {
    return costs.inner_matrix.*count * shape.inner_slots * shape.inner_chunks;
  };
  const auto of_outer = [&](double FragmentCosts::* count) {
    return costs.outer_matrix.*count * shape.row_slots;
  };
  const auto total = [&](double FragmentCosts::* count) {
    return of_inner(count) + of_outer(count) + costs.scores.*count * shape.column_tiles;
  };
  const double sums = 4.0 * cores.row_tiles * shape.column_tiles;
  const double scores = cores.fragment.terms * shape.column_tiles;
  const double mmas = (shape.inner_slots * shape.inner_chunks * cores.inner_fragment.terms +
                       sums / 2 * cores.fragment.terms) /
                      kMmaLaneTerms;
  const double reused =
      cores.prefetches ? 0
                       : std::min(of_inner(&FragmentCosts::registers), of_outer(&FragmentCosts::registers));
  return {.registers = kChainBaseRegisters + sums + shape.thin_operands * cores.inner_fragment.terms +
                       kRegistersPerScore * scores + total(&FragmentCosts::registers) - reused,
          .instructions = kChainStepInstructions + total(&FragmentCosts::instructions) + sums +
                          kChainMmaInstructions * mmas + kInstructionsPerScore * scores,
          .lines = total(&FragmentCosts::lines),
          .bytes = total(&FragmentCosts::bytes)};
}

// The multiprocessors on which clusters of this size can run.
double usable_multiprocessors(const Device& device, int cluster) {
  if (cluster <= 2) return device.multiprocessors;
  const double packing = cluster < kLargeCluster ? kSmallClusterPacking : kLargeClusterPacking;
  return std::max(std::floor(device.multiprocessors * packing / cluster), 1.0) * cluster;
}

// The limits overlap well, but not perfectly.
double smooth_max(std::initializer_list<double> limits) {
  constexpr double kNorm = 6;
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, kNorm);
  return std::pow(sum, 1 / kNorm);
}

}  // namespace

ChainCosts::ChainCosts(const Domain& domain, const TensorCoreTile& cores)
    : inner_matrix(domain.chain->inner, &Product::matrix, cores.inner_fragment),
      scores(domain.chain->outer,
             plan_elements(domain.chain->outer, domain.chain->outer.products[0].thin, cores.fragment.terms)),
      outer_matrix(domain.chain->outer, &Product::matrix, cores.fragment),
      thin_instructions(
          FragmentCosts(domain.chain->inner, &Product::thin, cores.inner_fragment).instructions) {}

std::optional<ChainTime> estimate_chain(const Domain& domain, const Device& device, const ChainCosts& costs,
                                        Tile& tile) {
  TensorCoreTile& cores = tile.tensor_cores;
  const ChainShape shape = chain_shape(domain, tile);
  StepCounts step = count_step(costs, cores, shape);
  if (domain.order == Order::Fixed) {
    const double most = device.max_registers_per_thread;
    const int64_t widest = std::max(domain.extents[kRowDim], domain.chain->inner.extents[kTermDim]);
    if (static_cast<double>(widest) / kMmaLanes > kMaxShareOfSums * most) return std::nullopt;
    step.instructions += kInstructionsPerSpill * std::max(step.registers - most, 0.0);
    step.registers = std::min(step.registers, most);
  }
  tile.shared_bytes = chain_shared_bytes(domain, tile);
  tile.resident_blocks = resident_blocks(device, tile, step.registers);
  if (tile.resident_blocks == 0 || tile.blocks() > INT32_MAX) return std::nullopt;

  const auto blocks = static_cast<double>(tile.blocks());
  const double multiprocessors = usable_multiprocessors(device, shape.cluster);
  const double capacity = multiprocessors * tile.resident_blocks;
  // In later waves, asking L2 early only costs time.
  cores.early_steps =
      blocks <= capacity ? static_cast<int>(std::min<int64_t>(shape.steps(), kMaxEarlySteps)) : 0;

  const BytesMoved moved = bytes_moved(domain, tile);
  const double chunks = static_cast<double>(shape.chunks) / static_cast<double>(shape.parts);  // of a block
  const double cycle = 1 / device.cycles_per_microsecond;
  const int lookups = std::max({costs.inner_matrix.rounds, costs.outer_matrix.rounds, 1}) - 1;
  const double trips =
      (kChainTrip * (cores.prefetches ? 1 : 2) + kChainLookup * lookups) * device.latency_scale;
  const double latency =
      static_cast<double>(shape.steps()) * (trips + kChainOwnCycles * step.instructions * cycle);
  const auto wave = [&](double count) {
    const double own_chunks = std::ceil(count / multiprocessors) * chunks;
    return kChainExposed * latency +
           smooth_max(
               {copy_microseconds(device, static_cast<double>(moved.read) * count / blocks) / kChainReadSpeed,
                copy_microseconds(device, step.bytes * chunks * count) / kChainL2Speed,
                own_chunks * step.bytes / kChainBytesPerCycle * cycle,
                own_chunks * step.instructions * kChainIssueCycles * cycle,
                own_chunks * step.lines * kChainLineCycles * cycle, latency});
  };
  const double waves = std::ceil(blocks / capacity);
  const double parts = shape.warps + (shape.cluster > 1 ? shape.cluster : 0);
  const double thin = costs.thin_instructions * shape.inner_chunks * shape.column_tiles;
  const double fixed =
      (kChainBlock + (shape.cluster > 1 ? kChainCluster : 0) + kChainPart * parts) * device.latency_scale +
      kChainOwnCycles * thin * cycle;
  const bool is_split = tile.splits[kTermDim].grid > 1;
  const double writes = copy_microseconds(device, static_cast<double>(moved.written));
  return ChainTime{(kChainLaunch + (is_split ? kChainSplit : 0)) * device.latency_scale + writes +
                       fixed * (1 + (waves - 1) * (1 - kChainOverlap)) + (waves - 1) * wave(capacity) +
                       wave(blocks - (waves - 1) * capacity),
                   is_split ? launch_microseconds(device) + writes : 0};
}

}  // namespace fusewright
