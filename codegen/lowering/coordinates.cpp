#include "codegen/lowering/coordinates.h"

#include <algorithm>

#include "ir/support/text.h"

namespace fusewright {
namespace {

std::string loop_variable(int variable) { return text(variable % 2 == 0 ? 'u' : 'v', variable / 2); }

// Slots from the outermost dimension in, then lanes likewise.
std::vector<int> loop_order(Levels levels) {
  std::vector<int> variables;
  for (const auto variable_of : {slot_variable, element_variable}) {
    for (int d = kMaxDimensions - 1; d >= 0; --d) {
      if (contains(levels, variable_of(d))) variables.push_back(variable_of(d));
    }
  }
  return variables;
}

std::string times(const std::string& factor, int64_t number) {
  return number == 1 ? factor : text(factor, " * ", number);
}

}  // namespace

std::string all_of(std::initializer_list<std::string> conditions) {
  std::vector<std::string> real = conditions;
  std::erase(real, "");
  return join(real, " && ");
}

void append_guarded(Block& block, const std::string& condition, Block body) {
  if (condition.empty()) {
    std::ranges::move(body, std::back_inserter(block));
  } else {
    block.push_back({Guarded{condition, std::move(body)}});
  }
}

Coordinates::Coordinates(const Body& body, Parameters& parameters)
    : domain_(*body.domain), tile_(body.tile), parameters_(parameters), vectors_(domain_, tile_) {}

// The outermost extent is a parameter in both forms, so that a new batch size compiles nothing.
bool Coordinates::is_open(int dim) const { return parameters_.is_dynamic() || dim == domain_.rank() - 1; }

bool Coordinates::has_blocks(int dim) const {
  return !contains(domain_.cluster_local_dims(), dim) && (is_open(dim) || tile_.splits[dim].grid > 1);
}

int64_t Coordinates::vector_count(int dim) const { return domain_.extents[dim] / tile_.splits[dim].vector; }

// Where the tile relays, each block of a cluster takes one stretch, and not every few threads' worth.
int Coordinates::slot_stride(int dim) const {
  return tile_.uses_staging ? tile_.splits[dim].threads : tile_.splits[dim].team();
}

std::string Coordinates::extent(int dim) {
  return parameters_.size(text("length", dim, '_'), domain_.extents[dim], is_open(dim));
}

void Coordinates::declare(Block& block, const std::string& block_number) {
  const std::string type = parameters_.index_type();
  std::string rest = text(type, '(', block_number, ')');
  int last = -1;
  for (int d = 0; d < domain_.rank(); ++d) last = has_blocks(d) ? d : last;
  for (int d = 0; d < domain_.rank(); ++d) {
    declare_thread(block, d);
    if (!has_blocks(d)) continue;
    const int64_t grid = tile_.splits[d].grid;
    block.push_back({Declare{Storage::Constant, type, text("block", d),
                             d == last ? rest : parameters_.modulo(rest, grid)}});
    if (d != last) rest = parameters_.quotient(rest, grid);
  }
  for (int d = domain_.rank() - 1; d >= 0; --d) {
    if (d == 0 && tile_.peels) {
      const int width = tile_.splits[0].vector;
      const Index& head = vectors_.head();
      block.push_back(
          {Declare{Storage::Constant, type, "head",
                   head.is_constant() ? text(head.constant())
                                      : text("-(", print(vectors_.row_start()), ") & ", width - 1)}});
      block.push_back({Declare{Storage::Constant, type, "vectors",
                               text("quotient(", parameters_.size("row", domain_.extents[0], is_open(0)),
                                    " - head, ", width, ')')}});
    }
    if (d != tile_.serial) declare_coordinate(block, d, has_blocks(d) ? text("block", d) : "");
  }
}

void Coordinates::declare_thread(Block& block, int dim) {
  const Split& split = tile_.splits[dim];
  if (split.team() == 1) return;
  int inner = 1;
  for (int d = 0; d < dim; ++d) inner *= tile_.splits[d].threads;
  std::vector<std::string> parts;
  if (split.cluster > 1) {
    parts.push_back(
        times(text("blockIdx.x % ", split.cluster), split.threads * (tile_.uses_staging ? split.unroll : 1)));
  }
  if (split.threads > 1) {
    parts.push_back(text("threadIdx.x", inner > 1 ? text(" / ", inner) : "",
                         inner * split.threads < tile_.threads() ? text(" % ", split.threads) : ""));
  }
  block.push_back({Declare{Storage::Constant, "int", text("thread", dim), join(parts, " + ")}});
}

void Coordinates::declare_coordinate(Block& block, int dim, const std::string& tile_number) {
  const Split& split = tile_.splits[dim];
  const std::string type = parameters_.index_type();
  std::vector<std::string> parts;
  if (!tile_number.empty()) parts.push_back(times(tile_number, int64_t{split.team()} * split.unroll));
  if (split.team() > 1) parts.push_back(text("thread", dim));
  block.push_back(
      {Declare{Storage::Constant, type, text('i', dim), parts.empty() ? "0" : join(parts, " + ")}});
  if (tile_.uses_staging) {
    parts.clear();
    if (!tile_number.empty()) parts.push_back(times(tile_number, split.per_step()));
    if (split.cluster > 1)
      parts.push_back(times(text("int(blockIdx.x % ", split.cluster, ')'), split.per_block()));
    block.push_back(
        {Declare{Storage::Constant, type, text("origin", dim), parts.empty() ? "0" : join(parts, " + ")}});
  }
  if (dim == 0 && tile_.peels) {
    block.push_back(
        {Declare{Storage::Constant, type, "end", text("i0 < head ? i0 : i0 + vectors * ", split.vector)}});
  }
}

void Coordinates::declare_step(Block& block, const std::string& step) {
  declare_coordinate(block, tile_.serial, step);
}

Serial Coordinates::serial_loop() {
  const int d = tile_.serial;
  const Split& split = tile_.splits[d];
  const int64_t steps = ceil_div(vector_count(d), int64_t{split.team()} * split.unroll);
  return {parameters_.index_type(), "step", has_blocks(d) ? text("block", d) : "0",
          parameters_.size("steps", steps, true),
          has_blocks(d) ? parameters_.size("shares", split.grid, true) : "1"};
}

int Coordinates::loop_count(int variable, Part part) const {
  const int d = variable / 2;
  if (d == 0 && part == Part::Ends) return 1;
  return variable == slot_variable(d) ? tile_.splits[d].unroll : tile_.splits[d].vector;
}

Nest Coordinates::nest_over(DimSet dims, Part part) const {
  Nest nest{0, contains(dims, 0) ? part : Part::Body};
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(dims, d)) continue;
    nest.levels |= slot_level(d) | (loop_count(element_variable(d), part) > 1 ? lane_level(d) : 0);
  }
  return nest;
}

Levels Coordinates::levels_of(const Index& tiled) {
  Levels levels = 0;
  tiled.for_each_variable([&](const Atom& atom) {
    if (atom.variable < kDataVariable)
      levels |= atom.variable < kPrologueVariable ? dim_bit(atom.variable) : slot_level(0);
  });
  return levels;
}

int Coordinates::elements(const Nest& nest) const {
  int count = 1;
  for (const int variable : loop_order(nest.levels)) count *= loop_count(variable, nest.part);
  return count;
}

std::string Coordinates::element(const Nest& nest) const {
  std::vector<std::string> parts;
  int stride = elements(nest);
  for (const int variable : loop_order(nest.levels)) {
    const int count = loop_count(variable, nest.part);
    stride /= count;
    if (count > 1) parts.push_back(times(loop_variable(variable), stride));
  }
  return parts.empty() ? "0" : join(parts, " + ");
}

void Coordinates::append_loops(Block& block, const Nest& nest, Block body) const {
  const std::vector<int> order = loop_order(nest.levels);
  for (auto variable = order.rbegin(); variable != order.rend() && !body.empty(); ++variable) {
    const int count = loop_count(*variable, nest.part);
    if (count == 1) continue;
    Statement loop{Unrolled{loop_variable(*variable), count, std::move(body)}};
    body = {};
    body.push_back(std::move(loop));
  }
  append_guarded(block, "", std::move(body));
}

std::string Coordinates::lane(int dim) { return loop_variable(element_variable(dim)); }

std::string Coordinates::slot(int dim, Part part) const {
  if (loop_count(slot_variable(dim), part) == 1) return text('i', dim);
  return text("(i", dim, " + ", times(loop_variable(slot_variable(dim)), slot_stride(dim)), ')');
}

std::string Coordinates::print_term(const Term& term, const DataNames& data) {
  const Atom& atom = term.atom;
  std::string factor;
  bool is_structural = std::abs(term.coefficient) == 1;
  if (!atom.is_variable()) {
    factor = print(*atom.base, data);
    // A digit of the lanes alone folds away once the loops are unrolled, in either form.
    bool folds = true;
    atom.base->for_each_variable(
        [&](const Atom& inner) { folds &= inner.variable < kPrologueVariable && inner.variable % 2 == 1; });
    if (folds && factor.find(' ') != std::string::npos) factor = text('(', factor, ')');
    if (atom.divisor != 1)
      factor = folds ? text(factor, " / ", atom.divisor) : parameters_.quotient(factor, atom.divisor);
    if (atom.modulus != 0)
      factor = folds ? text(factor, " % ", atom.modulus) : parameters_.modulo(factor, atom.modulus);
  } else if (atom.variable >= kDataVariable) {
    factor = data(atom.variable - kDataVariable);
  } else if (atom.variable >= kPrologueVariable) {
    factor = atom.variable == kPrologueVariable ? "head" : "end";
  } else if (const int d = atom.variable / 2; atom.variable == slot_variable(d)) {
    factor = slot(d, Part::Body);
    is_structural |= term.coefficient == tile_.splits[d].vector && term.coefficient > 1;
  } else {
    factor = lane(d);
  }
  const int64_t size = std::abs(term.coefficient);
  return is_structural ? times(factor, size) : text(factor, " * ", parameters_.size("stride", size));
}

std::string Coordinates::print(const Index& tiled, const DataNames& data) {
  std::string out;
  const auto add = [&](int64_t sign, const std::string& part) {
    out += out.empty() ? text(sign < 0 ? "-" : "", part) : text(sign < 0 ? " - " : " + ", part);
  };
  for (int k = length(tiled.terms()) - 1; k >= 0; --k) {
    add(tiled.terms()[k].coefficient, print_term(tiled.terms()[k], data));
  }
  if (tiled.constant() != 0) add(tiled.constant(), parameters_.size("offset", std::abs(tiled.constant())));
  return out.empty() ? "0" : out;
}

std::string Coordinates::in_range(const Nest& nest) {
  std::vector<std::string> conditions;
  for (int d = domain_.rank() - 1; d >= 0; --d) {
    if ((nest.levels & slot_level(d)) == 0) continue;
    const int64_t slots = int64_t{tile_.splits[d].team()} * tile_.splits[d].unroll;
    if (d == 0 && nest.part == Part::Ends) {
      conditions.push_back("end < " + parameters_.size("row", domain_.extents[0], is_open(0)));
    } else if (d == 0 && tile_.peels) {
      conditions.push_back(slot(d, nest.part) + " < vectors");
    } else if (slots > 1 && (is_open(d) || vector_count(d) % slots != 0)) {
      conditions.push_back(text(slot(d, nest.part), " < ",
                                parameters_.size(text("extent", d, '_'), vector_count(d), is_open(d))));
    }
  }
  return join(conditions, " && ");
}

std::string Coordinates::is_first(DimSet threads_along, DimSet blocks_along) const {
  std::vector<std::string> conditions;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (contains(threads_along, d) && tile_.splits[d].team() > 1)
      conditions.push_back(text("thread", d, " == 0"));
    if (contains(blocks_along, d) && has_blocks(d)) conditions.push_back(text("block", d, " == 0"));
  }
  return join(conditions, " && ");
}

std::string Coordinates::partial_offset(const Instruction& store) {
  std::string out;
  int64_t stride = store.limit;
  for (int d = 0; d < domain_.rank(); ++d) {
    if (!contains(store.across, d) || !has_blocks(d)) continue;
    out += text(" + block", d, " * ", parameters_.size("slab", stride, true));
    stride *= tile_.splits[d].grid;
  }
  return out;
}

}  // namespace fusewright
