#include "codegen/lowering/staging.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/support/text.h"
#include "scheduler/cost/pass_summary.h"

namespace fusewright {
namespace {

// By these variables, indices name the block's origin, the run in hand and the thread's first slot.
constexpr int kOrigin = kDataVariable;
constexpr int kRunCoordinate = kOrigin + kMaxDimensions;
constexpr int kFirstSlot = kRunCoordinate + kMaxDimensions;
constexpr std::array kVariableNames = {"origin", "at", "i"};

std::string flag(bool value) { return value ? "true" : "false"; }

}  // namespace

StagedAccesses::StagedAccesses(const Body& body, Parameters& parameters, Coordinates& coordinates)
    : domain_(*body.domain), tile_(body.tile), parameters_(parameters), coordinates_(coordinates) {
  if (!tile_.uses_staging) return;
  const std::vector<AccessShape> shapes = shape_accesses(domain_, tile_);
  for (InstructionId id = 0; id < length(shapes); ++id) {
    if (const auto staging = plan_staging(domain_, tile_, domain_.values[id], shapes[id].contiguous_dims))
      stagings_.emplace(id, *staging);
  }
}

std::vector<InstructionId> StagedAccesses::staged_among(std::vector<InstructionId> accesses) const {
  std::erase_if(accesses, [&](InstructionId id) { return !uses_staging(id); });
  return accesses;
}

void StagedAccesses::reserve(Block& block, const std::vector<InstructionId>& accesses) {
  if (accesses.empty()) return;
  if (is_in_use_) meet(block);
  is_in_use_ = true;
  reserved_ = kept_;
  for (const InstructionId id : accesses)
    offsets_[id] = std::exchange(reserved_, reserved_ + stagings_.at(id).chunks());
  size_ = std::max(size_, reserved_);
  for (const InstructionId id : accesses) {
    if (domain_.values[id].writes()) locate_rows(block, id);
  }
}

void StagedAccesses::keep_reserved() { kept_ = reserved_; }

void StagedAccesses::pass_loop_edge() {
  kept_ = 0;
  is_in_use_ = true;
}

void StagedAccesses::meet(Block& block) {
  block.push_back({Invoke{"block_barrier"}});
  is_in_use_ = false;
}

void StagedAccesses::start_fetching(Block& block, const std::vector<InstructionId>& loads) {
  for (const InstructionId id : loads) append_copies(block, id, "fetch_chunk", stagings_.at(id).pitch);
  for (const InstructionId id : loads) append_copies(block, id, "fetch_end", 2);
  fetching_ = loads;
}

void StagedAccesses::await_fetched(Block& block) {
  for (const InstructionId id : fetching_) locate_rows(block, id);
  block.push_back({Invoke{"await_chunks"}});
  block.push_back({Invoke{"block_barrier"}});
}

void StagedAccesses::flush(Block& block, const std::vector<InstructionId>& stores) {
  if (!stores.empty()) block.push_back({Invoke{"block_barrier"}});
  for (const InstructionId id : stores) {
    append_copies(block, id, "flush_chunk", stagings_.at(id).pitch);
    append_copies(block, id, "flush_end", 2);
  }
}

void StagedAccesses::declare_buffer(Block& block) const {
  if (size_ > 0) block.push_back({Declare{Storage::Shared, "uint4", "relay", "", size_}});
}

std::string StagedAccesses::print(const Index& index) {
  return coordinates_.print(
      index, [](int k) { return text(kVariableNames.at(k / kMaxDimensions), k % kMaxDimensions); });
}

Index StagedAccesses::run_start(InstructionId access, const Indices& coordinates) const {
  const Staging& staging = stagings_.at(access);
  Indices start = coordinates;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (contains(staging.whole, d)) start[d] = 0;
    if (d == staging.last.dim) start[d] = Index::variable(kOrigin + d, domain_.extents[d]);
  }
  return domain_.values[access].index.substitute(start);
}

Nest StagedAccesses::row_nest(InstructionId access) const {
  const int d = stagings_.at(access).fastest;
  return coordinates_.nest_over(domain_.values[access].dims, Part::Body)
      .only(~(slot_level(d) | lane_level(d)));
}

// Found inside the elements' conditions, a row's address would be worked out again for each of them.
void StagedAccesses::locate_rows(Block& block, InstructionId access) {
  const Instruction& value = domain_.values[access];
  const Staging& staging = stagings_.at(access);
  const Vectors& vectors = coordinates_.vectors();
  const Indices own = axis_variables(domain_.extents);
  std::string slots = text("relay + ", offsets_.at(access));
  int64_t step = staging.pitch;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(staging.apart, d)) continue;
    const Index within = vectors.tiled(own[d]) - Index::variable(kOrigin + d, domain_.extents[d]);
    slots += text(" + (", print(within), ") * ", step);
    step *= tile_.splits[d].per_block();
  }
  const Index start = vectors.tiled(run_start(access, own));
  const int fastest = staging.fastest;
  const Index first = vectors.tiled(value.index).substitute([&](const Atom& atom) -> Index {
    if (atom.variable == element_variable(fastest)) return 0;
    return atom.variable == slot_variable(fastest) ? Index::variable(kFirstSlot + fastest, atom.extent)
                                                   : Index::of(atom);
  });
  const Nest nest = row_nest(access);
  const std::string& name = rows_[access] = text("rows", names_++);
  block.push_back(
      {Declare{Storage::Register, memory_type(value.dtype) + '*', name, "", coordinates_.elements(nest)}});
  const std::string row =
      text("staged<", flag(staging.aligned), ">(", slots, ", ", parameters_.tensor(value.tensor), " + (",
           print(start), ")) + (", print(first - start), ')');
  coordinates_.append_loops(block, nest, {{Assign{text(name, '[', coordinates_.element(nest), ']'), row}}});
}

std::string StagedAccesses::address(InstructionId access) const {
  const int d = stagings_.at(access).fastest;
  const Split& split = tile_.splits[d];
  std::string row = text(rows_.at(access), '[', coordinates_.element(row_nest(access)), ']');
  if (split.unroll == 1) return row;
  return text(row, " + ", coordinates_.element({slot_level(d)}), " * ", split.threads * split.vector);
}

// The block's threads share out `per_run` calls of the helper for each run.
void StagedAccesses::append_copies(Block& block, InstructionId access, const std::string& helper,
                                   int per_run) {
  const Staging& staging = stagings_.at(access);
  const Instruction& value = domain_.values[access];
  const std::string type = parameters_.index_type();
  const int calls = staging.runs * per_run;
  const int rounds = static_cast<int>(ceil_div(calls, tile_.threads()));
  Block body;
  body.push_back(
      {Declare{Storage::Constant, "u32", "call", text("threadIdx.x + round * ", tile_.threads())}});
  std::string condition = calls % tile_.threads() == 0 ? "" : text("call < ", calls);
  int64_t step = per_run;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(staging.apart, d)) continue;
    const int64_t count = tile_.splits[d].per_block();
    const std::string within = count == 1 ? "" : text(" + int(call / ", step, " % ", count, ')');
    body.push_back({Declare{Storage::Constant, type, text("at", d), text("origin", d, within)}});
    condition = all_of({condition, text("at", d, " < ", coordinates_.extent(d))});
    step *= count;
  }
  body.push_back({Declare{Storage::Constant, type, "start",
                          print(run_start(access, axis_variables(domain_.extents, kRunCoordinate)))}});
  const int d = staging.last.dim;
  std::string count = text("op_min(", coordinates_.extent(d), " - origin", d, ", ", type, '(',
                           tile_.splits[d].per_block(), "))");
  if (staging.whole != 0) count += " * " + parameters_.size("stride", staging.last.stride);
  const bool is_one_run = staging.runs == 1;
  std::vector<std::string> arguments = {
      text("relay + ", offsets_.at(access),
           is_one_run ? "" : text(" + call / ", per_run, " * ", staging.pitch)),
      text("run_of<", flag(staging.aligned), ">(", parameters_.tensor(value.tensor), " + start, ", count,
           ')'),
      is_one_run ? "call" : text("call % ", per_run)};
  if (!value.writes()) {
    arguments.emplace_back("start");
    // A kernel that reads only the start of a huge tensor has narrow indices.
    const int64_t span = std::min(domain_.tensors[value.tensor].span, parameters_.largest_index());
    arguments.push_back(parameters_.size("span", span, true) + " - start");
  }
  append_guarded(body, condition, {{Invoke{helper, {}, arguments}}});
  block.push_back({Unrolled{"round", rounds, std::move(body)}});
}

}  // namespace fusewright
