#include "scheduler/relay.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "scheduler/exchange.h"

namespace fusewright {
namespace {

constexpr int64_t kMinRunBytes = 64;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// Whole chunks hold neighbours of the elements that are wanted, which no one may be writing.
bool may_read_around(const Domain& domain, int tensor) {
  const auto& input = domain.graph[domain.graph.inputs[tensor]].as<Input>();
  return !domain.tensors[tensor].written && input.overlap_class < 0 &&
         std::ranges::none_of(input.strides, [](int64_t stride) { return stride < 0; });
}

bool suits_relay(const Domain& domain, const Value& access) {
  if (access.is_indirect() || access.dims != domain.all_dims() || access.partial) return false;
  if (access.kind == ValueKind::Store) return true;
  return access.kind == ValueKind::Load && access.operands.empty() && may_read_around(domain, access.tensor);
}

}  // namespace

std::vector<Link> find_chain(const Domain& domain, const Value& access) {
  std::vector<Link> chain;
  if (!suits_relay(domain, access)) return chain;
  Index rest = access.index;
  int64_t stride = 1;
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    for (int d = 0; d < domain.rank(); ++d) {
      if (rest.coefficient(d) != stride) continue;
      const Index without = rest - Index::variable(d, domain.extents[d]) * stride;
      if (without.uses(d)) continue;
      rest = without;
      chain.push_back({d, stride, rest.known_factor()});
      stride *= domain.extents[d];
      goes_on = true;
    }
  }
  return chain;
}

std::optional<Relay> plan_relay(const Domain& domain, const Tile& tile, const Value& access,
                                const std::vector<Link>& chain) {
  if (!tile.relays || chain.empty()) return std::nullopt;
  const int size = size_of(access.dtype);
  const auto is_whole = [&](int d) {
    return tile.splits[d].cluster == 1 && tile.splits[d].per_block() >= domain.extents[d];
  };
  Relay relay{.fastest = chain[0].dim, .last = chain[0]};
  // Room goes by the tile and not by the extents, so that other sizes get the same kernel.
  int64_t room = tile.splits[relay.last.dim].per_block();
  for (size_t k = 1; k < chain.size() && is_whole(relay.last.dim); ++k) {
    relay.whole |= dim_bit(relay.last.dim);
    relay.last = chain[k];
    room *= tile.splits[relay.last.dim].per_block();
  }
  const auto [dim, stride, factor] = relay.last;
  relay.run_bytes = std::min(tile.splits[dim].per_block(), domain.extents[dim]) * stride * size;
  if (relay.run_bytes < kMinRunBytes) return std::nullopt;
  relay.apart = access.dims & ~relay.whole & ~dim_bit(dim);
  for (int d = 0; d < domain.rank(); ++d) {
    if (contains(relay.apart, d)) relay.runs *= static_cast<int>(tile.splits[d].per_block());
  }
  const int64_t block_step = is_whole(dim) ? 0 : tile.splits[dim].per_block() * stride;
  relay.aligned = domain.tensors[access.tensor].alignment == kMaxAlignment &&
                  std::gcd(factor, block_step) * size % kMaxAlignment == 0;
  relay.pitch = static_cast<int>(ceil_div(room * size, kMaxAlignment)) + (relay.aligned ? 0 : 1);
  // An odd pitch spreads the runs over the banks.
  if (relay.runs > 1 && relay.pitch % 2 == 0) ++relay.pitch;
  return relay;
}

int bank_conflicts(const Tile& tile, const Value& access, const std::vector<Link>& chain, const Relay& relay,
                   int request_bytes) {
  std::array<int64_t, kMaxDimensions> steps{};  // in bytes, from one thread to the next
  for (const Link& link : chain) steps.at(link.dim) = link.stride * size_of(access.dtype);
  int64_t run_step = int64_t{relay.pitch} * kMaxAlignment;
  for (int d = 0; d < length(tile.splits); ++d) {
    if (contains(relay.apart, d))
      steps.at(d) = std::exchange(run_step, run_step * tile.splits[d].per_block());
    steps.at(d) *= tile.splits[d].vector;
  }
  std::array<int64_t, kBanks> last_word{};
  last_word.fill(-1);
  std::array<int, kBanks> turns{};
  // Wide requests are served by halves or quarters of the warp, each with conflicts of its own.
  const int together = kWarpSize * kBankBytes / std::max(request_bytes, kBankBytes);
  for (int lane = 0; lane < together; ++lane) {
    int64_t byte = 0;
    for (int d = 0, rest = lane; rest > 0 && d < length(tile.splits); rest /= tile.splits[d++].threads) {
      byte += rest % tile.splits[d].threads * steps.at(d);
    }
    const int64_t word = byte / kBankBytes;
    if (std::exchange(last_word.at(word % kBanks), word) != word) ++turns.at(word % kBanks);
  }
  return std::ranges::max(turns) * kWarpSize / together;
}

}  // namespace fusewright
