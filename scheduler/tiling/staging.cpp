#include "scheduler/tiling/staging.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "scheduler/hardware.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {
namespace {

constexpr int64_t kMinRunBytes = 64;

bool suits_staging(const Domain& domain, const Instruction& access) {
  if (access.is_indirect() || access.dims != domain.all_dims() || access.partial) return false;
  if (access.kind == InstructionKind::Store) return access.guard == kNoInstruction;
  return access.kind == InstructionKind::Load && access.operands.empty() &&
         may_overread(domain, access.tensor);
}

}  // namespace

std::vector<ContiguousDim> find_contiguous_dims(const Domain& domain, const Instruction& access) {
  std::vector<ContiguousDim> contiguous_dims;
  if (!suits_staging(domain, access)) return contiguous_dims;
  Index rest = access.index;
  int64_t stride = 1;
  for (bool extended = true; std::exchange(extended, false);) {
    for (int d = 0; d < domain.rank(); ++d) {
      if (rest.coefficient(d) != stride) continue;
      const Index without = rest - Index::variable(d, domain.extents[d]) * stride;
      if (without.uses(d)) continue;
      rest = without;
      contiguous_dims.push_back({d, stride, rest.known_factor()});
      stride *= domain.extents[d];
      extended = true;
    }
  }
  return contiguous_dims;
}

std::optional<Staging> plan_staging(const Domain& domain, const Tile& tile, const Instruction& access,
                                    const std::vector<ContiguousDim>& contiguous_dims) {
  if (contiguous_dims.empty()) return std::nullopt;
  const int size = size_of(access.dtype);
  const auto is_whole = [&](int d) {
    return tile.splits[d].cluster == 1 && tile.splits[d].per_block() >= domain.extents[d];
  };
  Staging staging{.fastest = contiguous_dims[0].dim, .slowest = contiguous_dims[0]};
  // The buffer is sized by the tile, not by the extents, so that other sizes get the same kernel.
  int64_t capacity = tile.splits[staging.slowest.dim].per_block();
  for (size_t k = 1; k < contiguous_dims.size() && is_whole(staging.slowest.dim); ++k) {
    staging.covered_dims |= dim_bit(staging.slowest.dim);
    staging.slowest = contiguous_dims[k];
    capacity *= tile.splits[staging.slowest.dim].per_block();
  }
  const auto [dim, stride, factor] = staging.slowest;
  staging.run_bytes = std::min(tile.splits[dim].per_block(), domain.extents[dim]) * stride * size;
  if (staging.run_bytes < kMinRunBytes) return std::nullopt;
  staging.outer_dims = access.dims & ~staging.covered_dims & ~dim_bit(dim);
  for (int d = 0; d < domain.rank(); ++d) {
    if (contains(staging.outer_dims, d)) staging.runs *= static_cast<int>(tile.splits[d].per_block());
  }
  const int64_t block_stride = is_whole(dim) ? 0 : tile.splits[dim].per_block() * stride;
  staging.aligned = domain.tensors[access.tensor].alignment == kMaxAlignment &&
                    std::gcd(factor, block_stride) * size % kMaxAlignment == 0;
  staging.pitch = static_cast<int>(ceil_div(capacity * size, kMaxAlignment)) + (staging.aligned ? 0 : 1);
  // An odd pitch spreads the runs over the banks.
  if (staging.runs > 1 && staging.pitch % 2 == 0) ++staging.pitch;
  return staging;
}

int bank_conflicts(const Tile& tile, const Instruction& access,
                   const std::vector<ContiguousDim>& contiguous_dims, const Staging& staging,
                   int request_bytes) {
  std::array<int64_t, kMaxDimensions> strides{};  // in bytes, from one thread to the next
  for (const ContiguousDim& contiguous : contiguous_dims)
    strides.at(contiguous.dim) = contiguous.stride * size_of(access.dtype);
  int64_t run_stride = int64_t{staging.pitch} * kMaxAlignment;
  for (int d = 0; d < length(tile.splits); ++d) {
    if (contains(staging.outer_dims, d))
      strides.at(d) = std::exchange(run_stride, run_stride * tile.splits[d].per_block());
    strides.at(d) *= tile.splits[d].vector;
  }
  std::array<int64_t, kSharedBanks> last_word{};
  last_word.fill(-1);
  std::array<int, kSharedBanks> transactions{};
  // Wide requests are served a half or quarter warp at a time, and only those lanes can conflict.
  const int together = kWarpSize * kSharedBankBytes / std::max(request_bytes, kSharedBankBytes);
  for (int lane = 0; lane < together; ++lane) {
    int64_t byte = 0;
    for (int d = 0, rest = lane; rest > 0 && d < length(tile.splits); rest /= tile.splits[d++].threads) {
      byte += rest % tile.splits[d].threads * strides.at(d);
    }
    const int64_t word = byte / kSharedBankBytes;
    if (std::exchange(last_word.at(word % kSharedBanks), word) != word)
      ++transactions.at(word % kSharedBanks);
  }
  return std::ranges::max(transactions) * kWarpSize / together;
}

}  // namespace fusewright
