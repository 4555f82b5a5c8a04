#include "scheduler/cost/access_costs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "scheduler/domain/windows.h"
#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

// From what ptxas reports for sm_90.
constexpr double kScalarLoadRegisters = 1.25;
// Under a window, for each word of a patch: if its elements are summed as they are, if a function of them is,
// and of weights that pass a row at a time. Then for each sum beyond the patch's words, as in the gradient of
// a strided convolution.
constexpr double kWindowRegisters = 0.85;
constexpr double kTransformedWindowRegisters = 1.5;
constexpr double kPassingWeightRegisters = 0.5;
constexpr double kSumRegisters = 1.3;

// Instructions of staging, from the SASS.
constexpr double kChunkInstructions = 10;
constexpr double kMisalignedRunInstructions = 8;
constexpr double kRunInstructions = 20;  // to find a chunk's run, where there are several
constexpr double kPartialChunkInstructions = 50;

// A warp's chunks lie in four lines of the L1 cache, and as many of shared memory.
constexpr double kLinesPerChunk = 8;
// The latency of a shared-memory request, relative to a global one.
constexpr double kSharedRequest = 0.25;

// A patch counts as contiguous along a dimension on which its elements lie at most this far apart.
constexpr double kMaxPatchStep = 4;

// A contended atomic costs this many stores of its size. An update of a bin takes this many instructions.
constexpr double kContendedAtomic = 64;
constexpr double kBinInstructions = 12;
// The assumed fraction of a scatter's rows whose target is that of the row before.
constexpr double kEqualTargets = 0.5;

// A segmented reduction: loads in the search for the chunk's first row, barriers, instructions per column.
constexpr double kTreeSearchTrips = 2;
constexpr double kTreeBarriers = 3;
constexpr double kTreeRowInstructions = 120;

double patch_registers(const Domain& domain, InstructionId id, const Patch& patch) {
  const Instruction& load = domain.instructions[id];
  if (load.tap_row == 0) return patch.registers;
  if (load.dims == domain.all_dims()) {
    const double window =
        patch.registers * (patch.is_transformed ? kTransformedWindowRegisters : kWindowRegisters);
    const double sums = patch.picks.size() > 1 ? length(patch.picks.at(id).positions) : 0;
    // From one row of taps to the next, all the sums are held too.
    return patch.is_staggered ? window + sums : std::max(window, (sums - patch.registers) * kSumRegisters);
  }
  // Weights serve all of a thread's positions, so they are held unpacked.
  return patch.registers * (patch.is_staggered ? kPassingWeightRegisters
                                               : kWindowRegisters * std::max(4 / size_of(load.dtype), 1));
}

}  // namespace

AccessCosts::AccessCosts(const CostContext& context, const Tile& tile, ResourceUsage& usage)
    : context_(context), domain_(context.domain), tile_(tile), usage_(usage) {
  elements_[0] = 1;
  int lanes_left = kWarpSize;
  for (int d = 0; d < domain_.rank(); ++d) {
    const Split& split = tile.splits[d];
    for (DimSet dims = 0; dims < dim_bit(d); ++dims) {
      elements_.at(dims | dim_bit(d)) = elements_.at(dims) * split.per_thread();
    }
    warp_lanes_.at(d) = std::min(lanes_left, split.threads);
    lanes_left /= warp_lanes_.at(d);
  }
}

AccessStrategy AccessCosts::strategy_of(InstructionId access) const {
  const AccessPattern& pattern = context_.patterns[access];
  return plan_access(domain_, tile_, domain_.instructions[access], pattern.contiguous_dims,
                     pattern.patch.get());
}

double AccessCosts::patches_of(InstructionId load, const Patch& patch) const {
  double count = 1;
  for (int d = 0; d < domain_.rank(); ++d)
    count *= contains(domain_.instructions[load].dims, d) ? tile_.splits[d].unroll : 1;
  // The first load of a window stands for all: without_redundant_values() drops the others.
  return domain_.instructions[load].tap_row > 0 ? count : count / length(patch.picks);
}

double AccessCosts::elements_of(InstructionId access) const {
  return elements_.at(domain_.instructions[access].dims) / context_.patterns[access].broadcast_factor;
}

double AccessCosts::load_registers(InstructionId load) const {
  const AccessPattern& pattern = context_.patterns[load];
  if (pattern.patch && std::holds_alternative<const Patch*>(strategy_of(load))) {
    const double registers = patch_registers(domain_, load, *pattern.patch);
    return patches_of(load, *pattern.patch) * registers + (tile_.peels ? 1 : 0);
  }
  const double per_vector =
      std::max(1.0, pattern.per_address * size_of(domain_.instructions[load].dtype) / 4.0);
  return elements_of(load) / pattern.per_address * per_vector *
             (pattern.per_request == 1 ? kScalarLoadRegisters : 1) +
         (tile_.peels ? 1 : 0);
}

int64_t AccessCosts::staging_bytes() const {
  int64_t bytes = 0;
  int64_t prefetched = 0;
  int loop = -1;
  for (const PassSummary& pass : context_.passes) {
    if (std::exchange(loop, pass.loop) != pass.loop) prefetched = 0;
    int64_t loaded = 0;
    int64_t stored = 0;
    for (const InstructionId id : pass.accesses) {
      const AccessStrategy strategy = strategy_of(id);
      const auto* staging = std::get_if<Staging>(&strategy);
      if (staging == nullptr) continue;
      int64_t& own = domain_.instructions[id].writes()             ? stored
                     : std::ranges::count(pass.prefetched, id) > 0 ? prefetched
                                                                   : loaded;
      own += int64_t{staging->chunks()} * kMaxAlignment;
    }
    bytes = std::max(bytes, prefetched + std::max(loaded, stored));
  }
  return bytes;
}

void AccessCosts::add_pass(const PassSummary& pass, double repeats) {
  traffic_.resize(domain_.tensors.size());
  repeats_ = repeats;
  if (pass.loop > loop_) start_loop(pass.loop);
  stages_loads_ = stages_stores_ = false;
  for (const InstructionId id : pass.accesses)
    std::visit([&](const auto& strategy) { add(id, strategy, add_traffic(id)); }, strategy_of(id));
  usage_.block_barriers +=
      repeats_ * ((stages_loads_ ? (pass.loop >= 0 ? 2 : 1) : 0) + (stages_stores_ ? 2 : 0));
}

void AccessCosts::start_loop(int loop) {
  loop_ = loop;
  double bytes = 0;
  for (Traffic& traffic : traffic_) bytes += traffic.unread_again = traffic.read;
  usage_.bytes_in_flight =
      std::max(usage_.bytes_in_flight, bytes * std::min(1.0, usage_.capacity / usage_.blocks));
}

// A gather of single elements moves a whole sector for each, unless its block reads the others there too.
double AccessCosts::sector_surplus(InstructionId id) const {
  const Instruction& access = domain_.instructions[id];
  const auto range = static_cast<double>(context_.patterns[id].gathered_bytes);
  if (range == 0 || access.writes()) return 1;
  double picked = size_of(access.dtype);  // bytes of one range, by one block
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(access.dims, d) || access.index.uses(d)) continue;
    picked *= static_cast<double>(tile_.splits[d].per_block());
  }
  return std::clamp(range / picked, 1.0, 1.0 * kSectorBytes / size_of(access.dtype));
}

// Counts the bytes that pass through L2 and DRAM, which are the same under every strategy. Returns DRAM's.
double AccessCosts::add_traffic(InstructionId id) {
  const Instruction& access = domain_.instructions[id];
  Traffic& traffic = traffic_[access.tensor];
  const double size = size_of(access.dtype);
  double moved = elements_of(id) * size * repeats_ * usage_.blocks;
  for (int d = 0; d < domain_.rank(); ++d) moved *= contains(access.dims, d) ? tile_.splits[d].threads : 1;
  const double tensor_bytes = static_cast<double>(domain_.tensors[access.tensor].span) * size;
  // A second access to a tensor in the same loop hits L1, as does any read of a small tensor.
  const bool is_repeated = std::exchange(traffic.last_loop, loop_) == loop_;
  // A block reads each element under its windows once, whatever the number of taps.
  if (access.tap_row > 0 && !is_repeated) {
    moved = context_.patterns[id].bytes;
    const DimSet repeating = ~access.dims | tap_dims(domain_);
    for (int d = 0; d < domain_.rank(); ++d)
      moved *= contains(repeating, d) ? static_cast<double>(tile_.splits[d].grid) : 1;
  }
  for (int d = 0; d < length(context_.patterns[id].halo); ++d)
    moved *= 1 + static_cast<double>(context_.patterns[id].halo[d]) /
                     static_cast<double>(tile_.splits[d].per_block());
  moved *= sector_surplus(id);
  if (access.writes() || (!is_repeated && tensor_bytes > kL1Bytes * context_.device.latency_scale))
    usage_.l2_bytes += moved;
  if (access.partial) {
    usage_.partial_bytes += static_cast<double>(partial_count(access, tile_)) * tensor_bytes;
    return 0;
  }
  double bytes = context_.patterns[id].bytes;
  if (!access.writes()) {
    const double again = std::min(bytes, traffic.unread_again);
    traffic.unread_again -= again;
    usage_.bytes_reread += again;
    bytes = std::min(bytes - again, tensor_bytes - traffic.read);
    traffic.read += bytes;
  }
  (access.writes() ? usage_.bytes_written : usage_.bytes_read) += bytes;
  return bytes;
}

void AccessCosts::add(InstructionId id, Direct /*strategy*/, double dram_bytes) {
  const Instruction& access = domain_.instructions[id];
  const AccessPattern& pattern = context_.patterns[id];
  const double elements = elements_of(id);
  const double requests = elements / pattern.per_request;
  double lines = 1;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(access.dims, d)) continue;
    const double lanes = warp_lanes_.at(d);
    const auto vector_bytes = static_cast<double>(tile_.splits[d].vector * pattern.stride_bytes);
    lines *= d == pattern.fast_dim ? std::clamp(lanes * vector_bytes / kCacheLineBytes, 1.0, lanes) : lanes;
  }
  // Short rows that follow one another share their lines.
  if (const int d = pattern.next_dim; d >= 0) {
    const auto gap = static_cast<double>(pattern.stride_bytes * domain_.extents[pattern.fast_dim] *
                                         tile_.splits[d].vector);
    lines *= std::clamp(gap / kCacheLineBytes, 1.0 / warp_lanes_.at(d), 1.0);
  }
  usage_.requests += repeats_ * requests;
  usage_.lines += repeats_ * requests * lines;
  const double repacking = pattern.per_request < pattern.per_address && size_of(access.dtype) < 4 ? 0.5 : 0;
  add_instructions(requests * (1 + repacking) +
                   elements / pattern.per_address * pattern.address_instructions);
  add_uncoalesced(access, pattern, dram_bytes);
}

void AccessCosts::add(InstructionId id, const Staging& staging, double dram_bytes) {
  const Instruction& access = domain_.instructions[id];
  const AccessPattern& pattern = context_.patterns[id];
  const int size = size_of(access.dtype);
  const int vector_bytes = pattern.per_address * size;
  const bool shifts = !access.writes() && uses_shifted_load(pattern.per_request * size, vector_bytes);
  const double vectors = elements_of(id) / pattern.per_address;
  const double requests =
      vectors * (shifts ? vector_bytes / 4 + 1 : pattern.per_address / pattern.per_request);
  const auto chunks = static_cast<double>(ceil_div(staging.chunks(), tile_.threads()));
  const double run_lookup = staging.runs > 1 ? kRunInstructions : 0;
  const double partial_chunks = std::ceil(2.0 * staging.runs / kWarpSize) / usage_.warps;
  double own_runs = 1;
  for (int d = 0; d < domain_.rank(); ++d)
    own_runs *= contains(staging.outer_dims, d) ? tile_.splits[d].per_thread() : 1;
  usage_.requests += repeats_ * (chunks + kSharedRequest * requests);
  const int transactions = bank_conflicts(tile_, access, pattern.contiguous_dims, staging,
                                          shifts ? 4 : pattern.per_request * size);
  usage_.lines += repeats_ * (chunks * kLinesPerChunk + requests * transactions);
  add_instructions(requests * (shifts ? 2 : 1.5) +
                   own_runs * (staging.aligned ? 1 : kMisalignedRunInstructions) +
                   (chunks + partial_chunks) * (kChunkInstructions + run_lookup) +
                   (access.writes() && !staging.aligned ? partial_chunks * kPartialChunkInstructions : 0));
  (access.writes() ? stages_stores_ : stages_loads_) = true;
  const auto run = static_cast<double>(staging.run_bytes);
  add_runs(access, dram_bytes, run);
  if (!access.writes() || staging.aligned) return;
  // A misaligned run starts and ends with a partial chunk. Together they hold about one chunk of elements,
  // each stored by a request of its own.
  usage_.split_sector_bytes += dram_bytes / run * 2 * kSectorBytes;
  usage_.l2_bytes += dram_bytes / run * kMaxAlignment / size * kSectorBytes;
}

void AccessCosts::add(InstructionId id, const Patch* patch, double dram_bytes) {
  const Instruction& access = domain_.instructions[id];
  const int size = size_of(access.dtype);
  double lines = 1;
  double run_bytes = size;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(access.dims, d)) continue;
    const Split& split = tile_.splits[d];
    const double lanes = warp_lanes_.at(d);
    const auto step =
        static_cast<double>(std::abs(stride_along(patch->runs[0].start, slot_variable(d))) * size);
    lines *= access.index.uses(d) ? std::clamp(lanes * step / kCacheLineBytes, 1.0, lanes) : lanes;
    if (step <= kMaxPatchStep * std::max(run_bytes, 1.0 * split.vector * size))
      run_bytes *= static_cast<double>(std::min(split.per_iteration(), domain_.extents[d]));
  }
  const double patches = patches_of(id, *patch);
  usage_.requests += repeats_ * patches * patch->requests;
  usage_.lines += repeats_ * patches * patch->requests * lines;
  // The runs of a window lie at constant offsets from one address.
  const int addresses = access.tap_row > 0 ? 1 : length(patch->runs);
  add_instructions(patches * (patch->instructions + addresses * context_.patterns[id].address_instructions));
  add_runs(access, dram_bytes, run_bytes);
}

// Only sums of float32 have vector atomics. A tensor that is small enough for bins counts as contended.
void AccessCosts::add(InstructionId id, Atomic /*strategy*/, double dram_bytes) {
  const Instruction& access = domain_.instructions[id];
  const AccessPattern& pattern = context_.patterns[id];
  add(id, Direct{}, dram_bytes);
  const bool has_vectors =
      access.op == Op::Add && access.dtype == DType::Float32 && context_.device.architecture >= 90;
  const double bytes = static_cast<double>(domain_.points(access.loop_dims)) * size_of(access.dtype);
  const double passes = has_vectors ? pattern.per_address / pattern.per_request : pattern.per_address;
  const int run = has_adjacent_rows(domain_, tile_) ? tile_.splits[1].per_thread() : 1;
  const double left = 1 - kEqualTargets * (1 - 1.0 / run);
  usage_.l2_bytes += left * bytes * (bin_capacity(domain_, access) > 0 ? kContendedAtomic : passes);
}

void AccessCosts::add(InstructionId id, Binned /*strategy*/, double /*dram_bytes*/) {
  const Instruction& access = domain_.instructions[id];
  const int bins = bin_capacity(domain_, access);
  own_shared_bytes_ += int64_t{bins} * size_of(access.dtype);
  // The more warps share the bins, the more often an update must be tried again.
  add_instructions((kBinInstructions + 2 * usage_.warps) * elements_of(id) +
                   kBinInstructions * static_cast<double>(ceil_div(bins, tile_.threads())));
  usage_.block_barriers += 2 * repeats_;
  usage_.l2_bytes += repeats_ * usage_.blocks * bins * size_of(access.dtype) * kContendedAtomic;
}

// The rows are written directly, once the trees are built.
void AccessCosts::add(InstructionId id, const TreeLayout& trees, double dram_bytes) {
  const Instruction& access = domain_.instructions[id];
  add(id, Direct{}, dram_bytes);
  own_shared_bytes_ += int64_t{trees.columns} * trees.tree_size * size_of(access.dtype);
  usage_.cache_trips += kTreeSearchTrips;
  usage_.block_barriers += kTreeBarriers;
  usage_.instructions +=
      2 * elements_along(access.loop_dims) + kTreeRowInstructions * elements_along(access.dims);
}

void AccessCosts::add_instructions(double count) {
  usage_.instructions += repeats_ * count;
  usage_.code_size += count;
}

void AccessCosts::add_runs(const Instruction& access, double bytes, double run) {
  // Along a single dimension, concurrent blocks access adjacent ranges, so DRAM sees one long run.
  if (std::has_single_bit(access.dims)) return;
  usage_.short_runs += bytes / run;
  usage_.burst_surplus += bytes * std::max(kDramBurstBytes / run - 1, 0.0);
}

// The penalties of an unstaged access: narrow requests, short runs and partly written sectors.
void AccessCosts::add_uncoalesced(const Instruction& access, const AccessPattern& pattern, double bytes) {
  if (pattern.per_request * size_of(access.dtype) < kMaxAlignment) usage_.narrow_bytes += bytes;
  const int d = pattern.fast_dim;
  if (d < 0) return;
  const Split& split = tile_.splits[d];
  const auto stride_bytes = static_cast<double>(pattern.stride_bytes);
  auto run = stride_bytes * static_cast<double>(std::min(split.per_iteration(), domain_.extents[d]));
  if (split.per_iteration() >= domain_.extents[d] && pattern.next_dim >= 0)
    run *= static_cast<double>(tile_.splits[pattern.next_dim].per_iteration());
  add_runs(access, bytes, run);
  if (access.writes()) usage_.split_sector_bytes += bytes * split_sector_fraction(pattern);
}

// The fraction of a store's bytes whose request fills only part of a sector.
double AccessCosts::split_sector_fraction(const AccessPattern& pattern) const {
  const int d = pattern.fast_dim;
  const auto warp_bytes =
      static_cast<double>(warp_lanes_.at(d) * tile_.splits[d].vector * pattern.stride_bytes);
  // Under a guard that differs within a vector, each element has an address of its own.
  const int adjacent = pattern.per_address == 1 ? tile_.splits[d].vector : pattern.per_address;
  if (warp_bytes < kSectorBytes || pattern.per_request < adjacent) return 1;
  // The requests of a row that starts mid-sector do so too.
  return static_cast<double>(kSectorBytes - pattern.row_alignment) / warp_bytes;
}

}  // namespace fusewright
