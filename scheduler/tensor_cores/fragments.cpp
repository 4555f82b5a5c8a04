#include "scheduler/tensor_cores/fragments.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "ir/definition/constant_folding.h"

namespace fusewright {
namespace {

constexpr int64_t kMaxLookupTableBytes = 1024;

// The greatest number that divides the index's variable part; 0 if it has none.
int64_t step_of(const Index& index) { return (index - index.constant()).known_factor(); }

// Copies instructions for each element of the fragment, with constant folding and CSE.
class Unroller {
 public:
  Unroller(const Domain& domain, int rows, int terms) : domain_(domain), rows_(rows), terms_(terms) {}

  // The segmenter caps a kernel's nodes, and with them the depth of this recursion.
  InstructionId at(InstructionId id, int row, int term) {
    const Instruction& own = domain_.instructions[id];
    if (is_statistic(own)) return add({.kind = own.kind, .dtype = own.dtype, .limit = id});
    const std::tuple key(id, contains(own.dims, kRowDim) ? row : 0, contains(own.dims, kTermDim) ? term : 0);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    return known_[key] = copy(own, std::get<1>(key), std::get<2>(key));
  }

  // Whether the term exists. Lowering skips the fragments of a warp that has no term at all.
  InstructionId exists(int term) {
    const int64_t count = domain_.extents[kTermDim];
    if (count % (int64_t{kMmaLanes} * terms_) == 0) return truth(true);
    // Runs of gcd(count, terms) terms share a test, so that a count that grows needs few kernels.
    const Index first = term_index(term - term % static_cast<int>(std::gcd(count, int64_t{terms_})));
    return add({.kind = InstructionKind::IsNegative, .dtype = DType::Bool, .index = first - count});
  }

  // The float32 value of a term that exists, and otherwise the number.
  InstructionId at_or(InstructionId id, int term, Scalar otherwise) {
    const InstructionId value = at(id, 0, term);
    const InstructionId holds = exists(term);
    if (truth_of(holds) == true) return value;
    return add({.kind = InstructionKind::Map,
                .operands = {holds, value, literal(otherwise, DType::Float32)},
                .op = Op::Where});
  }

  std::optional<bool> truth_of(InstructionId id) const {
    return is_literal(id) ? std::optional(values_[id].constant.as_integer() != 0) : std::nullopt;
  }

  void finish(Fragment& fragment) && {
    fragment.values = std::move(values_).take();
    fragment.fields = std::move(fields_);
  }

 private:
  bool is_literal(InstructionId id) const {
    return values_[id].kind == InstructionKind::Constant && !values_[id].from_sizes;
  }

  InstructionId add(Instruction value) {
    value.dims = 0;
    const InstructionId id = values_.add(std::move(value));
    if (id == length(fields_)) fields_.push_back(find_bit_field(values_, id, fields_));
    return id;
  }

  InstructionId literal(Scalar number, DType type) {
    return add({.dtype = type, .constant = number.converted(type)});
  }
  InstructionId truth(bool holds) { return literal(Scalar::integer(holds ? 1 : 0), DType::Bool); }

  Index term_index(int term) const {
    const int64_t fragments = ceil_div(domain_.extents[kTermDim], int64_t{kMmaLanes} * terms_) * kMmaLanes;
    return Index::variable(kTermDim, fragments) * terms_ + term;
  }

  Index index_at(const Index& index, int row, int term) {
    return index.substitute([&](const Atom& atom) {
      if (atom.variable == kTermDim) return term_index(term);
      if (atom.variable == kRowDim) return Index::variable(kRowDim, atom.extent / rows_) * rows_ + row;
      if (atom.variable < kDataVariable) return Index::of(atom);
      return Index::variable(kDataVariable + at(atom.variable - kDataVariable, row, term), atom.extent);
    });
  }

  InstructionId is_negative(const Index& index) {
    if (index.max() < 0 || index.min() >= 0) return truth(index.max() < 0);
    // Elements whose sign is always the same then share one test.
    const Index coarse = index - (Index(index.constant()) % step_of(index));
    return add({.kind = InstructionKind::IsNegative, .dtype = DType::Bool, .index = coarse});
  }

  InstructionId both(InstructionId a, InstructionId b) {
    if (const std::optional<bool> holds = truth_of(a)) return *holds ? b : a;
    if (const std::optional<bool> holds = truth_of(b)) return *holds ? a : b;
    return add({.kind = InstructionKind::Map, .dtype = DType::Bool, .operands = {a, b}, .op = Op::BitAnd});
  }

  InstructionId copy(const Instruction& own, int row, int term) {
    if (own.kind == InstructionKind::Load || own.kind == InstructionKind::CheckedIndex)
      return copy_guarded(own, row, term);
    if (own.kind == InstructionKind::IsNegative) return is_negative(index_at(own.index, row, term));
    if (own.kind == InstructionKind::Map && own.op == Op::Where) {
      if (const std::optional<bool> holds = truth_of(at(own.operands[0], row, term)))
        return at(own.operands[*holds ? 1 : 2], row, term);
    }
    Instruction value = own;
    value.index = index_at(own.index, row, term);
    for (InstructionId& operand : value.operands) operand = at(operand, row, term);
    return add_folded(std::move(value));
  }

  InstructionId copy_guarded(const Instruction& own, int row, int term) {
    InstructionId guard = own.guard == kNoInstruction ? truth(true) : at(own.guard, row, term);
    if (contains(own.dims, kTermDim)) guard = both(guard, exists(term));
    if (truth_of(guard) == false) return literal({}, compute_type(own.dtype));
    Instruction value = own;
    value.guard = is_literal(guard) ? kNoInstruction : guard;
    value.index = index_at(own.index, row, term);
    value.operands.clear();
    if (own.kind == InstructionKind::Load) return add(std::move(value));
    const InstructionId index = value.operands.emplace_back(at(own.operands[0], row, term));
    const std::optional<BitField> field = fields_[index];
    if (!field || field->min() < 0 || field->max() >= own.limit) return add(std::move(value));
    return add({.kind = InstructionKind::Cast, .dtype = DType::Int32, .operands = {index}});
  }

  InstructionId add_folded(Instruction value) {
    if (value.kind == InstructionKind::Position && value.index.is_constant())
      return literal(Scalar::integer(value.index.constant()), value.dtype);
    const bool is_map = value.kind == InstructionKind::Map && length(value.operands) == info(value.op).arity;
    if (is_map && value.op == Op::BitAnd && value.dtype == DType::Bool)
      return both(value.operands[0], value.operands[1]);
    const auto is_whole = [&](InstructionId id) { return is_literal(id) && !is_floating(values_[id].dtype); };
    if (is_floating(value.dtype) || !std::ranges::all_of(value.operands, is_whole))
      return add(std::move(value));
    std::vector<Scalar> numbers;
    for (const InstructionId operand : value.operands) numbers.push_back(values_[operand].constant);
    if (value.kind == InstructionKind::Cast) return literal(numbers[0], value.dtype);
    if (!is_map || !can_fold(value.op)) return add(std::move(value));
    return literal(fold(value.op, values_[value.operands.back()].dtype, numbers), value.dtype);
  }

  const Domain& domain_;
  int rows_;
  int terms_;
  InstructionBuilder values_;
  BitFields fields_;
  std::map<std::tuple<InstructionId, int, int>, InstructionId> known_;
};

// Covers the loads with aligned vectors that read nothing else.
void join_loads(const Domain& domain, Fragment& fragment) {
  using Key = std::tuple<int, int, Index, InstructionId>;  // round, tensor, the offset's variable part, guard
  std::map<Key, std::map<int64_t, InstructionId>> runs;
  std::vector<int> rounds_before(fragment.values.size());
  for (InstructionId id = 0; id < length(fragment.values); ++id) {
    const Instruction& value = fragment.values[id];
    for (const InstructionId operand : value.operands)
      rounds_before[id] = std::max(rounds_before[id], rounds_before[operand]);
    if (value.kind != InstructionKind::Load) continue;
    if (value.is_indirect() &&
        domain.tensors[value.tensor].span * size_of(value.dtype) <= kMaxLookupTableBytes)
      continue;
    const int64_t offset = value.index.constant();
    runs[{rounds_before[id]++, value.tensor, value.index - offset, value.guard}][offset] = id;
  }
  for (const auto& [key, loads] : runs) {
    const auto& [round, number, base, guard] = key;
    const KernelTensor& tensor = domain.tensors[number];
    const int64_t widest = std::gcd(step_of(base), int64_t{tensor.alignment / size_of(tensor.dtype)});
    for (auto load = loads.begin(); load != loads.end();) {
      const int64_t first = load->first;
      auto width = static_cast<int>(std::gcd(first, widest));
      while (std::distance(load, loads.lower_bound(first + width)) < width) width /= 2;
      for (int k = 0; k < width; ++k, ++load) fragment.places[load->second] = {length(fragment.vectors), k};
      fragment.vectors.push_back({number, base + first, width, guard, round});
    }
  }
}

class Pairing {
 public:
  explicit Pairing(Fragment& fragment) : fragment_(fragment), values_(fragment.values) {}

  int add(const Pair& pair) {
    fragment_.pairs.push_back(pair);
    return length(fragment_.pairs) - 1;
  }

  // Both values must be exact in the type.
  int pair(InstructionId low, InstructionId high, DType type) {
    const std::tuple key(low, high, type);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    return known_[key] = add(cheapest(low, high, type));
  }

 private:
  Pair cheapest(InstructionId low, InstructionId high, DType type) {
    const auto is_loaded = [&](InstructionId id) {
      return fragment_.places.contains(id) && values_[id].dtype == type;
    };
    if (is_loaded(low) && is_loaded(high)) return {Pair::Kind::Picked, type, {low, high}};
    if (const auto form = field_form(low, type); form && form == field_form(high, type))
      return {Pair::Kind::Fields, type, {low, high}};
    const std::array wide = {unrounded(low, type), unrounded(high, type)};
    const Instruction& a = values_[wide[0]];
    const Instruction& b = values_[wide[1]];
    if (!is_packable(a, type) || !is_packable(b, type) || a.op != b.op)
      return {Pair::Kind::Rounded, type, wide};
    const int left = pair(a.operands[0], b.operands[0], type);
    const int right = pair(a.operands[1], b.operands[1], type);
    return {.kind = Pair::Kind::Arithmetic, .dtype = type, .pairs = {left, right}, .op = a.op};
  }

  // Within the limits of `pair_of_fields` in codegen/device/products.cuh.
  std::optional<std::tuple<int, bool, int64_t>> field_form(InstructionId id, DType type) const {
    const std::optional<BitField>& field = fragment_.fields[id];
    if (!field || !fragment_.places.contains(field->load) || field->width > 8 || !field->fits(type) ||
        std::abs(field->addend) > (field->width < 8 ? 64 : 128))
      return std::nullopt;
    return std::tuple(field->width, field->is_signed, field->addend);
  }

  InstructionId unrounded(InstructionId id, DType type) const {
    const Instruction& value = values_[id];
    return value.kind == InstructionKind::Cast && value.dtype == type ? value.operands[0] : id;
  }

  // Float32 has over twice the digits of either type, so rounding its sum or product of two such numbers
  // gives what one 16-bit instruction does.
  bool is_packable(const Instruction& value, DType type) const {
    return value.kind == InstructionKind::Map &&
           (value.op == Op::Add || value.op == Op::Sub || value.op == Op::Mul) &&
           std::ranges::all_of(value.operands, [&](InstructionId id) { return is_exact(id, type); });
  }

  bool is_exact(InstructionId id, DType type) const {
    const Instruction& value = values_[id];
    if (value.dtype == type || size_of(value.dtype) == 1) return true;
    if (value.kind != InstructionKind::Constant || value.from_sizes) return false;
    int exponent = 0;  // both types have at least 8 digits, and exponents up to 14 either way
    const double digits = std::ldexp(std::frexp(value.constant.as_real(), &exponent), 8);
    return std::isfinite(digits) && digits == std::trunc(digits) && std::abs(exponent) < 14;
  }

  Fragment& fragment_;
  const std::vector<Instruction>& values_;
  std::map<std::tuple<InstructionId, InstructionId, DType>, int> known_;
};

}  // namespace

int Fragment::rounds() const { return vectors.empty() ? 0 : vectors.back().round + 1; }

int Fragment::first_bit(InstructionId id) const {
  const BitField field = fields[id].value_or(BitField{.load = id});
  return places.at(field.load).element * info(values[field.load].dtype).bits + field.first;
}

int Fragment::vector_of(InstructionId id) const {
  return places.at(fields[id].value_or(BitField{.load = id}).load).vector;
}

bool Fragment::is_one_word(const Pair& pair) const {
  const auto [low, high] = pair.values;
  return vector_of(low) == vector_of(high) && first_bit(low) % 32 < 16 &&
         first_bit(high) == first_bit(low) + 16;
}

Fragment plan_fragment(const Domain& domain, InstructionId Product::* operand, FragmentShape shape) {
  if (operand == &Product::thin) shape.rows = 1;
  const auto [rows, terms, distance] = shape;
  Unroller unroller(domain, rows, terms);
  std::vector<InstructionId> elements;
  for (const Product& product : domain.products) {
    for (int k = 0; k < rows * terms; ++k)
      elements.push_back(unroller.at(product.*operand, k / terms, k % terms));
  }
  std::vector<InstructionId> exists(terms);
  for (int term = 0; term < terms; ++term) exists[term] = unroller.exists(term);
  const bool is_whole = unroller.truth_of(exists.back()) == true;
  Fragment fragment;
  std::move(unroller).finish(fragment);
  join_loads(domain, fragment);
  Pairing pairing(fragment);
  auto element = elements.begin();
  for (const Product& product : domain.products) {
    std::vector<int>& results = fragment.results.emplace_back();
    for (int low = 0; low < rows * terms; ++low) {
      if (low / distance % 2 == 1) continue;
      const int high = low + distance;
      const int pair = pairing.pair(element[low], element[high], product.type);
      const Pair masked{
          Pair::Kind::Masked, product.type, {exists[low % terms], exists[high % terms]}, {pair, -1}};
      results.push_back(is_whole ? pair : pairing.add(masked));
    }
    element += int64_t{rows} * terms;
  }
  return fragment;
}

int chunks_in_one_load(const Domain& domain, const VectorLoad& vector, FragmentShape shape, int unroll) {
  const KernelTensor& tensor = domain.tensors[vector.tensor];
  const int64_t chunks = ceil_div(domain.extents[kTermDim], int64_t{kMmaLanes} * shape.terms);
  for (int count = vector.is_direct() ? unroll : 1; count > 1; count /= 2) {
    const int width = count * vector.width;
    if (chunks % count != 0 || width * size_of(tensor.dtype) > tensor.alignment) continue;
    const auto offset_in = [&](int chunk) {
      const Index lane = Index::variable(kMaxDimensions, kMmaLanes);
      const Index term = (Index::variable(kTermDim, chunks / count) * count + chunk) * kMmaLanes + lane;
      return vector.offset.substitute(
          [&](const Atom& atom) { return atom.variable == kTermDim ? term : Index::of(atom); });
    };
    const Index first = offset_in(0);
    bool is_vector = first.known_factor() % width == 0;
    for (int chunk = 1; is_vector && chunk < count; ++chunk)
      is_vector = offset_in(chunk) == first + int64_t{chunk} * vector.width;
    if (is_vector) return count;
  }
  return 1;
}

Fragment plan_elements(const Domain& domain, InstructionId value, int terms) {
  Unroller unroller(domain, 1, terms);
  Fragment fragment;
  for (int term = 0; term < terms; ++term) fragment.elements.push_back(unroller.at(value, 0, term));
  std::move(unroller).finish(fragment);
  join_loads(domain, fragment);
  return fragment;
}

Fragment plan_statistic(const Domain& domain, InstructionId statistic) {
  const Instruction& own = domain.instructions[statistic];
  Unroller unroller(domain, 1, kStatisticTerms);
  Fragment fragment;
  for (int term = 0; term < kStatisticTerms; ++term) {
    for (int k = 0; k < (own.sums_products ? 2 : 1); ++k)
      fragment.elements.push_back(unroller.at_or(own.operands[k], term, identity_of(own.op, own.dtype)));
  }
  std::move(unroller).finish(fragment);
  join_loads(domain, fragment);
  return fragment;
}

}  // namespace fusewright
