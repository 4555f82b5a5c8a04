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
constexpr double kStatisticInstructions = 50;  // to combine a column's terms, and to use the result

// The most registers that a thread fills with the epilogue's loads before the loop.
constexpr int kMaxEarlyLoads = 6;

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
  std::vector<bool> varies(computed.size());  // along the terms; the compiler hoists the rest out of the loop
  for (InstructionId id = 0; id < length(computed); ++id) {
    const Instruction& value = fragment.values[id];
    varies[id] = value.kind == InstructionKind::Load || value.index.uses(kTermDim) ||
                 std::ranges::any_of(value.operands, [&](InstructionId operand) { return varies[operand]; });
    computed[id] = computed[id] && varies[id];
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

// Counts the usage of one tile.
class ProductUsage {
 public:
  ProductUsage(const Domain& domain, const Device& device, const ProductCosts& costs, Tile& tile)
      : domain_(domain),
        device_(device),
        costs_(costs),
        tile_(tile),
        cores_(tile.tensor_cores),
        shape_(tensor_core_shape(domain, tile)),
        teams_(domain, tile, shape_),
        products_(length(domain.products)),
        mmas_(products_ * cores_.row_tiles * shape_.column_tiles),
        results_(tile.splits[kRowDim].unroll * tile.splits[kColumnDim].unroll),
        matrix_fragments_(cores_.unroll * shape_.row_slots),
        thin_fragments_(cores_.unroll * shape_.column_tiles) {}

  std::optional<ResourceUsage> count() && {
    cores_.prefetches_epilogue = results_ * costs_.epilogue_loads <= kMaxEarlyLoads;
    if (!fit_blocks()) return std::nullopt;
    add_loop();
    add_statistics();
    if (cores_.stages_thin) add_staging();
    add_epilogue();
    add_crowding();
    return usage_;
  }

 private:
  double registers() const {
    const double thin_fragments = cores_.prefetches_thin ? 2 * thin_fragments_ : shape_.column_tiles;
    const double thin = cores_.stages_thin ? staged_words() : costs_.thin.registers;
    const double in_loop =
        4 * mmas_ +
        costs_.matrix.at(cores_.unroll).registers * matrix_fragments_ * (cores_.prefetches ? 2 : 1) +
        thin * thin_fragments + (cores_.prefetches_epilogue ? results_ * costs_.epilogue_loads : 0);
    double statistic = 0;
    for (const FragmentCosts& each : costs_.statistics)
      statistic = std::max(statistic, each.registers * teams_.statistic_unroll);
    const double staged = cores_.stages_thin ? costs_.thin.registers * staged_per_thread() : 0;
    return kProductBaseRegisters + std::max(in_loop, statistic + staged);
  }

  double staged_words() const { return costs_.thin_operands * cores_.fragment.terms / 2.0; }  // of a fragment
  double staged_per_thread() const { return static_cast<double>(teams_.turns * teams_.staged_unroll); }

  double shared_words() const {
    const double staged =
        cores_.stages_thin ? staged_words() * static_cast<double>(teams_.staged_fragments) : 0;
    const int statistics = length(costs_.statistics) * teams_.threads / kWarpSize;
    const int from_peers = tile_.cluster() > 1 ? tile_.cluster() * tile_.threads() * results_ : 0;
    return (staged + statistics) * shape_.block_columns +
           products_ * (cores_.term_warps * shape_.warp_sums() + from_peers);
  }

  bool fit_blocks() {
    const double shared_bytes = shared_words() * size_of(DType::Float32);
    if (shared_bytes > kMaxSharedBytes || tile_.blocks() > INT32_MAX) return false;
    tile_.shared_bytes = static_cast<int>(shared_bytes);
    // Under a fixed order no other kind of tile may stand in, so the smallest one may spill.
    const bool may_spill = domain_.order == Order::Fixed && mmas_ == std::max(cores_.fragment.rows / 2, 1);
    const double needed =
        may_spill ? std::min<double>(registers(), device_.max_registers_per_thread) : registers();
    tile_.resident_blocks = resident_blocks(device_, tile_, std::max(needed, kLeastProductRegisters));
    usage_.blocks = static_cast<double>(tile_.blocks());
    usage_.resident = tile_.resident_blocks;
    usage_.cluster = tile_.cluster();
    usage_.capacity = usage_.resident * device_.multiprocessors;
    usage_.warps = static_cast<double>(tile_.threads()) / kWarpSize;
    usage_.iterations = static_cast<double>(shape_.block_steps);
    return tile_.resident_blocks > 0;
  }

  void add_loop() {
    const FragmentCosts& matrix = costs_.matrix.at(cores_.unroll);
    FragmentCosts thin = costs_.thin;
    if (cores_.stages_thin) {
      thin.instructions = thin.requests = std::ceil(staged_words() / 4);
      thin.lines = thin.requests * std::max(std::min(shape_.block_columns, kMmaGroups) / 2, 1);
      thin.bytes = 0;
    }
    const auto per_step = [&](double FragmentCosts::* count) {
      return matrix.*count * matrix_fragments_ + thin.*count * thin_fragments_;
    };
    // A loop's last step may leave warps idle.
    const double full_steps =
        static_cast<double>(shape_.chunks) /
        static_cast<double>(tile_.splits[kTermDim].grid * tile_.cluster() * shape_.step_chunks);
    const double step = kStepInstructions + per_step(&FragmentCosts::instructions) +
                        kMmaInstructions * mmas_ * cores_.unroll * cores_.fragment.terms / kMmaLaneTerms;
    usage_.instructions = full_steps * step;
    usage_.code_size = step;
    usage_.requests = full_steps * per_step(&FragmentCosts::requests);
    usage_.lines = full_steps * per_step(&FragmentCosts::lines);

    const double warp_steps = usage_.blocks * usage_.warps * full_steps;
    usage_.narrow_bytes = kNarrowWeight * warp_steps * matrix.narrow_bytes * matrix_fragments_;
    // Warps along the rows find the thin operand in L1.
    usage_.l2_bytes =
        warp_steps * (matrix.bytes * matrix_fragments_ + thin.bytes * thin_fragments_ / shape_.row_warps);
    usage_.dram_trips = cores_.prefetches ? 1 : kTripsPerStep * usage_.iterations;
    usage_.prefetched_trips = cores_.prefetches ? kPrefetchedTripsPerStep * usage_.iterations : 0;
    const bool thin_waits = cores_.prefetches && !cores_.prefetches_thin && !cores_.stages_thin;
    usage_.cache_trips =
        usage_.iterations * (std::max(matrix.rounds - 1, 0) + (thin_waits ? kThinTripsPerStep : 0));
  }

  // A pass of the teams over `fragments` of each column, of which a thread takes `own` in all.
  void add_pass(const FragmentCosts& each, int64_t fragments, double own) {
    usage_.instructions += own * each.instructions;
    usage_.requests += own * each.requests;
    usage_.lines += own * each.registers;
    const auto columns =
        static_cast<double>(std::min<int64_t>(domain_.extents[kColumnDim], shape_.block_columns));
    usage_.l2_bytes +=
        usage_.blocks * columns * static_cast<double>(fragments) * each.registers * size_of(DType::Float32);
    usage_.block_barriers += 1;
  }

  void add_statistics() {
    const auto steps = static_cast<double>(teams_.turns * teams_.statistic_steps);
    for (const FragmentCosts& each : costs_.statistics) {
      add_pass(each, teams_.statistic_fragments, steps * teams_.statistic_unroll);
      usage_.instructions += teams_.turns * kStatisticInstructions;
      usage_.code_size += teams_.statistic_unroll * each.instructions + kStatisticInstructions;
      usage_.dependent_shuffles += teams_.turns * std::log2(kWarpSize);
      usage_.cache_trips += steps * each.rounds;
    }
  }

  void add_staging() {
    add_pass(costs_.thin, teams_.staged_fragments, staged_per_thread());
    usage_.code_size += staged_per_thread() * costs_.thin.instructions;
    if (costs_.statistics.empty()) usage_.cache_trips += costs_.thin.rounds;
  }

  void add_epilogue() {
    const int peers = tile_.cluster() > 1 ? 2 * tile_.cluster() : 0;  // a send and a read for each
    usage_.collective_ops = 4 * mmas_ + results_ * products_ * (cores_.term_warps + peers);
    const double once =
        kBlockInstructions + 2 * usage_.collective_ops + results_ * costs_.epilogue_instructions;
    usage_.instructions += once;
    usage_.code_size += once;
    usage_.requests += results_;
    usage_.lines += results_;
    usage_.cache_trips += costs_.epilogue_loads > 0 && !cores_.prefetches_epilogue ? 1 : 0;
    usage_.block_barriers += 1;
    usage_.cluster_barriers = tile_.cluster() > 1 ? 1 : 0;

    const BytesMoved moved = bytes_moved(domain_, tile_);
    usage_.bytes_read = static_cast<double>(moved.read);
    usage_.bytes_written = static_cast<double>(moved.written);
    usage_.partial_bytes = tile_.splits[kTermDim].grid > 1 ? usage_.bytes_written : 0;
    usage_.l2_bytes += usage_.bytes_written;
  }

  // Under dependent launch a single wave starts wherever the previous kernel leaves room, so where the blocks
  // do not fill the device, some multiprocessors get more than their share.
  void add_crowding() {
    const double share = std::ceil(usage_.blocks / device_.multiprocessors);
    const bool is_one_wave = usage_.blocks <= usage_.capacity;
    const double crowding = is_one_wave ? std::sqrt(std::min(usage_.resident, 2 * share) / share) : 1;
    usage_.instructions *= is_one_wave ? crowding : kStaggeredIssue;
    usage_.lines *= crowding;
    // In later waves, asking L2 early only costs time, unless the block has something else to do first.
    cores_.starts_early = is_one_wave || cores_.stages_thin || !costs_.statistics.empty();
  }

  const Domain& domain_;
  const Device& device_;
  const ProductCosts& costs_;
  Tile& tile_;
  TensorCoreTile& cores_;
  TensorCoreShape shape_;
  ColumnTeams teams_;
  int products_;
  int mmas_;                 // of a warp, for four terms of each lane
  int results_;              // of a thread
  double matrix_fragments_;  // of a thread, in one step
  double thin_fragments_;
  ResourceUsage usage_;
};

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

void FragmentCosts::join_chunks(const Domain& domain, const VectorLoad& vector, int chunks) {
  if (chunks == 1) return;
  const int size = size_of(domain.tensors[vector.tensor].dtype);
  const double saved = 1 - 1.0 / chunks;
  const auto words = [&](int count) {
    return static_cast<double>(ceil_div(int64_t{count} * vector.width * size, 4));
  };
  instructions -= saved * kLoadInstructions;
  requests -= saved;
  lines -= saved * pieces_touched(vector.offset, kCacheLineBytes / size);
  registers -= words(1) - words(chunks) / chunks;
}

ProductCosts::ProductCosts(const Domain& domain, FragmentShape shape) : thin(domain, &Product::thin, shape) {
  const Fragment fragment = plan_fragment(domain, &Product::matrix, shape);
  const FragmentCosts alone(domain, fragment);
  for (int unroll = 1; unroll <= kMaxChunksInFlight; unroll *= 2) {
    FragmentCosts& joined = matrix.emplace(unroll, alone).first->second;
    for (const VectorLoad& vector : fragment.vectors)
      joined.join_chunks(domain, vector, chunks_in_one_load(domain, vector, shape, unroll));
  }
  for (const InstructionId id : statistics_of(domain))
    statistics.emplace_back(domain, plan_statistic(domain, id)).instructions += kStatisticTerms;
  for (int product = 0; product < length(domain.products); ++product)
    thin_operands += first_with_thin_operand(domain, product) == product ? 1 : 0;
  std::vector<bool> follows_sums(domain.instructions.size());
  for (InstructionId id = length(follows_sums) - 1; id >= 0; --id) {
    const Instruction& value = domain.instructions[id];
    if (!follows_sums[id] && !value.writes()) continue;
    epilogue_loads += value.kind == InstructionKind::Load ? 1 : 0;
    if (value.dims != 0)
      epilogue_instructions +=
          value.kind == InstructionKind::Map ? info(value.op).instructions : 1 + value.index.complexity();
    if (value.kind == InstructionKind::Reduce) continue;
    for (const InstructionId operand : value.operands) follows_sums[operand] = true;
  }
}

std::optional<ResourceUsage> count_product_usage(const Domain& domain, const Device& device,
                                                 const ProductCosts& costs, Tile& tile) {
  return ProductUsage(domain, device, costs, tile).count();
}

}  // namespace fusewright
