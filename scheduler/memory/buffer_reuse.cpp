#include "scheduler/memory/buffer_reuse.h"

#include <algorithm>
#include <map>
#include <optional>

#include "scheduler/domain/domain.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {
namespace {

// For each buffer, how many tensors of the schedule's bodies access it.
std::map<BufferId, int> count_uses(const Schedule& schedule) {
  std::map<BufferId, int> uses;
  for (const Launch& launch : schedule.launches) {
    for (const Body& body : launch.bodies) {
      for (int k = 0; k < length(body.tensors); ++k) {
        const KernelTensor& tensor = body.domain->tensors[k];
        uses[body.tensors[k].buffer] += tensor.read || tensor.written ? 1 : 0;
      }
    }
  }
  return uses;
}

bool have_same_bytes(const Buffer& first, const Buffer& second) {
  const auto is_negative = [](int64_t stride) { return stride < 0; };
  return first.dtype == second.dtype && std::ranges::none_of(first.strides, is_negative) &&
         std::ranges::none_of(second.strides, is_negative) &&
         element_span(first.sizes, first.strides) == element_span(second.sizes, second.strides);
}

// Staging loads other threads' elements. And if a dimension is one vector long, indices drop its coordinate,
// so out-of-range threads load that vector too.
bool threads_read_only_own_elements(const Domain& domain, const Tile& tile) {
  for (int d = 0; d < domain.rank(); ++d) {
    const Split& split = tile.splits[d];
    if (domain.extents[d] / split.vector < 2 && split.team() * split.unroll > 1) return false;
  }
  return tile.staged.none();
}

// Whether this is the only access to its tensor, and writes one element for each point of the domain.
bool is_sole_store(const Domain& domain, const Instruction& store) {
  return store.kind == InstructionKind::Store && !store.partial && store.loop_dims == domain.all_dims() &&
         std::ranges::count(domain.instructions, store.tensor, &Instruction::tensor) == 1;
}

bool is_read_only_at(const Domain& domain, int tensor, const Instruction& store) {
  return std::ranges::all_of(domain.instructions, [&](const Instruction& instruction) {
    return instruction.tensor != tensor ||
           (instruction.kind == InstructionKind::Load && instruction.index == store.index);
  });
}

// Only later passes matter: a pass loads before it stores, and iterations of a loop share no element.
bool is_read_after(const Domain& domain, const std::vector<PassGroup>& groups, int tensor,
                   InstructionId store) {
  const auto reads = [&](InstructionId id) { return domain.instructions[id].tensor == tensor; };
  bool has_stored = false;
  for (const PassGroup& group : groups) {
    if (has_stored && std::ranges::any_of(group.prefetched, reads)) return true;
    for (const Pass& pass : group.passes) {
      if (has_stored && std::ranges::any_of(pass.computed, reads)) return true;
      has_stored = has_stored || std::ranges::count(pass.sinks, store) > 0;
    }
  }
  return false;
}

void add_reuses(std::vector<Reuse>& reuses, const Plan& plan, const Step& step, const Body& body,
                const std::map<BufferId, int>& uses) {
  const Domain& domain = *body.domain;
  const auto is_sole_use = [&](int tensor, const std::vector<BufferId>& buffers) {
    const auto [buffer, byte_offset] = body.tensors[tensor];
    return uses.at(buffer) == 1 && byte_offset == 0 && std::ranges::count(buffers, buffer) > 0;
  };
  if (!threads_read_only_own_elements(domain, body.tile)) return;
  std::optional<std::vector<PassGroup>> groups;
  for (InstructionId id = 0; id < length(domain.instructions); ++id) {
    const Instruction& store = domain.instructions[id];
    if (!is_sole_store(domain, store) || !is_sole_use(store.tensor, step.allocate)) continue;
    const BufferId to = body.tensors[store.tensor].buffer;
    for (int k = 0; k < length(domain.graph.inputs); ++k) {
      const BufferId from = body.tensors[k].buffer;
      if (!domain.tensors[k].read || domain.tensors[k].alignment < kMaxAlignment ||
          !is_sole_use(k, step.release) || !have_same_bytes(plan.buffers[from], plan.buffers[to]) ||
          !is_read_only_at(domain, k, store))
        continue;
      if (contains(body.tile.patched, k)) continue;  // a patch may hold other threads' elements
      if (!groups) groups = group_passes(domain, body.tile);
      if (!is_read_after(domain, *groups, k, id)) reuses.push_back({from, to});
    }
  }
}

}  // namespace

std::vector<Reuse> find_reuses(const Plan& plan, const Step& step, const Schedule& schedule) {
  const std::map<BufferId, int> uses = count_uses(schedule);
  std::vector<Reuse> reuses;
  for (const Launch& launch : schedule.launches) {
    for (const Body& body : launch.bodies) add_reuses(reuses, plan, step, body, uses);
  }
  return reuses;
}

}  // namespace fusewright
