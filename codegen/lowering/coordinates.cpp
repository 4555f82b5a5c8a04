// The index arithmetic of a tile. scheduler/tile.h gives the order of its levels.
#include "codegen/lowering/coordinates.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "scheduler/tiling/access_strategy.h"

namespace fusewright {
namespace {

// Nearly every expression uses these, so each is built once.
const Expr& loop_variable(int variable) {
  static_assert(kMaxDimensions == 4);
  static const std::array variables = {var("u0"), var("v0"), var("u1"), var("v1"),
                                       var("u2"), var("v2"), var("u3"), var("v3")};
  return variables.at(variable);
}

// From the outermost loop in: the slots of all dimensions, then their vector elements.
std::vector<int> loop_order(LoopSet levels) {
  std::vector<int> variables;
  for (const auto variable_of : {slot_variable, element_variable}) {
    for (int d = kMaxDimensions - 1; d >= 0; --d) {
      if (contains(levels, variable_of(d))) variables.push_back(variable_of(d));
    }
  }
  return variables;
}

// An empty factor stands for 0, and stays empty.
Expr times(const Expr& factor, int64_t number) {
  return number == 1 || factor.empty() ? factor : factor * number;
}

}  // namespace

Coordinates::Coordinates(const Body& body, Parameters& parameters)
    : domain_(*body.domain), tile_(body.tile), parameters_(parameters), vectors_(domain_, tile_) {}

// The outermost extent is a parameter under static shapes too, so that a new batch size compiles nothing.
bool Coordinates::has_dynamic_extent(int dim) const {
  return parameters_.is_dynamic() || dim == domain_.rank() - 1;
}

bool Coordinates::has_blocks(int dim) const {
  return !contains(domain_.cluster_local_dims(), dim) &&
         (has_dynamic_extent(dim) || tile_.splits[dim].grid > 1);
}

Expr Coordinates::block_along(int dim) const { return has_blocks(dim) ? var("block", dim) : Expr(); }

Expr Coordinates::thread_along(int dim) const {
  return tile_.splits[dim].team() > 1 ? var("thread", dim) : Expr();
}

Expr Coordinates::vector_element(int dim) { return dim < 0 ? 0 : loop_variable(element_variable(dim)); }

int64_t Coordinates::vector_count(int dim) const { return domain_.extents[dim] / tile_.splits[dim].vector; }

// The blocks of a cluster interleave their slots, except with staging, where each needs a contiguous range.
// The rows of a scatter are not interleaved at all.
int Coordinates::slot_stride(int dim) const {
  if (dim == 1 && has_adjacent_rows(domain_, tile_)) return 1;
  return tile_.staged.any() ? tile_.splits[dim].threads : tile_.splits[dim].team();
}

Expr Coordinates::extent(int dim) {
  return parameters_.size(text("length", dim, '_'), domain_.extents[dim], has_dynamic_extent(dim));
}

Expr Coordinates::row_length() { return parameters_.size("row", domain_.extents[0], has_dynamic_extent(0)); }

void Coordinates::declare(Block& block, const Expr& block_number) {
  const DType type = parameters_.index_type();
  Expr rest = cast(type, block_number);
  int last = -1;
  for (int d = 0; d < domain_.rank(); ++d) last = has_blocks(d) ? d : last;
  for (int d = 0; d < domain_.rank(); ++d) {
    declare_thread(block, d);
    if (!has_blocks(d)) continue;
    const int64_t grid = tile_.splits[d].grid;
    block += Let{type, block_along(d), d == last ? rest : parameters_.modulo(rest, grid)};
    if (d != last) rest = parameters_.quotient(rest, grid);
  }
  for (int d = domain_.rank() - 1; d >= 0; --d) {
    if (d == 0 && tile_.peels) {
      const int width = tile_.splits[0].vector;
      const Index& prologue = vectors_.prologue();
      block += Let{type, var("prologue"),
                   prologue.is_constant() ? prologue.constant()
                                          : -parenthesized(index(vectors_.row_start())) & (width - 1)};
      block += Let{type, var("vectors"), call("quotient", {row_length() - var("prologue"), width})};
    }
    if (d != tile_.serial) declare_coordinate(block, d, block_along(d));
  }
}

void Coordinates::declare_thread(Block& block, int dim) {
  const Split& split = tile_.splits[dim];
  if (split.team() == 1) return;
  int inner = 1;
  for (int d = 0; d < dim; ++d) inner *= tile_.splits[d].threads;
  Expr thread;
  if (split.cluster > 1)
    thread = times(block_index() % split.cluster, split.threads * (tile_.staged.any() ? split.unroll : 1));
  if (split.threads > 1) {
    const Expr outer = inner > 1 ? thread_index() / inner : thread_index();
    thread += inner * split.threads < tile_.threads() ? outer % split.threads : outer;
  }
  block += Let{DType::Int32, thread_along(dim), thread};
}

void Coordinates::declare_coordinate(Block& block, int dim, const Expr& tile_number) {
  const Split& split = tile_.splits[dim];
  const DType type = parameters_.index_type();
  const Expr i = var('i', dim);
  const Expr own = times(thread_along(dim), dim == 1 && has_adjacent_rows(domain_, tile_) ? split.unroll : 1);
  block += Let{type, i, (times(tile_number, int64_t{split.team()} * split.unroll) + own).or_zero()};
  if (tile_.staged.any()) {
    Expr first = times(tile_number, split.per_iteration());
    if (split.cluster > 1)
      first += times(cast(DType::Int32, block_index() % split.cluster), split.per_block());
    block += Let{type, origin(dim), first.or_zero()};
  }
  if (dim == 0 && tile_.peels)
    block += Let{type, var("peeled"), conditional(i < var("prologue"), i, i + var("vectors") * split.vector)};
}

void Coordinates::declare_step(Block& block, const Expr& step) {
  declare_coordinate(block, tile_.serial, step);
}

// A grid-stride loop, where the serial dimension is also split over blocks.
Serial Coordinates::serial_loop() {
  const int d = tile_.serial;
  const Split& split = tile_.splits[d];
  const int64_t steps = ceil_div(vector_count(d), int64_t{split.team()} * split.unroll);
  return {parameters_.index_type(), var("step"), block_along(d).or_zero(),
          parameters_.size("steps", steps, true),
          has_blocks(d) ? parameters_.size("grid", split.grid, true) : 1};
}

int Coordinates::loop_count(int variable, Part part) const {
  const int d = variable / 2;
  if (d == 0 && part == Part::Peeled) return 1;
  return variable == slot_variable(d) ? tile_.splits[d].unroll : tile_.splits[d].vector;
}

Nest Coordinates::nest_over(DimSet dims, Part part) const {
  Nest nest{0, contains(dims, 0) ? part : Part::Main};
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(dims, d)) continue;
    nest.levels |= slot_level(d) | (loop_count(element_variable(d), part) > 1 ? element_level(d) : 0);
  }
  return nest;
}

LoopSet Coordinates::levels_of(const Index& tiled) {
  LoopSet levels = 0;
  tiled.for_each_variable([&](const Atom& atom) {
    if (atom.variable < kDataVariable)
      levels |= atom.variable < kPrologueVariable ? dim_bit(atom.variable) : slot_level(0);
  });
  return levels;
}

int Coordinates::entries(const Nest& nest) const {
  int count = 1;
  for (LoopSet rest = nest.levels; rest != 0; rest &= rest - 1)
    count *= loop_count(std::countr_zero(rest), nest.part);
  return count;
}

Expr Coordinates::entry(const Nest& nest, FlippedBits flipped) const {
  Expr sum;
  int stride = entries(nest);
  for (const int variable : loop_order(nest.levels)) {
    const int count = loop_count(variable, nest.part);
    stride /= count;
    const Expr& own = loop_variable(variable);
    if (count > 1)
      sum += times(variable == flipped.variable ? call("op_bit_xor", {own, flipped.mask}) : own, stride);
  }
  return sum.or_zero();
}

Block Coordinates::loops(const Nest& nest, Block body, LoopSet descending) const {
  const std::vector<int> order = loop_order(nest.levels);
  for (auto variable = order.rbegin(); variable != order.rend() && !body.empty(); ++variable) {
    const int count = loop_count(*variable, nest.part);
    if (count == 1) continue;
    Block outer;
    outer += Unrolled{loop_variable(*variable), count, std::move(body), contains(descending, *variable)};
    body = std::move(outer);
  }
  return body;
}

Expr Coordinates::slot_coordinate(int dim, Part part) const {
  if (loop_count(slot_variable(dim), part) == 1) return var('i', dim);
  return parenthesized(var('i', dim) + times(loop_variable(slot_variable(dim)), slot_stride(dim)));
}

// The term with its coefficient's magnitude, negated if `is_negated`.
Expr Coordinates::term(const Term& term, bool is_negated, const DataVariables& data) {
  const Atom& atom = term.atom;
  const int64_t scale = std::abs(term.coefficient);
  bool is_literal = scale == 1;  // under dynamic shapes too: the scale comes from the tile, not from a size
  bool is_folded = false;
  Expr factor;
  if (!atom.is_variable()) {
    // A quotient of vector elements alone is a constant once the loops are unrolled, and needs no helper.
    is_folded = true;
    atom.base->for_each_variable([&](const Atom& inner) {
      is_folded &= inner.variable < kPrologueVariable && inner.variable % 2 == 1;
    });
    factor = index(*atom.base, data);
    if (is_folded && factor.as<Expr::Binary>() != nullptr) factor = parenthesized(factor);
    if (!is_folded && atom.divisor != 1) factor = parameters_.quotient(factor, atom.divisor);
    if (!is_folded && atom.modulus != 0) factor = parameters_.modulo(factor, atom.modulus);
  } else if (atom.variable >= kDataVariable) {
    factor = data(atom.variable - kDataVariable);
  } else if (atom.variable >= kPrologueVariable) {
    factor = var(atom.variable == kPrologueVariable ? "prologue" : "peeled");
  } else if (const int d = atom.variable / 2; atom.variable == slot_variable(d)) {
    factor = slot_coordinate(d, Part::Main);
    is_literal |= term.coefficient == tile_.splits[d].vector;
  } else {
    factor = vector_element(d);
  }
  if (is_negated) factor = -factor;  // C's division truncates, so the sign may go first
  if (is_folded && atom.divisor != 1) factor = factor / atom.divisor;
  if (is_folded && atom.modulus != 0) factor = factor % atom.modulus;
  return is_literal ? times(factor, scale) : factor * parameters_.size("stride", scale);
}

Expr Coordinates::index(const Index& tiled, const DataVariables& data) {
  Expr sum;
  for (int k = length(tiled.terms()) - 1; k >= 0; --k) {
    const Term& next = tiled.terms()[k];
    const bool subtracts = next.coefficient < 0 && !sum.empty();
    sum = subtracts ? sum - term(next, false, data) : sum + term(next, next.coefficient < 0, data);
  }
  if (tiled.constant() == 0) return sum.or_zero();
  const Expr offset = parameters_.size("offset", std::abs(tiled.constant()));
  if (tiled.constant() > 0) return sum + offset;
  return sum.empty() ? -offset : sum - offset;
}

Expr Coordinates::in_range(const Nest& nest) {
  Expr all;
  for (int d = domain_.rank() - 1; d >= 0; --d) {
    if ((nest.levels & slot_level(d)) == 0) continue;
    const int64_t slots = int64_t{tile_.splits[d].team()} * tile_.splits[d].unroll;
    if (d == 0 && nest.part == Part::Peeled) {
      all = all && var("peeled") < row_length();
    } else if (d == 0 && tile_.peels) {
      all = all && slot_coordinate(d, nest.part) < var("vectors");
    } else if (slots > 1 && (has_dynamic_extent(d) || vector_count(d) % slots != 0)) {
      const Expr vectors = parameters_.size(text("extent", d, '_'), vector_count(d), has_dynamic_extent(d));
      all = all && slot_coordinate(d, nest.part) < vectors;
    }
  }
  return all;
}

Expr Coordinates::is_first(DimSet threads_along, DimSet blocks_along) const {
  Expr all;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (contains(threads_along, d) && tile_.splits[d].team() > 1) all = all && equal(thread_along(d), 0);
    if (contains(blocks_along, d) && has_blocks(d)) all = all && equal(block_along(d), 0);
  }
  return all;
}

Expr Coordinates::partial_offset(const Instruction& store) {
  Expr offset;
  int64_t stride = store.limit;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(store.reduced_dims, d) || !has_blocks(d)) continue;
    offset += block_along(d) * parameters_.size("partial_stride", stride, true);
    stride *= tile_.splits[d].grid;
  }
  return offset;
}

}  // namespace fusewright
