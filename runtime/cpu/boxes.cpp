#include "runtime/cpu/boxes.h"

#include <algorithm>
#include <set>
#include <utility>

namespace fusewright::cpu {
namespace {

// Each box has a routine to build and to start.
constexpr int64_t kMaxBoxes = 64;
constexpr int64_t kMinPointsPerBox = 1024;
// Boxes that are narrower, on average, would each pass over the same cache lines.
constexpr int64_t kMinWidth = 16;

// The dimensions along which each point's work is independent of the others'.
DimSet independent_dims(const Domain& domain) {
  DimSet dims = domain.all_dims() & ~domain.reduced_dims();
  for (const Instruction& instruction : domain.instructions) {
    if (instruction.kind == InstructionKind::Scatter) return 0;
    if (instruction.writes() || instruction.reduced_dims != 0) dims &= instruction.loop_dims;
  }
  return dims;
}

// The coordinates at which a test of this dimension alone changes its answer, and the extent.
std::set<int64_t> box_ends(const Domain& domain, int dim) {
  std::set<int64_t> ends = {domain.extents[dim]};
  for (const Instruction& test : domain.instructions) {
    if (test.kind != InstructionKind::IsNegative || test.index.terms().size() != 1) continue;
    const int64_t slope = test.index.coefficient(dim);
    const int64_t first = test.index.constant();
    if (slope == 0 || test.index.min() >= 0 || test.index.max() < 0) continue;
    ends.insert(slope > 0 ? ceil_div(-first, slope) : first / -slope + 1);
  }
  return ends;
}

Domain sliced(Domain domain, int dim, int64_t start, int64_t end) {
  domain.extents[dim] = end - start;
  const Index moved = Index::variable(dim, end - start) + start;
  for (Instruction& instruction : domain.instructions) {
    instruction.index = instruction.index.substitute(
        [&](const Atom& atom) { return atom.variable == dim ? moved : Index::of(atom); });
  }
  return domain;
}

}  // namespace

std::vector<Domain> split_into_boxes(const Domain& domain) {
  const int64_t most = std::min(kMaxBoxes, domain.points(domain.all_dims()) / kMinPointsPerBox);
  const DimSet independent = independent_dims(domain);
  std::vector<Domain> boxes = {domain};
  for (int d = 0; d < domain.rank(); ++d) {
    const std::set<int64_t> ends = box_ends(domain, d);
    const int64_t count = length(ends);
    const bool is_narrow = domain.points(dim_bit(d + 1) - 1) < kMinWidth * count;
    if (!contains(independent, d) || count == 1 || is_narrow || count * length(boxes) > most) continue;
    std::vector<Domain> parts;
    for (const Domain& box : boxes) {
      int64_t start = 0;
      for (const int64_t end : ends) parts.push_back(sliced(box, d, std::exchange(start, end), end));
    }
    boxes = std::move(parts);
  }
  return boxes;
}

}  // namespace fusewright::cpu
