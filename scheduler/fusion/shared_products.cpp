#include "scheduler/fusion/shared_products.h"

#include <algorithm>
#include <cmath>

#include "scheduler/cost/traffic.h"
#include "scheduler/domain/products.h"
#include "scheduler/fusion/horizontal.h"
#include "scheduler/hardware.h"
#include "scheduler/search/product_tiles.h"

namespace fusewright {

const std::vector<RankedTile>& SharedProductTiles::best_on(const Domain& domain, int multiprocessors) {
  const auto [entry, is_new] = known_.try_emplace({&domain, multiprocessors});
  if (!is_new) return entry->second;
  Device part = device_;
  part.multiprocessors = multiprocessors;
  part.bytes_per_microsecond *= static_cast<double>(multiprocessors) / device_.multiprocessors;
  return entry->second = rank_product_tiles(domain, part, {.count = 1, .shares_launch = true});
}

bool SharedProductTiles::retile(const std::vector<Body*>& members) {
  const auto bytes = [](const Body* body) {
    return static_cast<double>(bytes_moved(*body->domain, body->tile).read);
  };
  std::vector<Body*> products;
  double total = 0;
  for (Body* member : members) {
    total += bytes(member);
    if (!member->domain->products.empty() && member->tile.splits[kTermDim].grid == 1)
      products.push_back(member);
  }
  if (products.size() < 2 || total == 0) return false;
  for (Body* product : products) {
    const auto share = static_cast<int>(std::lround(device_.multiprocessors * bytes(product) / total));
    const std::vector<RankedTile>& best = best_on(*product->domain, std::max(share, 1));
    if (!best.empty()) product->tile = best[0].tile;
  }
  int64_t shared_bytes = 0;
  int words = 0;
  for (const Body* member : members) {
    shared_bytes += member->tile.shared_bytes;
    words += parameter_words(*member);
  }
  return shared_bytes <= kMaxSharedBytes && words <= kMaxParameterWords;
}

}  // namespace fusewright
