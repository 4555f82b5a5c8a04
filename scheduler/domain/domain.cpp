#include "scheduler/domain/domain.h"

#include <algorithm>

#include "ir/passes/chains.h"
#include "ir/sorts.h"
#include "scheduler/domain/axes.h"
#include "scheduler/domain/chains.h"
#include "scheduler/domain/dimensions.h"
#include "scheduler/domain/lower_graph.h"
#include "scheduler/domain/products.h"
#include "scheduler/hardware.h"

namespace fusewright {
namespace {

std::vector<KernelTensor> list_tensors(const Graph& graph, const std::vector<Instruction>& instructions) {
  std::vector<KernelTensor> tensors;
  for (const NodeId id : graph.inputs) {
    const auto& input = graph[id].as<Input>();
    tensors.push_back(
        {graph[id].dtype, element_span(graph[id].shape, input.strides), input.alignment, input.by_value});
  }
  for (const Output& output : graph.outputs) {
    tensors.push_back({graph[output.node].dtype, element_span(graph[output.node].shape, output.strides)});
  }
  for (const Instruction& instruction : instructions) {
    if (instruction.tensor >= 0)
      (instruction.writes() ? tensors[instruction.tensor].written : tensors[instruction.tensor].read) = true;
  }
  return tensors;
}

// Rewrites indices from loop axes to dimensions, and derives each instruction's sets of dimensions.
void move_to_dimensions(Domain& domain, const Dimensions& dimensions) {
  domain.extents = dimensions.extents;
  const auto moved = [&](const Atom& atom) {
    return atom.variable >= kDataVariable ? Index::of(atom) : dimensions.axes[atom.variable];
  };
  for (Slide& slide : domain.slides) {
    for (Index* index : {&slide.position, &slide.taps, &slide.source}) *index = index->substitute(moved);
  }
  for (Instruction& instruction : domain.instructions) {
    instruction.index = instruction.index.substitute(moved);
    if (instruction.root >= 0) {
      instruction.reduced_dims = dimensions.reduced_dims[instruction.root];
      instruction.loop_dims = instruction.kind == InstructionKind::Count
                                  ? instruction.reduced_dims
                                  : dimensions.loop_dims[instruction.root];
      instruction.dims =
          instruction.kind == InstructionKind::Scan || instruction.kind == InstructionKind::Sort
              ? instruction.loop_dims
              : instruction.loop_dims & ~instruction.reduced_dims;
      if (instruction.kind != InstructionKind::Store || !instruction.partial) continue;
      const Instruction* reduction = &instruction;
      while (reduction->reduced_dims == 0) reduction = &domain.instructions[reduction->operands[0]];
      instruction.reduced_dims = reduction->reduced_dims;
      continue;
    }
    for (const InstructionId operand : instruction.operands)
      instruction.dims |= domain.instructions[operand].dims;
    for (int d = 0; d < domain.rank(); ++d) {
      if (instruction.index.uses(d)) instruction.dims |= dim_bit(d);
    }
  }
}

// Whether the loaded value reaches only stores that loop over exactly `loop_dims`.
bool only_feeds_stores(const Domain& domain, InstructionId load, DimSet loop_dims) {
  std::vector<bool> tainted(domain.instructions.size());
  tainted[load] = true;
  for (InstructionId id = load + 1; id < length(domain.instructions); ++id) {
    const Instruction& instruction = domain.instructions[id];
    tainted[id] =
        std::ranges::any_of(instruction.operands, [&](InstructionId operand) { return tainted[operand]; });
    const bool is_own_store = instruction.kind == InstructionKind::Store &&
                              instruction.loop_dims == loop_dims && !instruction.partial;
    const bool has_effect = instruction.root >= 0 || instruction.kind == InstructionKind::CheckedIndex;
    if (tainted[id] && has_effect && !is_own_store) return false;
  }
  return true;
}

// Memory that a kernel overwrites may be read only by the storing thread, at the stored index.
void check_overwrite(Domain& domain, const Instruction& store) {
  const auto overlap_class = [&](int tensor) {
    return domain.graph[domain.graph.inputs[tensor]].as<Input>().overlap_class;
  };
  for (InstructionId id = 0; id < length(domain.instructions); ++id) {
    Instruction& other = domain.instructions[id];
    if (!other.accesses_memory() || &other == &store || other.tensor >= length(domain.graph.inputs)) continue;
    const bool is_same = other.tensor == store.tensor;
    if (!is_same &&
        (overlap_class(other.tensor) < 0 || overlap_class(other.tensor) != overlap_class(store.tensor))) {
      continue;
    }
    const bool is_apart = other.index.max() < store.index.min() || other.index.min() > store.index.max();
    if (is_same && is_apart) continue;
    const DimSet idle = domain.all_dims() & ~store.loop_dims;
    if (!is_same || other.writes() || store.kind == InstructionKind::Scatter || other.index != store.index ||
        (idle != 0 && !only_feeds_stores(domain, id, store.loop_dims))) {
      throw Refused("other threads would read an input while it is being overwritten");
    }
    other.first_thread_dims = domain.all_dims() & ~other.dims;
  }
}

Domain build(Domain domain, const std::vector<NodeId>& partial, bool splits_concat_stores) {
  if (domain.for_tensor_cores && std::ranges::any_of(domain.graph.nodes, is_running_top_k))
    throw Refused("a kernel on tensor cores keeps no running top-k");
  const LoopAxes axes = find_loop_axes(domain.graph, splits_concat_stores, domain.processor);
  for (const Root& root : axes.roots) domain.roots.push_back(root.node);
  domain.instructions = lower_graph(domain, axes, partial, domain.slides);
  if (domain.for_tensor_cores && !domain.slides.empty())
    throw Refused("a kernel on tensor cores does not sum over windows");
  domain.tensors = list_tensors(domain.graph, domain.instructions);
  const auto arrange = has_online_product(domain.graph) ? arrange_chain : arrange_for_tensor_cores;
  move_to_dimensions(domain,
                     domain.for_tensor_cores ? arrange(domain, axes) : arrange_dimensions(domain, axes));
  for (const Instruction& instruction : domain.instructions) {
    if (instruction.writes() && instruction.tensor < length(domain.graph.inputs))
      check_overwrite(domain, instruction);
  }
  return domain;
}

// Whether to store each operand of a concatenation separately. Operands of equal shape then run in one loop,
// share their loads, and need no select. Finely interleaved ones would write parts of sectors.
bool should_split_concat_stores(const Graph& graph) {
  int64_t operand_size = 0;
  int64_t largest_other_store = 0;
  for (const Node& node : graph.nodes) {
    if (node.is<Reduce>() || node.is<Scan>() || node.is<Sort>() || node.is<Segments>() || node.is<Scatter>())
      return false;
    if (!node.is<Store>()) continue;
    const Node& stored = graph[node.operands[0]];
    if (!stored.is<Concat>()) {
      largest_other_store = std::max(largest_other_store, node.elements());
      continue;
    }
    const int axis = stored.as<Concat>().axis;
    const int64_t run = node.as<Store>().strides[axis] * graph[stored.operands[0]].shape[axis];
    if (node.as<Store>().into || run * size_of(node.dtype) < kSectorBytes) return false;
    for (const NodeId operand : stored.operands) {
      if (graph[operand].shape != graph[stored.operands[0]].shape) return false;
      operand_size = graph[operand].elements();
    }
  }
  return operand_size >= std::max<int64_t>(largest_other_store, 1);
}

// `seed` has only the graph and the options.
Domain build_either_way(Domain seed, const std::vector<NodeId>& partial) {
  if (!should_split_concat_stores(seed.graph)) return build(std::move(seed), partial, false);
  try {
    return build(seed, partial, true);
  } catch (const Refused&) {
    return build(std::move(seed), partial, false);
  }
}

}  // namespace

bool depends_on_data(const Index& index) {
  bool uses_data = false;
  index.for_each_variable([&](const Atom& atom) { uses_data |= atom.variable >= kDataVariable; });
  return uses_data;
}

int64_t Domain::points(DimSet dims) const {
  int64_t count = 1;
  for (int d = 0; d < rank(); ++d) count *= contains(dims, d) ? extents[d] : 1;
  return count;
}

DimSet Domain::cluster_local_dims() const {
  DimSet dims = 0;
  for (const Instruction& instruction : instructions)
    dims |= instruction.partial || instruction.kind == InstructionKind::SegmentedReduce
                ? 0
                : instruction.reduced_dims;
  return dims;
}

DimSet Domain::reduced_dims() const {
  DimSet dims = 0;
  for (const Instruction& instruction : instructions) dims |= instruction.reduced_dims;
  return dims;
}

DimSet Domain::scanned_dims() const {
  DimSet dims = 0;
  for (const Instruction& instruction : instructions)
    dims |= instruction.kind == InstructionKind::Scan ? instruction.reduced_dims : 0;
  return dims;
}

DimSet Domain::sorted_dims() const {
  DimSet dims = 0;
  for (const Instruction& instruction : instructions)
    dims |= instruction.kind == InstructionKind::Sort ? instruction.reduced_dims : 0;
  return dims;
}

DimSet Domain::running_dims() const {
  DimSet dims = 0;
  for (const Instruction& instruction : instructions)
    dims |= instruction.is_running_top_k() ? instruction.reduced_dims : 0;
  return dims;
}

bool Domain::runs_in_reverse() const {
  return std::ranges::any_of(graph.nodes, [](const Node& n) { return n.is<Scan>() && n.as<Scan>().reverse; });
}

bool depends_on_order(const Node& node) {
  if (!is_floating(node.dtype)) return false;
  if (node.is<Scan>()) return node.as<Scan>().combine != Op::Min && node.as<Scan>().combine != Op::Max;
  if (!node.is<Reduce>()) return false;
  const Combiner& combiner = node.as<Reduce>().combiner();
  return combiner.combine == Op::Add || combiner.combine == Op::Mul || combiner.combine_second == Op::Add;
}

Domain build_domain(Graph graph, const std::vector<NodeId>& partial, Order order, Processor processor) {
  for (Node& node : graph.nodes) node.dtype = storage_type(node.dtype);
  return build_either_way({.graph = std::move(graph), .order = order, .processor = processor}, partial);
}

Domain build_product_domain(Graph graph, const std::vector<NodeId>& partial, Order order) {
  for (Node& node : graph.nodes) node.dtype = storage_type(node.dtype);
  return build({.graph = std::move(graph), .order = order, .for_tensor_cores = true}, partial, false);
}

std::optional<Domain> with_rows_cut(const Domain& flat) {
  const auto divides = [](const Instruction& access) {
    return access.accesses_memory() && std::ranges::any_of(access.index.terms(), [](const Term& term) {
             return !term.atom.is_variable() && term.atom.base->uses(0);
           });
  };
  if (std::ranges::none_of(flat.instructions, divides)) return std::nullopt;
  Domain cut = build_either_way({.graph = flat.graph, .order = flat.order, .cuts_rows = true}, {});
  return cut.rank() > flat.rank() ? std::optional(std::move(cut)) : std::nullopt;
}

}  // namespace fusewright
