#include "scheduler/tiling/elements.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "scheduler/tiling/patches.h"

namespace fusewright {
namespace {

constexpr DimSet kDimSets = dim_bit(kMaxDimensions);

bool is_element(const Atom& atom) { return atom.variable < kPrologueVariable && atom.variable % 2 == 1; }

}  // namespace

Elements::Elements(const Domain& domain, const Vectorizer& vectors)
    : domain_(domain),
      vectors_(vectors),
      projections_(size_t{kDimSets} * kDimSets),
      conditions_(domain.instructions.size()) {
  condition_of({});
  condition_of({-1});
  for (InstructionId id = 0; id < length(conditions_) && !domain.slides.empty(); ++id)
    conditions_[id] = find_conditions(id);
}

const std::vector<int>& Elements::projection(DimSet from, DimSet to) {
  std::vector<int>& numbers = projections_[from * kDimSets + to];
  if (!numbers.empty()) return numbers;
  for (int element = 0; element < vectors_.elements(from); ++element) {
    int number = 0;
    for (int d = domain_.rank() - 1; d >= 0; --d) {
      const int width = vectors_.elements(dim_bit(d));
      if (contains(to, d))
        number = number * width + element / vectors_.elements(from & (dim_bit(d) - 1)) % width;
    }
    numbers.push_back(number);
  }
  return numbers;
}

std::vector<Elements::Offset> Elements::offsets(const Index& tiled, DimSet dims) {
  const auto number_of = [&](const Index& base) {
    const auto [entry, is_new] = base_numbers_.try_emplace(base, length(bases_));
    if (is_new) bases_.push_back(base);
    return entry->second;
  };
  // Most indices have one base, and the terms of the elements can be evaluated, which is far quicker.
  Index own = tiled.constant();
  for (const Term& term : tiled.terms()) {
    const Index part = Index::of(term.atom) * term.coefficient;
    bool has_only_elements = true;
    part.for_each_variable([&](const Atom& atom) { has_only_elements &= is_element(atom); });
    if (has_only_elements) own = own + part;
  }
  const Index rest = tiled - own;
  const int shared = vectors_.element_dims(rest) == 0 && rest.constant() == 0 ? number_of(rest) : -1;
  std::vector<Offset> offsets(vectors_.elements(dims));
  std::array<int64_t, kPrologueVariable> values{};
  for (int element = 0; element < length(offsets); ++element) {
    for (int d = 0; d < domain_.rank(); ++d)
      values.at(element_variable(d)) = contains(dims, d) ? projection(dims, dim_bit(d))[element] : 0;
    if (shared >= 0) {
      offsets[element] = {shared, own.evaluate(values)};
      continue;
    }
    const Index fixed = tiled.substitute([&](const Atom& atom) {
      return is_element(atom) ? Index(values.at(atom.variable)) : Index::of(atom);
    });
    offsets[element] = {number_of(fixed - fixed.constant()), fixed.constant()};
  }
  return offsets;
}

int Elements::condition_of(Indices bounds) {
  std::ranges::sort(bounds);
  bounds.erase(std::ranges::unique(bounds).begin(), bounds.end());
  const auto [entry, is_new] = condition_numbers_.try_emplace(bounds, length(bounds_));
  if (is_new) bounds_.push_back(std::move(bounds));
  return entry->second;
}

int Elements::both(int first, int second) {
  if (first == kNever || second == kAlways) return first;
  if (second == kNever || first == kAlways) return second;
  const auto [entry, is_new] = conjunctions_.try_emplace({first, second});
  if (is_new) {
    Indices bounds = bounds_[first];
    bounds.insert(bounds.end(), bounds_[second].begin(), bounds_[second].end());
    entry->second = condition_of(std::move(bounds));
  }
  return entry->second;
}

std::vector<int> Elements::where_not_negative(const Index& tiled, DimSet dims) {
  std::vector<int> conditions;
  for (const auto [number, constant] : offsets(tiled, dims)) {
    const Index index = bases_[number] + constant;
    // The division makes one condition of 8 * i - 3 and 8 * i - 1.
    conditions.push_back(index.min() >= 0  ? kAlways
                         : index.max() < 0 ? kNever
                                           : condition_of({index / bases_[number].known_factor()}));
  }
  return conditions;
}

std::vector<int> Elements::find_conditions(InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  const DimSet dims = vectors_.varying_dims(id);
  if (value.dtype != DType::Bool) return {};
  if (value.kind == InstructionKind::Constant && !value.from_sizes)
    return {value.constant.as_real() != 0 ? kAlways : kNever};
  if (value.kind == InstructionKind::IsNegative)
    return where_not_negative(Index(-1) - vectors_.tiled(value), dims);
  if (value.kind != InstructionKind::Map) return {};
  const Instruction& first = domain_.instructions[value.operands[0]];
  if (value.op == Op::BitNot && first.kind == InstructionKind::IsNegative)
    return where_not_negative(vectors_.tiled(first), dims);
  if (value.op != Op::BitAnd) return {};
  std::vector<int> conditions(vectors_.elements(dims), kAlways);
  for (const InstructionId operand : value.operands) {
    if (conditions_[operand].empty()) return {};
    const std::vector<int>& places = projection(dims, vectors_.varying_dims(operand));
    for (size_t k = 0; k < places.size(); ++k)
      conditions[k] = both(conditions[k], conditions_[operand][places[k]]);
  }
  return conditions;
}

int Elements::known_choice(InstructionId id, int element) {
  const Instruction& value = domain_.instructions[id];
  if (value.op != Op::Where || conditions_[value.operands[0]].empty()) return -1;
  const int place = projection(vectors_.varying_dims(id), vectors_.varying_dims(value.operands[0]))[element];
  const int condition = conditions_[value.operands[0]][place];
  return condition == kAlways ? 1 : condition == kNever ? 2 : -1;
}

// Value numbering: by instruction and element, a hash that equal values share.
std::vector<std::vector<size_t>> Elements::number_values(
    const std::vector<std::shared_ptr<const Patch>>& patches) {
  std::vector<std::vector<size_t>> numbers(domain_.instructions.size());
  for (InstructionId id = 0; id < length(numbers); ++id) {
    const Instruction& value = domain_.instructions[id];
    const DimSet dims = vectors_.varying_dims(id);
    const Patch::Picks* picks = patches[id] ? &patches[id]->picks.at(id) : nullptr;
    for (int element = 0, count = vectors_.elements(dims); element < count; ++element) {
      const auto number_of = [&](InstructionId operand) {
        return numbers[operand][projection(dims, vectors_.varying_dims(operand))[element]];
      };
      size_t number = mix_hash(mix_hash(1, id), element);
      if (picks != nullptr) {
        number = mix_hash(mix_hash(2, patches[id]->picks.begin()->first),
                          picks->positions[projection(dims, picks->dims)[element]]);
      } else if (!conditions_[id].empty()) {
        number = mix_hash(mix_hash(4, 0), conditions_[id][element]);
      } else if (const int choice = known_choice(id, element); choice > 0) {
        number = number_of(value.operands[choice]);
      } else if (value.kind == InstructionKind::Map || value.kind == InstructionKind::Cast ||
                 value.kind == InstructionKind::ClampMagnitude) {
        number = mix_hash(mix_hash(3, static_cast<size_t>(value.op)), static_cast<size_t>(value.dtype));
        number = mix_hash(number, value.constant.bits(DType::Float64));
        for (const InstructionId operand : value.operands) number = mix_hash(number, number_of(operand));
      }
      numbers[id].push_back(number);
    }
  }
  return numbers;
}

std::vector<int> Elements::count_distinct(const std::vector<std::shared_ptr<const Patch>>& patches) {
  const std::vector<std::vector<size_t>> numbers = number_values(patches);
  std::vector<std::vector<bool>> is_used(numbers.size());
  for (size_t id = 0; id < numbers.size(); ++id)
    is_used[id].assign(numbers[id].size(), domain_.instructions[id].root >= 0);
  std::vector<int> counts(numbers.size());
  std::unordered_set<size_t> seen(numbers.size() * numbers.back().size());
  for (InstructionId id = length(numbers) - 1; id >= 0; --id) {
    const Instruction& value = domain_.instructions[id];
    const DimSet dims = vectors_.varying_dims(id);
    if (value.root >= 0) {
      for (const InstructionId operand : value.operands)
        is_used[operand].assign(numbers[operand].size(), true);
      counts[id] = length(numbers[id]);
      continue;
    }
    for (int element = 0; element < length(numbers[id]); ++element) {
      if (!is_used[id][element]) continue;
      const int choice = known_choice(id, element);
      if (choice < 0 && seen.insert(numbers[id][element]).second) ++counts[id];
      if (patches[id] && value.tap_row > 0) continue;  // its patch has conditions in place of its guard
      for (int k = 0; k < length(value.operands); ++k) {
        const InstructionId operand = value.operands[k];
        if (choice < 0 || choice == k)
          is_used[operand][projection(dims, vectors_.varying_dims(operand))[element]] = true;
      }
    }
  }
  return counts;
}

}  // namespace fusewright
