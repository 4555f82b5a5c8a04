// Where an Exchange instruction finds its partner in a butterfly (passes/concatenations.h): the element whose
// coordinate differs in one bit. The instruction's `index` is that bit, as (coordinate / divisor) % 2.
#pragma once

#include <bit>
#include <optional>

#include "scheduler/domain/domain.h"
#include "scheduler/hardware.h"
#include "scheduler/tile.h"

namespace fusewright {

// The partner's vector element, lane or slot is the thread's own, xor `mask`.
struct ExchangeRoute {
  enum class Level : uint8_t { Element, Lane, Slot } level;
  int dim = 0;
  int mask = 0;
};

// Nothing if another warp has the partner, so that the tile cannot be used.
inline std::optional<ExchangeRoute> route_exchange(const Instruction& exchange, const Tile& tile) {
  const Atom& bit = exchange.index.terms()[0].atom;
  const int dim = bit.is_variable() ? bit.variable : bit.base->terms()[0].atom.variable;
  if (dim < 0 || !std::has_single_bit(static_cast<uint64_t>(bit.divisor)) || tile.peels) return std::nullopt;
  const Split& split = tile.splits[dim];
  const auto route = [&](ExchangeRoute::Level level, int64_t mask, bool is_possible) {
    return is_possible ? std::optional(ExchangeRoute{level, dim, static_cast<int>(mask)}) : std::nullopt;
  };
  if (bit.divisor < split.vector) return route(ExchangeRoute::Level::Element, bit.divisor, true);
  int64_t mask = bit.divisor / split.vector;
  if (mask >= split.threads) {
    mask /= split.threads;
    return route(ExchangeRoute::Level::Slot, mask, split.cluster == 1 && split.unroll % (2 * mask) == 0);
  }
  for (int d = 0; d < dim; ++d) mask *= tile.splits[d].threads;
  return route(ExchangeRoute::Level::Lane, mask, mask < kWarpSize);
}

}  // namespace fusewright
