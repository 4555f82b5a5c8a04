#include "codegen/lowering/tensor_cores/fragments.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/support/error.h"

namespace fusewright {
namespace {

constexpr int kMaxSmallIntegerBits = 16;

}  // namespace

Expr fragment_coordinate(int dim) {
  constexpr std::array kNames = {"row", "term", "column", "batch"};
  return var(kNames.at(dim));
}

Statement declare_fragment_coordinate(const LoweringContext& lowering, int dim, const Expr& in_block,
                                      int width, int64_t per_block) {
  Parameters& parameters = lowering.parameters;
  const int64_t extent = lowering.domain.extents[dim];
  const Expr block = lowering.coordinates.block_along(dim);
  Expr own = block.empty() ? in_block : block * (lowering.tile.splits[dim].per_block() / width) + in_block;
  if (extent % per_block != 0 || parameters.is_dynamic())
    own = call("op_min", {parameters.index_type()}, {own, parameters.size("last", extent / width - 1)});
  return Let{parameters.index_type(), fragment_coordinate(dim), own};
}

Statement declare_lane_term(const LoweringContext& lowering, const Expr& chunk) {
  return Let{lowering.parameters.index_type(), fragment_coordinate(kTermDim),
             chunk * kMmaLanes + var("lane_in_group")};
}

Block for_fragments(const Expr& variable, int count, Block first, Block body) {
  if (body.empty()) return {};
  first += std::move(body);
  return {Unrolled{variable, count, std::move(first)}};
}

void FragmentLowering::join_chunks(const Expr& chunk, int entries) {
  chunk_ = chunk;
  chunk_entries_ = entries;
  for (const VectorLoad& vector : fragment_.vectors)
    chunks_.push_back(
        chunks_in_one_load(domain, vector, tile.tensor_cores.fragment, tile.tensor_cores.unroll));
}

void FragmentLowering::start(const std::string& stem, const Expr& entry) {
  stem_ = stem;
  entry_ = entry;
  values_.clear();
  pairs_.clear();
}

bool FragmentLowering::is_full(const VectorLoad& vector) const {
  return vector.width * size_of(domain.tensors[vector.tensor].dtype) == kMaxAlignment;
}

Block FragmentLowering::declare_arrays(const std::string& stem, int entries) const {
  Block block;
  for (int number = 0; number < length(fragment_.vectors); ++number) {
    const VectorLoad& vector = fragment_.vectors[number];
    block +=
        register_array(CType("Vec", {domain.tensors[vector.tensor].dtype, vector.width * chunks_of(number)}),
                       var(stem, number), entries, /*is_zeroed=*/true);
  }
  return block;
}

Block FragmentLowering::copy_arrays(const std::string& to, const std::string& from, const Expr& entry) const {
  Block block;
  for (int number = 0; number < length(fragment_.vectors); ++number)
    block += Assign{var(to, number)[entry], var(from, number)[entry]};
  return block;
}

// Coordinates prints the fragment's own variables as data variables, before those of its values.
Expr FragmentLowering::index(const Index& index) {
  const Index renamed = index.substitute([](const Atom& atom) {
    return Index::variable(atom.variable + (atom.variable < kDataVariable ? kDataVariable : kMaxDimensions),
                           atom.extent);
  });
  return coordinates.index(renamed, [&](int k) {
    return k < kMaxDimensions ? fragment_coordinate(k) : value(k - kMaxDimensions);
  });
}

Expr FragmentLowering::address_of(const VectorLoad& vector) {
  const int64_t near = vector.near_offset();
  const Expr offset = index(vector.offset - near);
  return address(parameters.tensor(vector.tensor), near == 0 ? offset : offset + near);
}

Block FragmentLowering::load(const std::string& stem, const Expr& entry, int round, bool is_streamed) {
  start(stem, entry);
  for (int number = 0; number < length(fragment_.vectors); ++number) {
    const VectorLoad& vector = fragment_.vectors[number];
    if (vector.round != round) continue;
    const int width = vector.width * chunks_of(number);
    TemplateArguments how = {width, width * size_of(domain.tensors[vector.tensor].dtype)};
    if (is_streamed && is_full(vector)) how.emplace_back(CType("Streamed"));
    const Expr guard = vector.guard == kNoInstruction ? Expr() : value(vector.guard);
    const Expr loaded = call("load", how, {address_of(vector)});
    // A prefetch's array outlives the step, and a window's tap must be 0 where its guard fails.
    const Expr zero = call("Vec", {domain.tensors[vector.tensor].dtype, vector.width}, {});
    block_ += guarded(
        chunks_of(number) == 1 ? Expr() : equal(chunk_ % chunks_of(number), 0),
        {Assign{var(stem, number)[entry], guard.empty() ? loaded : conditional(guard, loaded, zero)}});
  }
  return std::exchange(block_, {});
}

int64_t FragmentLowering::stride_bytes(int dim) const {
  if (fragment_.vectors.empty()) return 0;
  const auto size = [&](const VectorLoad& vector) { return size_of(domain.tensors[vector.tensor].dtype); };
  const VectorLoad widest = std::ranges::max(
      fragment_.vectors, {}, [&](const VectorLoad& vector) { return vector.width * size(vector); });
  return std::abs(stride_along(widest.offset, dim)) * size(widest);
}

Block FragmentLowering::prefetch(bool narrow_too) {
  start({}, {});
  for (const VectorLoad& vector : fragment_.vectors) {
    if (vector.round == 0 && vector.is_direct() && (narrow_too || is_full(vector)))
      block_ += call("prefetch_to_l2", {address_of(vector)});
  }
  return std::exchange(block_, {});
}

Expr FragmentLowering::vector_of(InstructionId id) const {
  const int number = fragment_.vector_of(id);
  if (chunks_of(number) == 1) return var(stem_, number)[entry_];
  const Expr part = chunk_ % chunks_of(number);
  return call("part_of", {fragment_.vectors[number].width},
              {var(stem_, number)[entry_ - part * chunk_entries_], part});
}

Expr FragmentLowering::value(InstructionId id) {
  const Instruction& own = fragment_.values[id];
  if (own.kind == InstructionKind::Constant || own.kind == InstructionKind::Parameter)
    return inlined_value(own, parameters);
  if (const auto known = values_.find(id); known != values_.end()) return known->second;
  const Expr computed = compute_value(id);
  const bool is_index = own.kind == InstructionKind::CheckedIndex;
  block_ += Let{is_index ? parameters.index_type() : compute_type(own.dtype), var('s', id), computed};
  return values_[id] = var('s', id);
}

Expr FragmentLowering::compute_value(InstructionId id) {
  const Instruction& own = fragment_.values[id];
  if (const auto place = fragment_.places.find(id); place != fragment_.places.end())
    return call("get", {vector_of(id), place->second.element});
  std::vector<Expr> operands;
  for (const InstructionId operand : own.operands) operands.push_back(value(operand));
  const Expr guard = own.guard == kNoInstruction ? Expr() : value(own.guard);
  switch (own.kind) {
    case InstructionKind::Reduce: return statistic_variable(static_cast<InstructionId>(own.limit));
    case InstructionKind::Position: return index(own.index);
    case InstructionKind::IsNegative: return index(own.index) < 0;
    case InstructionKind::CheckedIndex: return checked_index_of(domain, own, parameters, operands[0], guard);
    case InstructionKind::Load: {
      const Expr place = address(parameters.tensor(own.tensor), index(own.index));
      const Expr loaded = call("get", {call("load", {1, size_of(own.dtype)}, {place}), 0});
      return guard.empty() ? loaded : conditional(guard, loaded, literal({}, compute_type(own.dtype)));
    }
    default: break;
  }
  const std::optional<BitField>& field = fragment_.fields[id];
  const bool converts = own.kind == InstructionKind::Cast && own.dtype == DType::Float32;
  if (converts && field && field->width <= kMaxSmallIntegerBits &&
      std::abs(field->addend) >> kMaxSmallIntegerBits == 0)
    return call("small_integer_to_float", {operands[0]});
  return elementwise(own, std::move(operands));
}

Expr FragmentLowering::pair(int number) {
  if (const auto known = pairs_.find(number); known != pairs_.end()) return known->second;
  const Expr computed = compute_pair(fragment_.pairs[number]);
  block_ += Let{CType("u32"), var('p', number), computed};
  return pairs_[number] = var('p', number);
}

Expr FragmentLowering::compute_pair(const Pair& own) {
  const auto [low, high] = own.values;
  const auto halves = [&] {
    if (fragment_.is_one_word(own)) return call("bits_from", {fragment_.first_bit(low)}, {vector_of(low)});
    return call("join_halves", {fragment_.first_bit(low), fragment_.first_bit(high)},
                {vector_of(low), vector_of(high)});
  };
  switch (own.kind) {
    case Pair::Kind::Picked: return halves();
    case Pair::Kind::Fields: {
      const BitField field = fragment_.fields[low].value_or(BitField{});
      return call("pair_of_fields", {own.dtype, field.width, boolean(field.is_signed), field.addend},
                  {halves()});
    }
    case Pair::Kind::Rounded: return call("pair_of_floats", {own.dtype}, {value(low), value(high)});
    case Pair::Kind::Arithmetic:
      return call(text("pair_", info(own.op).name), {own.dtype}, {pair(own.pairs[0]), pair(own.pairs[1])});
    case Pair::Kind::Masked: return call("masked_pair", {pair(own.pairs[0]), value(low), value(high)});
  }
  fail(ErrorKind::Internal, "internal error: a pair has no expression");
}

Block FragmentLowering::compute(const std::string& stem, const Expr& entry, int pairs_per_row,
                                const Target& target) {
  start(stem, entry);
  for (int product = 0; product < length(fragment_.results); ++product) {
    const std::vector<int>& results = fragment_.results[product];
    for (int k = 0; k < length(results); ++k) {
      const Expr result = pair(results[k]);
      block_ += Assign{target(product, k / pairs_per_row, k % pairs_per_row), result};
    }
  }
  return std::exchange(block_, {});
}

Block FragmentLowering::compute_elements(const std::string& stem, const Expr& entry, const ByTerm& sum,
                                         const ByTerm& target) {
  start(stem, entry);
  for (InstructionId id = 0; id < length(fragment_.values); ++id) {
    const Instruction& own = fragment_.values[id];
    if (own.kind == InstructionKind::Reduce) values_[id] = sum(static_cast<int>(own.index.constant()));
  }
  for (int term = 0; term < length(fragment_.elements); ++term) {
    const Expr element = value(fragment_.elements[term]);
    block_ += Assign{target(term), element};
  }
  return std::exchange(block_, {});
}

Block FragmentLowering::accumulate(const std::string& stem, const Expr& entry, const Instruction& statistic,
                                   const Expr& total) {
  start(stem, entry);
  for (auto term = fragment_.elements.begin(); term != fragment_.elements.end();) {
    const Expr first = value(*term++);
    const Expr next = statistic.sums_products ? call_op(Op::Fma, {first, value(*term++), total})
                                              : call_op(statistic.op, {total, first});
    block_ += Assign{total, next};
  }
  return std::exchange(block_, {});
}

}  // namespace fusewright
