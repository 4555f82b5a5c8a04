#include "scheduler/domain/taps.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace fusewright {
namespace {

constexpr int64_t kMaxTapDistance = 16;

// The index in the middle of the domain, away from any wrap-around, or one step from there along `variable`.
int64_t near_middle(const Index& index, int variable = -1) {
  const auto position = [&](const Atom& atom) {
    return (atom.extent - 1) / 2 + (atom.variable == variable ? 1 : 0);
  };
  return index.substitute([&](const Atom& atom) { return Index(position(atom)); }).constant();
}

// Writes an offset as a sum of multiples of the strides, the longest first, and returns the multiples.
// Nothing if one exceeds kMaxTapDistance.
std::optional<Shape> steps_for(int64_t offset, const Shape& strides) {
  Shape steps(strides.size());
  for (Shape left = strides; offset != 0;) {
    const auto longest = std::ranges::max_element(left, {}, [](int64_t stride) { return std::abs(stride); });
    if (longest == left.end() || *longest == 0) return std::nullopt;
    int64_t& count = steps[longest - left.begin()];
    count = std::llround(static_cast<double>(offset) / static_cast<double>(*longest));
    if (std::abs(count) > kMaxTapDistance) return std::nullopt;
    offset -= count * std::exchange(*longest, 0);
  }
  return steps;
}

Shape halo_of(const std::vector<const Index*>& loads, const Shape& extents) {
  const int64_t centre = near_middle(*loads[0]);
  Shape strides;
  for (int variable = 0; variable < length(extents); ++variable)
    strides.push_back(near_middle(*loads[0], variable) - centre);
  Shape low(extents.size());
  Shape high(extents.size());
  for (const Index* load : loads) {
    const std::optional<Shape> steps = steps_for(near_middle(*load) - centre, strides);
    for (size_t k = 0; steps && k < extents.size(); ++k) {
      low[k] = std::min(low[k], (*steps)[k]);
      high[k] = std::max(high[k], (*steps)[k]);
    }
  }
  // Loads that are a whole axis apart, as the parts of a split are, share nothing.
  for (size_t k = 0; k < extents.size(); ++k)
    high[k] = 2 * (high[k] - low[k]) < extents[k] ? high[k] - low[k] : 0;
  return high;
}

}  // namespace

std::vector<Shape> find_halos(const Domain& domain, const Shape& extents) {
  std::vector<std::vector<const Index*>> loads(domain.tensors.size());
  for (const Instruction& load : domain.instructions) {
    if (load.kind == InstructionKind::Load && load.tap_row == 0 && !load.is_indirect())
      loads[load.tensor].push_back(&load.index);
  }
  std::vector<Shape> halos(loads.size());
  for (size_t tensor = 0; tensor < loads.size(); ++tensor) {
    if (loads[tensor].size() > 1) halos[tensor] = halo_of(loads[tensor], extents);
  }
  return halos;
}

Shape halo_of_windows(const Domain& domain) {
  Shape halo(domain.extents.size());
  for (const Slide& slide : domain.slides) {
    for (int d = 0; d < domain.rank(); ++d) {
      if (stride_along(slide.position, d) != 0) halo[d] = std::max(halo[d], slide.halo);
    }
  }
  return halo;
}

}  // namespace fusewright
