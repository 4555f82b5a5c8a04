#include "scheduler/cost/chains.h"

#include <algorithm>
#include <cmath>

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
constexpr double kChainMmaInstructions = 4;
constexpr double kInstructionsPerScore = 12;  // its max, its exponential and its two halves
constexpr double kInstructionsPerSpill = 8;
constexpr double kChainStepInstructions = 40;
constexpr double kChainBlockInstructions = 100;
constexpr double kInstructionsPerPart = 12;  // in a merge, for its statistic

constexpr double kChainTripsPerStep = 1.45;
constexpr double kPrefetchedChainTripsPerStep = 2.2;
constexpr double kChainNarrowWeight = 3;
constexpr int kMaxEarlySteps = 2;

}  // namespace

ChainCosts::ChainCosts(const Domain& domain, const TensorCoreTile& cores)
    : inner_matrix(domain.chain->inner, &Product::matrix, cores.inner_fragment),
      inner_thin(domain.chain->inner, &Product::thin, cores.inner_fragment),
      scores(domain.chain->outer,
             plan_elements(domain.chain->outer, domain.chain->outer.products[0].thin, cores.fragment.terms)),
      outer_matrix(domain.chain->outer, &Product::matrix, cores.fragment) {}

std::optional<ResourceUsage> count_chain_usage(const Domain& domain, const Device& device,
                                               const ChainCosts& costs, Tile& tile) {
  TensorCoreTile& cores = tile.tensor_cores;
  const ChainShape shape = chain_shape(domain, tile);
  const auto of_matrices = [&](double FragmentCosts::* count) {
    return costs.inner_matrix.*count * shape.inner_slots * shape.inner_chunks +
           costs.outer_matrix.*count * shape.row_slots;
  };
  const auto per_step = [&](double FragmentCosts::* count) {
    return of_matrices(count) + costs.scores.*count * shape.column_tiles;
  };
  const auto of_thin = [&](double FragmentCosts::* count) {
    return costs.inner_thin.*count * shape.inner_chunks * shape.column_tiles;
  };
  const double sums = 4.0 * cores.row_tiles * shape.column_tiles;
  const double thin_pairs = shape.inner_chunks * cores.inner_fragment.terms / 2.0;
  const double scores = cores.fragment.terms * shape.column_tiles;
  double registers = kChainBaseRegisters + sums + shape.thin_operands * cores.inner_fragment.terms +
                     kRegistersPerScore * scores + per_step(&FragmentCosts::registers);
  if (cores.loads_apart) {
    registers -= std::min(costs.inner_matrix.registers * shape.inner_slots * shape.inner_chunks,
                          costs.outer_matrix.registers * shape.row_slots);
  }
  const double most = device.max_registers_per_thread;
  if (domain.order == Order::Fixed) {
    const auto widest = std::max(domain.extents[kRowDim], domain.chain->inner.extents[kTermDim]);
    if (static_cast<double>(widest) / kMmaLanes > kMaxShareOfSums * most) return std::nullopt;
  }
  const double spilled = domain.order == Order::Fixed ? std::max(registers - most, 0.0) : 0;
  registers -= spilled;
  tile.shared_bytes = chain_shared_bytes(domain, tile);
  tile.resident_blocks = resident_blocks(device, tile, registers);
  if (tile.resident_blocks == 0 || tile.blocks() > INT32_MAX) return std::nullopt;

  ResourceUsage usage;
  usage.blocks = static_cast<double>(tile.blocks());
  usage.resident = tile.resident_blocks;
  usage.capacity = usage.resident * device.multiprocessors;
  usage.warps = shape.warps;
  usage.cluster = shape.cluster;
  usage.iterations = static_cast<double>(shape.steps());
  const double full_steps =
      static_cast<double>(shape.chunks) / static_cast<double>(shape.parts * shape.warps);
  const double mmas = shape.inner_slots * thin_pairs / 2 + sums / 2 * cores.fragment.terms / kMmaLaneTerms;
  const double step = kChainStepInstructions + per_step(&FragmentCosts::instructions) + sums +
                      kChainMmaInstructions * mmas + kInstructionsPerScore * scores +
                      kInstructionsPerSpill * spilled;
  const int peers = shape.cluster > 1 ? shape.cluster : 0;
  usage.collective_ops =
      sums + shape.warps * (shape.merged_rows + 2) + peers * (tile.splits[kRowDim].unroll + 2);
  const double once = kChainBlockInstructions + of_thin(&FragmentCosts::instructions) +
                      2 * usage.collective_ops + kInstructionsPerPart * (shape.warps + peers);
  usage.instructions = once + full_steps * step;
  usage.code_size = once + step;
  usage.requests = full_steps * per_step(&FragmentCosts::requests) + of_thin(&FragmentCosts::requests);
  usage.lines = full_steps * per_step(&FragmentCosts::lines) + of_thin(&FragmentCosts::lines);

  const BytesMoved moved = bytes_moved(domain, tile);
  usage.bytes_read = static_cast<double>(moved.read);
  usage.bytes_written = static_cast<double>(moved.written);
  usage.partial_bytes = tile.splits[kTermDim].grid > 1 ? usage.bytes_written : 0;
  const double warp_steps = usage.blocks * usage.warps * full_steps;
  usage.narrow_bytes = kChainNarrowWeight * warp_steps * of_matrices(&FragmentCosts::narrow_bytes);
  usage.l2_bytes = usage.bytes_written + warp_steps * per_step(&FragmentCosts::bytes);
  usage.dram_trips =
      cores.prefetches ? 1 : kChainTripsPerStep * usage.iterations * (cores.loads_apart ? 2 : 1);
  usage.prefetched_trips = cores.prefetches ? kPrefetchedChainTripsPerStep * usage.iterations : 0;
  const int rounds = std::max({costs.inner_matrix.rounds, costs.outer_matrix.rounds, costs.scores.rounds, 1});
  usage.cache_trips = usage.iterations * (rounds - 1);
  usage.dependent_shuffles = 3 * usage.iterations;
  usage.block_barriers = 1;
  usage.cluster_barriers = shape.cluster > 1 ? 1 : 0;
  // In later waves, asking L2 early only costs time.
  cores.early_steps =
      usage.blocks <= usage.capacity ? static_cast<int>(std::min<int64_t>(shape.steps(), kMaxEarlySteps)) : 0;
  return usage;
}

}  // namespace fusewright
