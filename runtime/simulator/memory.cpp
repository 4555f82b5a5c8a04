#include "runtime/simulator/memory.h"

#include <algorithm>
#include <numeric>

#include "ir/graph.h"
#include "ir/support/text.h"

namespace fusewright::simulator {

std::string describe_address(uintptr_t address, std::span<const Extent> extents, std::string_view noun) {
  if (extents.empty()) return text("an address in no ", noun);
  const auto distance = [&](const Extent& extent) -> uintptr_t {
    if (extent.holds(address, 1)) return 0;
    return address < extent.begin ? extent.begin - address : address - extent.begin - extent.bytes + 1;
  };
  const auto nearest = std::ranges::min_element(extents, {}, distance);
  return text("byte ", static_cast<int64_t>(address - nearest->begin), " of ", noun, " ",
              nearest - extents.begin(), " (", nearest->bytes, " bytes)");
}

GlobalMemory::GlobalMemory(std::span<const Region> regions) {
  for (const Region& region : regions) {
    extents_.push_back({reinterpret_cast<uintptr_t>(region.begin), region.bytes});
    areas_.push_back({.writable = region.writable, .skew = region.skew});
  }
  std::vector<size_t> order(regions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t region) { return std::pair(regions[region].skew, regions[region].begin); });
  for (size_t first = 0, next = 0; first < order.size(); first = next) {
    uintptr_t end = 0;
    do {
      const Extent& extent = extents_[order[next++]];
      end = std::max(end, extent.begin + extent.bytes);
    } while (next < order.size() && extents_[order[next]].begin < end &&
             regions[order[next]].skew == regions[order[first]].skew);
    watch(std::span(order).subspan(first, next - first), end);
  }
}

void GlobalMemory::watch(std::span<const size_t> overlapping, uintptr_t end) {
  if (std::ranges::none_of(overlapping, [&](size_t region) { return areas_[region].writable; })) return;
  const uintptr_t begin = extents_[overlapping.front()].begin;
  const uintptr_t origin = begin - (begin - areas_[overlapping.front()].skew) % kMaxAlignment;
  Shadow& shadow = shadows_.emplace_back(end - origin);
  for (const size_t region : overlapping) {
    areas_[region].shadow = &shadow;
    areas_[region].origin = origin;
  }
}

const GlobalMemory::Area* GlobalMemory::find(uintptr_t address, size_t bytes) const {
  const Area* found = nullptr;
  for (size_t region = 0; region < extents_.size(); ++region) {
    if (!extents_[region].holds(address, bytes)) continue;
    const bool is_aligned = areas_[region].is_aligned(address, bytes);
    if (is_aligned || found == nullptr) found = &areas_[region];
    if (is_aligned && (found->writable || found->shadow == nullptr)) break;
  }
  return found;
}

}  // namespace fusewright::simulator
