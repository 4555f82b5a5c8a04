#include "codegen/kernel_cache.h"

#include <algorithm>

#include "codegen/lowering/parameters.h"

namespace fusewright {

KernelCache::Entry& KernelCache::entry_for(const Launch& launch, ShapeForm form) {
  std::vector<const Domain*> domains;
  std::vector<Tile> tiles;
  for (const Body& body : launch.bodies) {
    domains.push_back(body.domain.get());
    tiles.push_back(body.tile);
  }
  const std::scoped_lock lock(mutex_);
  std::list<Entry>& entries = entries_[{form, std::move(domains)}];
  const auto known = std::ranges::find(entries, tiles, &Entry::tiles);
  if (known != entries.end()) return *known;
  entries.emplace_back().tiles = std::move(tiles);
  return entries.back();
}

Kernel KernelCache::generate(const Launch& launch, ShapeForm form) {
  Entry& entry = entry_for(launch, form);
  std::vector<Location> locations;
  for (const Body& body : launch.bodies)
    locations.insert(locations.end(), body.tensors.begin(), body.tensors.end());
  std::unique_lock lock(entry.generating);
  if (entry.kernel.source.empty()) {
    Launch numbered = launch;
    BufferId count = 0;
    for (Body& body : numbered.bodies) {
      for (Location& location : body.tensors) location = {count++};
    }
    entry.kernel = generate_kernel(numbered, device_, form);
  }
  lock.unlock();
  Kernel kernel = entry.kernel;
  for (Argument& argument : kernel.arguments) {
    if (argument.kind == Argument::Kind::Pointer || argument.kind == Argument::Kind::Value)
      argument.location = locations[argument.location.buffer];
  }
  resolve_immediates(kernel.arguments);
  return kernel;
}

}  // namespace fusewright
