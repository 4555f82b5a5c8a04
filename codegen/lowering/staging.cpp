// Allocates the staging buffer, and builds the copies and the addresses in it.
#include "codegen/lowering/staging.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fusewright {
namespace {

// Further index variables, one of each for every dimension: the coordinates of the block's first element, of
// the run that is being copied, and of the thread's first slot.
constexpr int kOrigin = kDataVariable;
constexpr int kRunCoordinate = kOrigin + kMaxDimensions;
constexpr int kFirstSlot = kRunCoordinate + kMaxDimensions;
constexpr std::array kVariableNames = {"origin", "at", "i"};

// Only the first and the last chunk of a run can be partial.
constexpr int kBoundaryChunks = 2;

}  // namespace

Block StagedAccesses::declarations() const {
  if (size_ == 0) return {};
  return {shared_array(CType("uint4"), var("staging"), size_)};
}

// Other threads may still use the buffer for another step, so the next reserve() needs a barrier.
void StagedAccesses::cross_loop_boundary() {
  prefetched_ = 0;
  is_in_use_ = true;
}

void StagedAccesses::issue_loads(Block& block, const std::vector<InstructionId>& loads, Part /*part*/) {
  reserve(block, loads);
  start_fetching(block, loads);
}

void StagedAccesses::await_loads(Block& block, const std::vector<InstructionId>& loads, Part part) {
  for (const InstructionId id : loads) locate_rows(block, id);
  block += call("wait_for_chunks");
  block += call("block_barrier");
  fill_registers(block, loads, part);
}

// The loads are prefetched into shared memory, and reach registers at the start of their own step.
void StagedAccesses::prefetch(const PrefetchSite& site, const std::vector<InstructionId>& loads) {
  reserve(site.before, loads);
  prefetched_ = reserved_;
  start_fetching(site.first, loads);
  for (const InstructionId id : loads) registers.define(id, Part::Main);
  await_loads(site.step, loads, Part::Main);
  release(site.step);
  start_fetching(site.next, loads);
}

void StagedAccesses::begin_writes(Block& block, const std::vector<InstructionId>& writes, Part /*part*/) {
  reserve(block, writes);
  for (const InstructionId id : writes) locate_rows(block, id);
}

// Copies what the threads have stored in the buffer to global memory.
void StagedAccesses::finish_writes(Block& block, const std::vector<InstructionId>& writes) {
  block += call("block_barrier");
  for (const InstructionId id : writes) {
    append_copies(block, id, "flush_chunk", stagings_.at(id).pitch);
    append_copies(block, id, "flush_boundary", kBoundaryChunks);
  }
}

Expr StagedAccesses::load_vector(InstructionId load, const AccessForm& form, Part /*part*/) const {
  const int width = vector_width(form.dim);
  if (uses_shifted_load(form.alignment, width * size_of(domain.instructions[load].dtype)))
    return call("load_shifted", {width}, {vector_address(load, form)});
  return call("load", {width, form.alignment, CType("Shared")}, {vector_address(load, form)});
}

Expr StagedAccesses::store_vector(InstructionId store, const AccessForm& form, Part /*part*/,
                                  const Expr& vector) const {
  return call("store", {form.alignment, CType("Shared")}, {vector_address(store, form), vector});
}

void StagedAccesses::reserve(Block& block, const std::vector<InstructionId>& accesses) {
  if (is_in_use_) release(block);
  is_in_use_ = true;
  reserved_ = prefetched_;
  for (const InstructionId id : accesses)
    offsets_[id] = std::exchange(reserved_, reserved_ + stagings_.at(id).chunks());
  size_ = std::max(size_, reserved_);
}

void StagedAccesses::release(Block& block) {
  block += call("block_barrier");
  is_in_use_ = false;
}

void StagedAccesses::start_fetching(Block& block, const std::vector<InstructionId>& loads) {
  for (const InstructionId id : loads) append_copies(block, id, "fetch_chunk", stagings_.at(id).pitch);
  for (const InstructionId id : loads) append_copies(block, id, "fetch_boundary", kBoundaryChunks);
}

Expr StagedAccesses::index(const Index& index) {
  return coordinates.index(
      index, [](int k) { return var(kVariableNames.at(k / kMaxDimensions), k % kMaxDimensions); });
}

// The offset in the tensor of the run that holds the element at these coordinates.
Index StagedAccesses::run_start(InstructionId access, const Indices& at) const {
  const Staging& staging = stagings_.at(access);
  Indices start = at;
  for (int d = 0; d < domain.rank(); ++d) {
    if (contains(staging.covered_dims, d)) start[d] = 0;
    if (d == staging.slowest.dim) start[d] = Index::variable(kOrigin + d, domain.extents[d]);
  }
  return domain.instructions[access].index.substitute(start);
}

// A row is a thread's elements along the fastest dimension.
Nest StagedAccesses::row_nest(InstructionId access) const {
  const int d = stagings_.at(access).fastest;
  return coordinates.nest_over(domain.instructions[access].dims, Part::Main)
      .only(~(slot_level(d) | element_level(d)));
}

// Computes each row's address in the buffer once. Inside the bounds checks, the compiler would repeat that
// for every element.
void StagedAccesses::locate_rows(Block& block, InstructionId access) {
  const Instruction& value = domain.instructions[access];
  const Staging& staging = stagings_.at(access);
  const Vectorizer& vectors = coordinates.vectors();
  const Indices own = axis_variables(domain.extents);
  Expr chunks = region(access);
  int64_t stride = staging.pitch;
  for (int d = 0; d < domain.rank(); ++d) {
    if (!contains(staging.outer_dims, d)) continue;
    const Index in_block = vectors.tiled(own[d]) - Index::variable(kOrigin + d, domain.extents[d]);
    chunks += parenthesized(index(in_block)) * stride;
    stride *= tile.splits[d].per_block();
  }
  const Index start = vectors.tiled(run_start(access, own));
  const int fastest = staging.fastest;
  const Index first = vectors.tiled(value.index).substitute([&](const Atom& atom) -> Index {
    if (atom.variable == element_variable(fastest)) return 0;
    return atom.variable == slot_variable(fastest) ? Index::variable(kFirstSlot + fastest, atom.extent)
                                                   : Index::of(atom);
  });
  const Expr in_run = index(first - start);
  const Expr run = call("staged", {boolean(staging.aligned)},
                        {chunks, address(parameters.tensor(value.tensor), index(start))});
  const Nest nest = row_nest(access);
  const Expr& rows = rows_[access] = var("rows", names_++);
  block += register_array(CType(value.dtype).pointer(), rows, coordinates.entries(nest));
  block += coordinates.loops(nest, {Assign{rows[coordinates.entry(nest)], address(run, in_run)}});
}

Expr StagedAccesses::vector_address(InstructionId access, const AccessForm& form) const {
  const int d = stagings_.at(access).fastest;
  const Split& split = tile.splits[d];
  Expr vector = rows_.at(access)[coordinates.entry(row_nest(access))];
  if (split.unroll > 1) vector += coordinates.entry({slot_level(d)}) * (split.threads * split.vector);
  // A width that is no power of two is moved element by element.
  if (form.dim != d && split.vector > 1) vector += Coordinates::vector_element(d);
  return vector;
}

// Calls the helper `per_run` times for each run, with the calls dealt out to the block's threads in turn.
void StagedAccesses::append_copies(Block& block, InstructionId access, const char* helper, int per_run) {
  const Staging& staging = stagings_.at(access);
  const Instruction& value = domain.instructions[access];
  const DType type = parameters.index_type();
  const int copies = staging.runs * per_run;
  const Expr trip = var("trip");
  const Expr copy = var("copy");
  const Expr start = var("start");

  Block body = {Let{CType("u32"), copy, thread_index() + trip * tile.threads()}};
  Expr in_range = copies % tile.threads() == 0 ? Expr() : copy < copies;
  int64_t stride = per_run;
  for (int d = 0; d < domain.rank(); ++d) {
    if (!contains(staging.outer_dims, d)) continue;
    const int64_t count = tile.splits[d].per_block();
    const Expr in_block = count == 1 ? Expr() : cast(DType::Int32, copy / stride % count);
    body += Let{type, var("at", d), Coordinates::origin(d) + in_block};
    in_range = in_range && var("at", d) < coordinates.extent(d);
    stride *= count;
  }
  body += Let{type, start, index(run_start(access, axis_variables(domain.extents, kRunCoordinate)))};

  const int d = staging.slowest.dim;
  Expr count = call("op_min",
                    {coordinates.extent(d) - Coordinates::origin(d), cast(type, tile.splits[d].per_block())});
  if (staging.covered_dims != 0) count = count * parameters.size("stride", staging.slowest.stride);
  const bool is_one_run = staging.runs == 1;
  std::vector<Expr> arguments = {
      is_one_run ? region(access) : region(access) + copy / per_run * staging.pitch,
      call("run_of", {boolean(staging.aligned)}, {parameters.tensor(value.tensor) + start, count}),
      is_one_run ? copy : copy % per_run};
  if (!value.writes())
    arguments.insert(arguments.end(), {start, parameters.span(domain.tensors[value.tensor]) - start});
  body += guarded(in_range, {call(helper, std::move(arguments))});
  block += Unrolled{trip, static_cast<int>(ceil_div(copies, tile.threads())), std::move(body)};
}

}  // namespace fusewright
