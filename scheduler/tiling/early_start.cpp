#include "scheduler/tiling/early_start.h"

#include <algorithm>
#include <cstdlib>

#include "scheduler/hardware.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {
namespace {

constexpr int kMaxRequests = 16;  // of one thread, for one load
// L2's size over the bytes to prefetch. Those fill the gap between two kernels, and more gained nothing.
constexpr int64_t kL2ToEarlyBytes = 12;

// The dimension with the least stride, or -1 if the load has none.
int fastest_dim(const Domain& domain, const Instruction& load) {
  int fastest = -1;
  const auto stride = [&](int d) { return std::abs(stride_along(load.index, d)); };
  for (int d = 0; d < domain.rank(); ++d) {
    if (stride(d) > 0 && (fastest < 0 || stride(d) < stride(fastest))) fastest = d;
  }
  return fastest;
}

// A tensor that does not grow with the outermost extent, such as a bias, never counts. Otherwise a new batch
// size could change the answer, and with it the kernel.
bool is_large(const Domain& domain, const Instruction& load) {
  const auto grows = [&](const Term& term) {
    return Index::of(term.atom).uses(domain.rank() - 1) &&
           (term.atom.is_variable() || term.atom.modulus == 0);
  };
  return std::ranges::any_of(load.index.terms(), grows) &&
         domain.tensors[load.tensor].span * kMinorAccessRatio >= domain.points(domain.all_dims());
}

// The elements that a thread loads in one iteration.
int64_t elements_of(const Instruction& load, const Tile& tile) {
  int64_t elements = 1;
  for (int d = 0; d < length(tile.splits); ++d)
    elements *= contains(load.dims, d) ? tile.splits[d].per_thread() : 1;
  return elements;
}

}  // namespace

std::vector<EarlyLoad> early_loads(const Domain& domain, const Tile& tile) {
  std::vector<EarlyLoad> loads;
  if (tile.early_tensors.none()) return loads;
  const Vectorizer vectors(domain, tile);
  std::vector<int64_t> covered(domain.tensors.size());  // elements, so that a stencil's taps count once
  for (InstructionId id = 0; id < length(domain.instructions); ++id) {
    const Instruction& load = domain.instructions[id];
    if (load.kind != InstructionKind::Load || !contains(tile.early_tensors, load.tensor)) continue;
    const int64_t span = domain.tensors[load.tensor].span;
    const int d = fastest_dim(domain, load);
    if (d < 0 || load.is_indirect() || !is_large(domain, load)) continue;
    // A negative stride puts elements before the pointer, outside the range that a prefetch tests for.
    const Shape& strides = domain.graph[domain.graph.inputs[load.tensor]].as<Input>().strides;
    if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) continue;
    const int width = tile.splits[d].vector;
    // Once earlier loads cover two thirds of the tensor, this one reads mostly the same lines.
    if (elements_of(load, tile) > kMaxRequests * width || covered[load.tensor] * 3 > span * 2) continue;
    covered[load.tensor] += domain.points(load.dims);
    const Index offset = vectors.tiled(load.index).substitute([&](const Atom& atom) {
      return atom.variable == element_variable(d) ? Index(0) : Index::of(atom);
    });
    loads.push_back({id, offset, width * std::abs(stride_along(load.index, d)) * size_of(load.dtype)});
  }
  return loads;
}

void plan_early_start(const Domain& domain, const Device& device, const TensorSet& candidates, Tile& tile) {
  if (domain.for_tensor_cores || device.architecture < kFirstDependentLaunchArchitecture) return;
  tile.early_tensors = candidates;
  TensorSet used;
  int64_t block_bytes = 0;
  for (const EarlyLoad& early : early_loads(domain, tile)) {
    const Instruction& load = domain.instructions[early.load];
    used.set(load.tensor);
    block_bytes += elements_of(load, tile) * tile.threads() * size_of(load.dtype);
  }
  tile.early_tensors = used;
  if (used.none()) return;
  const int64_t first_wave = int64_t{device.multiprocessors} * tile.resident_blocks;
  tile.early_blocks = std::min(first_wave, ceil_div(device.l2_bytes / kL2ToEarlyBytes, block_bytes));
}

}  // namespace fusewright
