// Node construction, with the simplifications that are applied as each node is added.
#include "ir/builder.h"

#include <algorithm>

#include "ir/address.h"
#include "ir/support/error.h"

namespace fusewright {
namespace {

// Composing reshapes whose sizes share no factors makes index expressions grow exponentially. Views whose
// composition would have more atoms than this stay separate nodes.
constexpr int kMaxComposedComplexity = 48;
// A concatenation of more operands is built as a tree, so that no single node is too large for a kernel.
constexpr int kMaxConcatOperands = 32;

// Whether CSE may merge the node with an equal one. It may not if the node has effects or its own memory.
bool is_shareable(const Node& node) {
  if (node.is<Store>()) return !node.as<Store>().fresh;
  return !node.is<Input>() && !node.is<Opaque>() && !node.is<Scatter>();
}

int complexity(const Indices& indices) {
  int atoms = 0;
  for (const Index& index : indices) atoms += index.complexity();
  return atoms;
}

// Finds strides for the view's operand under which the view has `strides`, if there are any. It guesses each
// stride from the index expressions, then verifies the guess.
std::optional<Shape> strides_through(const Node& view, const Shape& operand_sizes, const Shape& strides) {
  const Indices& source = view.as<View>().source;
  if (view.elements() != element_count(operand_sizes)) return std::nullopt;
  Shape guess = row_major_strides(operand_sizes);
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const std::span<const Term> terms = source[axis].terms();
    const auto unit = std::ranges::find(terms, 1, &Term::coefficient);
    if (unit == terms.end()) continue;
    // Advancing by 1 along the operand's axis advances the digit's base by `divisor`.
    const Index base = unit->atom.is_variable() ? Index::of(unit->atom) : *unit->atom.base;
    int64_t nearest = 0;
    for (const auto& [atom, coefficient] : base.terms()) {
      if (!atom.is_variable() || coefficient > unit->atom.divisor || coefficient <= nearest) continue;
      nearest = coefficient;
      guess[axis] = strides[atom.variable] * unit->atom.divisor / coefficient;
    }
  }
  const bool agrees = linear_offset(source, guess) == linear_offset(axis_variables(view.shape), strides);
  if (!agrees || may_overlap_itself(operand_sizes, guess)) return std::nullopt;
  return guess;
}

// Sorts the axes and drops those of size 1. Gives the sizes after reducing them.
Shape reduced_shape(Shape sizes, std::vector<int>& axes) {
  std::erase_if(axes, [&](int axis) { return sizes.at(axis) == 1; });
  std::ranges::sort(axes);
  for (const int axis : axes) sizes[axis] = 1;
  return sizes;
}

}  // namespace

NodeId Builder::add(Node node) {
  const NodeId id = graph_.size();
  if (is_shareable(node)) {
    const NodeId known =
        shared_.find_or_add(node.hash(), id, [&](NodeId other) { return graph_[other] == node; });
    if (known != id) return known;
  }
  if (auto* input = std::get_if<Input>(&node.operation)) {
    input->position = length(graph_.inputs);
    graph_.inputs.push_back(id);
  }
  node.origin = origin_;
  graph_.nodes.push_back(std::move(node));
  return id;
}

NodeId Builder::input(DType type, const Shape& sizes, Input facts) {
  return add({std::move(facts), type, sizes, {}});
}

NodeId Builder::input(DType type, const Shape& sizes) {
  return input(type, sizes, {.strides = row_major_strides(sizes)});
}

NodeId Builder::constant(Scalar value, DType type, const Shape& sizes, bool from_sizes) {
  const DType wide = is_encoded(type) && is_integer(type) ? DType::Int64 : real_type(compute_type(type));
  const NodeId id = add({Constant{value.converted(compute_type(type)), from_sizes}, wide, sizes, {}});
  return wide == type ? id : add({Cast{}, type, sizes, {id}});
}

NodeId Builder::constant_like(NodeId model, Scalar value) {
  return constant(value, dtype(model), shape(model));
}

NodeId Builder::iota(int64_t count) {
  return count == 0 ? empty(DType::Int64, {0}) : add({Iota{}, DType::Int64, {count}, {}});
}

NodeId Builder::random(NodeId seed, NodeId stream, const Shape& sizes) {
  if (element_count(sizes) == 0) return empty(DType::Int32, sizes);
  return add({Random{}, DType::Int32, sizes, {seed, stream}});
}

NodeId Builder::map(Op op, std::vector<NodeId> operands) {
  ensure(length(operands) == info(op).arity, info(op).name, " got ", operands.size(), " operands");
  const DType operand_type = dtype(operands.back());
  Shape sizes = shape(operands.back());
  ensure(accepts(op, operand_type), info(op).name, " does not take ", name_of(operand_type));
  for (size_t k = 0; k < operands.size(); ++k) {
    const DType expected = op == Op::Where && k == 0 ? DType::Bool : operand_type;
    ensure(dtype(operands[k]) == expected && graph_[operands[k]].shape == sizes, "the operands of ",
           info(op).name, " differ in type or shape");
  }
  const DType type = result_type(op, operand_type);
  return element_count(sizes) == 0 ? empty(type, sizes)
                                   : add({Map{op}, type, std::move(sizes), std::move(operands)});
}

NodeId Builder::cast(NodeId value, DType type) {
  const Node& node = graph_[value];
  if (node.dtype == type) return value;
  if (node.elements() == 0) return empty(type, shape(value));
  const bool widened =
      node.is<Cast>() && !node.as<Cast>().reinterpret && is_narrow_float(dtype(node.operands[0]));
  if (widened && dtype(node.operands[0]) == type) return node.operands[0];
  const bool is_narrow = is_narrow_float(node.dtype) || is_narrow_float(type);
  if (is_narrow && node.dtype != DType::Float32 && type != DType::Float32) {
    return cast(cast(value, DType::Float32), type);
  }
  if (node.is<Constant>()) {
    return constant(node.as<Constant>().value, type, shape(value), node.as<Constant>().from_sizes);
  }
  return add({Cast{}, type, node.shape, {value}});
}

NodeId Builder::reinterpret(NodeId value, DType type) {
  if (dtype(value) == type) return value;
  if (graph_[value].elements() == 0) return empty(type, shape(value));
  return add({Cast{.reinterpret = true}, type, shape(value), {value}});
}

NodeId Builder::view(NodeId value, const Shape& sizes, Indices source) {
  const Node& node = graph_[value];
  if (sizes == node.shape && is_identity(source, sizes)) return value;
  if (element_count(sizes) == 0) return empty(node.dtype, sizes);
  if (node.is<Constant>()) return add({node.operation, node.dtype, sizes, {}});
  if (node.is<View>()) {
    Indices composed = substitute(node.as<View>().source, source);
    if (complexity(composed) <= kMaxComposedComplexity)
      return view(node.operands[0], sizes, std::move(composed));
  }
  return add({View{std::move(source)}, node.dtype, sizes, {value}});
}

NodeId Builder::broadcast(NodeId value, const Shape& sizes) {
  const Shape& own = graph_[value].shape;
  const int added = length(sizes) - length(own);
  ensure(added >= 0, "a broadcast lowers the rank");
  for (int axis = 0; axis < length(own); ++axis) {
    ensure(own[axis] == 1 || own[axis] == sizes[added + axis], "a broadcast changes a size that is not 1");
  }
  return view(value, sizes, axis_variables(own, added));
}

NodeId Builder::reshape(NodeId value, const Shape& sizes) {
  const Shape& own = graph_[value].shape;
  ensure(element_count(own) == element_count(sizes), "a reshape changes the number of elements");
  if (own == sizes) return value;
  if (element_count(sizes) == 0) return empty(dtype(value), sizes);
  const auto [known, is_new] = reshapes_.try_emplace({own, sizes});
  if (is_new) known->second = unflatten(linear_offset(axis_variables(sizes), row_major_strides(sizes)), own);
  return view(value, sizes, known->second);
}

NodeId Builder::permute(NodeId value, const std::vector<int>& order) {
  const Shape& own = graph_[value].shape;
  Shape sizes;
  sizes.reserve(own.size());
  Indices source(own.size());
  for (const int axis : order) {
    source[axis] = Index::variable(length(sizes), own[axis]);
    sizes.push_back(own[axis]);
  }
  return view(value, sizes, std::move(source));
}

NodeId Builder::slice(NodeId value, int axis, int64_t start, int64_t count, int64_t step) {
  Shape sizes = shape(value);
  const int64_t last = start + (count - 1) * step;
  ensure(count == 0 || (std::min(start, last) >= 0 && std::max(start, last) < sizes[axis]),
         "a slice leaves its tensor");
  sizes[axis] = count;
  Indices source = axis_variables(sizes);
  source[axis] = source[axis] * step + start;
  return view(value, sizes, std::move(source));
}

NodeId Builder::concat(const std::vector<NodeId>& operands, int axis) {
  Shape sizes = shape(operands.at(0));
  sizes[axis] = 0;
  std::vector<NodeId> nonempty;
  for (const NodeId operand : operands) {
    sizes[axis] += graph_[operand].shape[axis];
    if (graph_[operand].elements() > 0) nonempty.push_back(operand);
  }
  if (nonempty.empty()) return empty(dtype(operands[0]), sizes);
  if (nonempty.size() == 1) return nonempty[0];
  if (length(nonempty) <= kMaxConcatOperands) return add({Concat{axis}, dtype(operands[0]), sizes, nonempty});
  std::vector<NodeId> groups;
  for (int first = 0; first < length(nonempty); first += kMaxConcatOperands) {
    const int last = std::min(first + kMaxConcatOperands, length(nonempty));
    groups.push_back(concat({nonempty.begin() + first, nonempty.begin() + last}, axis));
  }
  return concat(groups, axis);
}

NodeId Builder::gather(NodeId source, const std::vector<NodeId>& indices, const Gather& how) {
  const Shape sizes = shape(indices.at(0));
  if (element_count(sizes) == 0) return empty(dtype(source), sizes);
  if (graph_[source].elements() == 0)
    fail(ErrorKind::Index, "every index is out of range of an empty tensor");
  std::vector<NodeId> operands = {source};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add({how, dtype(source), sizes, operands});
}

// Built as an identity gather whose extra index is 0 where the condition holds, and out of range elsewhere.
// That reuses the bounds check of gathers.
NodeId Builder::checked(NodeId value, NodeId holds, std::string failure) {
  const NodeId index = cast(map(Op::BitNot, {holds}), DType::Int64);
  return gather(value, {index}, {axis_variables(shape(value)), {1}, std::move(failure)});
}

NodeId Builder::scatter(NodeId base, NodeId updates, const std::vector<NodeId>& indices, const Scatter& how) {
  if (graph_[updates].elements() == 0) return base;
  if (graph_[base].elements() == 0) fail(ErrorKind::Index, "every index is out of range of an empty tensor");
  const Shape sizes = shape(base);
  // Always a fresh Store, since the scatter modifies this memory in place.
  const NodeId memory = add({Store{.strides = row_major_strides(sizes)}, dtype(base), sizes, {base}});
  std::vector<NodeId> operands = {memory, updates};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add({how, dtype(base), sizes, operands});
}

NodeId Builder::reduce(Reducer reducer, NodeId value, std::vector<int> axes) {
  const Shape sizes = reduced_shape(shape(value), axes);
  const DType type = dtype(value);
  if (graph_[value].elements() == 0)
    return constant(identity_of(combiner_of(reducer).combine, type), type, sizes);
  if (axes.empty()) {
    // A sum starts from +0, which clears the sign of a lone -0.
    const bool clears_zero = reducer == Reducer::Sum && is_floating(type);
    return clears_zero ? map(Op::Add, {value, constant_like(value, 0)}) : value;
  }
  return add({Reduce{reducer, std::move(axes)}, type, sizes, {value}});
}

std::pair<NodeId, NodeId> Builder::reduce_pair(Reduce how, const std::vector<NodeId>& operands) {
  const Combiner& combiner = how.combiner();
  const NodeId value = operands[0];
  const Shape sizes = reduced_shape(shape(value), how.axes);
  const DType type = dtype(value);
  const DType second_type = combiner.second_type(type);
  const bool is_empty = graph_[value].elements() == 0;
  if (!is_empty && !how.axes.empty()) {
    const NodeId both = add({std::move(how), type, sizes, operands});
    return {add({Result{0, {}}, type, sizes, {both}}), add({Result{1, {}}, second_type, sizes, {both}})};
  }
  // Each result has one element, or none.
  const NodeId first = reduce(plain_reducer(combiner.combine), value, how.axes);
  if (is_empty || combiner.finds_position) return {first, constant({}, second_type, sizes)};
  const NodeId statistic = combiner.statistic(*this, first, constant_like(first, 1));
  const NodeId second =
      combiner.term(*this, {.operands = operands, .statistic = statistic, .rate = how.rate});
  return {first, how.finishes ? combiner.finish(*this, first, second) : second};
}

NodeId Builder::scan(Op combine, NodeId value, int axis) {
  if (graph_[value].elements() == 0) return value;
  if (graph_[value].shape[axis] == 1) return combine == Op::Add ? reduce(Reducer::Sum, value, {}) : value;
  return add({Scan{combine, axis}, dtype(value), shape(value), {value}});
}

NodeId Builder::recurrence(NodeId factors, NodeId terms, int axis, bool reverse,
                           std::optional<NodeId> initial) {
  const Shape sizes = shape(terms);
  if (element_count(sizes) == 0) return terms;
  const NodeId zero = constant_like(terms, 0);
  if (sizes[axis] == 1) return map(Op::Fma, {factors, initial.value_or(zero), terms});
  if (initial) {
    const NodeId steps = view(iota(sizes[axis]), sizes, {Index::variable(axis, sizes[axis])});
    const NodeId first =
        constant(Scalar::integer(reverse ? sizes[axis] - 1 : 0), DType::Int64, sizes, reverse);
    const NodeId is_first = map(Op::Eq, {steps, first});
    terms = map(Op::Where, {is_first, map(Op::Fma, {factors, broadcast(*initial, sizes), terms}), terms});
    factors = map(Op::Where, {is_first, zero, factors});
  }
  return add({Scan{Op::Fma, axis, reverse}, dtype(terms), sizes, {factors, terms}});
}

NodeId Builder::segments(Op combine, NodeId values, NodeId splits) {
  const Shape sizes = {graph_[splits].elements() - 1, graph_[values].shape.at(1)};
  if (element_count(sizes) == 0) return empty(dtype(values), sizes);
  return add({Segments{combine}, dtype(values), sizes, {values, splits}});
}

RowExtents Builder::row_extents(NodeId splits, int64_t count, std::string_view operation) {
  const std::string failure = text(operation, ": row_splits decrease or are out of range");
  // iota[n] is n, so this gather returns its indices, and its bounds check validates them.
  const auto in_range = [&](NodeId numbers) {
    return gather(iota(count + 1), {numbers}, {{Index::variable(1, count + 1)}, {count + 1}, failure});
  };
  const NodeId wide = cast(splits, DType::Int64);
  const int64_t rows = graph_[splits].elements() - 1;
  const NodeId starts = in_range(slice(wide, 0, 0, rows));
  const NodeId ends = in_range(slice(wide, 0, 1, rows));
  return {starts, ends, in_range(map(Op::Sub, {ends, starts}))};
}

NodeId Builder::search(NodeId splits, int64_t count) {
  const DType type = graph_[splits].elements() < INT32_MAX ? DType::Int32 : DType::Int64;
  return count == 0 ? empty(type, {0}) : add({RowSearch{}, type, {count}, {splits}});
}

NodeId Builder::addressable(NodeId value) {
  return address_of(graph_, value) ? value : with_strides(value, row_major_strides(shape(value)));
}

NodeId Builder::opaque(Opaque call, const std::vector<NodeId>& operands) {
  std::vector<NodeId> arguments;
  arguments.reserve(operands.size());
  for (const NodeId operand : operands) arguments.push_back(addressable(operand));
  return add({std::move(call), DType::Object, {}, std::move(arguments)});
}

NodeId Builder::opaque_result(NodeId call, int position, DType type, const Shape& sizes,
                              const Shape& strides) {
  return add({Result{position, strides}, type, sizes, {call}});
}

NodeId Builder::store(NodeId value, const Shape& strides) {
  return add({Store{.strides = strides}, dtype(value), shape(value), {value}});
}

NodeId Builder::with_strides(NodeId value, const Shape& strides) {
  const auto address = address_of(graph_, value);
  if (address && same_layout(graph_[value].shape, address->strides, strides)) return value;
  const Node node = graph_[value];
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (strides[axis] != 0 || node.shape[axis] <= 1 || node.elements() == 0) continue;
    return broadcast(with_strides(slice(value, axis, 0, 1), strides), node.shape);
  }
  // Store the view's operand and not the view, so that the operand's other users can share the memory.
  if (node.is<View>() && !is_memory(graph_, node.operands[0]) && !graph_[node.operands[0]].is<View>()) {
    if (const auto inner = strides_through(node, shape(node.operands[0]), strides)) {
      const Node& operand = graph_[node.operands[0]];
      const NodeId stored = add({Store{*inner, false}, operand.dtype, operand.shape, node.operands});
      return add({node.operation, node.dtype, node.shape, {stored}});
    }
  }
  return add({Store{strides, false}, node.dtype, node.shape, {value}});
}

void Builder::store_into(NodeId input, NodeId value) {
  const Node target = graph_[input];
  ensure(target.dtype == dtype(value) && target.shape == shape(value), "a store does not fit its input");
  if (value == input || target.elements() == 0) return;
  const auto& facts = target.as<Input>();
  if (may_overlap_itself(target.shape, facts.strides)) {
    fail(ErrorKind::Value, "input ", facts.position, " is written in place, so its elements must not share ",
         "memory, but it has shape ", shape_text(target.shape), " and strides ", shape_text(facts.strides));
  }
  // The copy lets a fusion swap two inputs: both can be read before either is written.
  if (graph_[value].is<Input>())
    value = cast(map(Op::Copy, {cast(value, compute_type(target.dtype))}), target.dtype);
  add({Store{facts.strides, true, facts.position}, target.dtype, target.shape, {value}});
}

void Builder::output(NodeId value) {
  const NodeId stored = addressable(value);
  const auto address = address_of(graph_, stored);
  graph_.outputs.push_back({stored, address ? address->strides : Shape{}});
}

void Builder::output(NodeId value, const Shape& strides) {
  graph_.outputs.push_back({with_strides(value, strides), strides});
}

}  // namespace fusewright
