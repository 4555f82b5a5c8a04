// Allocates the staging buffer, and builds the copies and the addresses in it.
#include "codegen/lowering/staging.h"

#include <algorithm>
#include <array>
#include <utility>

#include "scheduler/cost/pass_summary.h"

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

StagedAccesses::StagedAccesses(const Body& body, Parameters& parameters, Coordinates& coordinates)
    : domain_(*body.domain), tile_(body.tile), parameters_(parameters), coordinates_(coordinates) {
  if (!tile_.uses_staging) return;
  const std::vector<AccessShape> shapes = shape_accesses(domain_, tile_);
  for (InstructionId id = 0; id < length(shapes); ++id) {
    if (const auto staging =
            plan_staging(domain_, tile_, domain_.instructions[id], shapes[id].contiguous_dims))
      stagings_.emplace(id, *staging);
  }
}

std::vector<InstructionId> StagedAccesses::staged_among(std::vector<InstructionId> accesses) const {
  std::erase_if(accesses, [&](InstructionId id) { return !is_staged(id); });
  return accesses;
}

void StagedAccesses::reserve(Block& block, const std::vector<InstructionId>& accesses) {
  if (accesses.empty()) return;
  if (is_in_use_) release(block);
  is_in_use_ = true;
  reserved_ = kept_;
  for (const InstructionId id : accesses)
    offsets_[id] = std::exchange(reserved_, reserved_ + stagings_.at(id).chunks());
  size_ = std::max(size_, reserved_);
  for (const InstructionId id : accesses) {
    if (domain_.instructions[id].writes()) locate_rows(block, id);
  }
}

void StagedAccesses::keep_reserved() { kept_ = reserved_; }

void StagedAccesses::cross_loop_boundary() {
  kept_ = 0;
  is_in_use_ = true;
}

void StagedAccesses::release(Block& block) {
  block += call("block_barrier");
  is_in_use_ = false;
}

void StagedAccesses::start_fetching(Block& block, const std::vector<InstructionId>& loads) {
  for (const InstructionId id : loads) append_copies(block, id, "fetch_chunk", stagings_.at(id).pitch);
  for (const InstructionId id : loads) append_copies(block, id, "fetch_boundary", kBoundaryChunks);
  fetching_ = loads;
}

void StagedAccesses::wait_for_fetch(Block& block) {
  for (const InstructionId id : fetching_) locate_rows(block, id);
  block += call("wait_for_chunks");
  block += call("block_barrier");
}

void StagedAccesses::flush(Block& block, const std::vector<InstructionId>& stores) {
  if (!stores.empty()) block += call("block_barrier");
  for (const InstructionId id : stores) {
    append_copies(block, id, "flush_chunk", stagings_.at(id).pitch);
    append_copies(block, id, "flush_boundary", kBoundaryChunks);
  }
}

Block StagedAccesses::declare_buffer() const {
  if (size_ == 0) return {};
  return {shared_array(CType("uint4"), var("staging"), size_)};
}

Expr StagedAccesses::index(const Index& index) {
  return coordinates_.index(
      index, [](int k) { return var(kVariableNames.at(k / kMaxDimensions), k % kMaxDimensions); });
}

// The offset in the tensor of the run that holds the element at these coordinates.
Index StagedAccesses::run_start(InstructionId access, const Indices& coordinates) const {
  const Staging& staging = stagings_.at(access);
  Indices start = coordinates;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (contains(staging.whole, d)) start[d] = 0;
    if (d == staging.last.dim) start[d] = Index::variable(kOrigin + d, domain_.extents[d]);
  }
  return domain_.instructions[access].index.substitute(start);
}

// A row is a thread's elements along the fastest dimension.
Nest StagedAccesses::row_nest(InstructionId access) const {
  const int d = stagings_.at(access).fastest;
  return coordinates_.nest_over(domain_.instructions[access].dims, Part::Body)
      .only(~(slot_level(d) | element_level(d)));
}

// Computes each row's address in the buffer once. Inside the bounds checks, the compiler would repeat that
// for every element.
void StagedAccesses::locate_rows(Block& block, InstructionId access) {
  const Instruction& value = domain_.instructions[access];
  const Staging& staging = stagings_.at(access);
  const Vectorizer& vectors = coordinates_.vectors();
  const Indices own = axis_variables(domain_.extents);
  Expr chunks = region(access);
  int64_t stride = staging.pitch;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(staging.apart, d)) continue;
    const Index in_block = vectors.tiled(own[d]) - Index::variable(kOrigin + d, domain_.extents[d]);
    chunks += parenthesized(index(in_block)) * stride;
    stride *= tile_.splits[d].per_block();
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
                        {chunks, address(parameters_.tensor(value.tensor), index(start))});
  const Nest nest = row_nest(access);
  const Expr& rows = rows_[access] = var("rows", names_++);
  block += register_array(CType(value.dtype).pointer(), rows, coordinates_.iterations(nest));
  block += coordinates_.loops(nest, {Assign{rows[coordinates_.iteration(nest)], address(run, in_run)}});
}

Expr StagedAccesses::vector_address(InstructionId access) const {
  const int d = stagings_.at(access).fastest;
  const Split& split = tile_.splits[d];
  Expr vector = rows_.at(access)[coordinates_.iteration(row_nest(access))];
  if (split.unroll > 1) vector += coordinates_.iteration({slot_level(d)}) * (split.threads * split.vector);
  return vector;
}

// Calls the helper `per_run` times for each run, with the calls dealt out to the block's threads in turn.
void StagedAccesses::append_copies(Block& block, InstructionId access, const char* helper, int per_run) {
  const Staging& staging = stagings_.at(access);
  const Instruction& value = domain_.instructions[access];
  const DType type = parameters_.index_type();
  const int copies = staging.runs * per_run;
  const Expr trip = var("trip");
  const Expr copy = var("copy");
  const Expr start = var("start");

  Block body = {Let{CType("u32"), copy, thread_index() + trip * tile_.threads()}};
  Expr in_range = copies % tile_.threads() == 0 ? Expr() : copy < copies;
  int64_t stride = per_run;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(staging.apart, d)) continue;
    const int64_t count = tile_.splits[d].per_block();
    const Expr in_block = count == 1 ? Expr() : cast(DType::Int32, copy / stride % count);
    body += Let{type, var("at", d), Coordinates::origin(d) + in_block};
    in_range = in_range && var("at", d) < coordinates_.extent(d);
    stride *= count;
  }
  body += Let{type, start, index(run_start(access, axis_variables(domain_.extents, kRunCoordinate)))};

  const int d = staging.last.dim;
  Expr count = call(
      "op_min", {coordinates_.extent(d) - Coordinates::origin(d), cast(type, tile_.splits[d].per_block())});
  if (staging.whole != 0) count = count * parameters_.size("stride", staging.last.stride);
  const bool is_one_run = staging.runs == 1;
  std::vector<Expr> arguments = {
      is_one_run ? region(access) : region(access) + copy / per_run * staging.pitch,
      call("run_of", {boolean(staging.aligned)}, {parameters_.tensor(value.tensor) + start, count}),
      is_one_run ? copy : copy % per_run};
  if (!value.writes()) {
    // A kernel that reads only the start of a huge tensor has 32-bit indices, which the span must fit.
    const int64_t span = std::min(domain_.tensors[value.tensor].span, parameters_.largest_index());
    arguments.insert(arguments.end(), {start, parameters_.size("span", span, true) - start});
  }
  body += guarded(in_range, {call(helper, std::move(arguments))});
  block += Unrolled{trip, static_cast<int>(ceil_div(copies, tile_.threads())), std::move(body)};
}

}  // namespace fusewright
