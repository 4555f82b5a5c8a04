#include "runtime/cpu/lowering.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/support/error.h"
#include "runtime/cpu/builder.h"
#include "runtime/support/byte_range.h"

namespace fusewright::cpu {
namespace {

using Kind = InstructionKind;

// Of an access to memory and of a term of a reduction, in the units of ir/ops.h.
constexpr int kAccessCost = 4;
constexpr int kAccumulationCost = 2;
constexpr int kSerialCost = 20;

class Lowering {
 public:
  Lowering(const Domain& domain, Blocking blocking)
      : domain_(domain),
        b_(std::move(blocking)),
        stages_(domain.instructions.size()),
        is_lowered_(stages_.size()) {
    for (InstructionId id = 0; id < length(stages_); ++id) {
      for (const InstructionId operand : at(id).operands)
        stages_[id] = std::max(stages_[id], stages_[operand] + (at(operand).kind == Kind::Reduce ? 1 : 0));
    }
  }

  // All writes share the last pass. Inputs are overwritten at the very end of a block, after every load.
  Routine run() && {
    std::vector<Operation> overwrites;
    for (InstructionId id = 0; id < length(stages_); ++id) {
      if (!at(id).writes()) continue;
      b_.open_loops_over(at(id).loop_dims);
      Operation operation = store(at(id));
      if (at(id).tensor < length(domain_.graph.inputs)) {
        overwrites.push_back(std::move(operation));
      } else {
        b_.add(std::move(operation));
      }
    }
    // An index is checked even if nothing depends on it.
    for (InstructionId id = 0; id < length(stages_); ++id) {
      if (at(id).kind != Kind::CheckedIndex || is_lowered_[id]) continue;
      b_.open_loops_over(at(id).dims);
      value(id);
    }
    for (Operation& operation : overwrites) b_.add(std::move(operation));
    while (b_.current->outer != nullptr) b_.close_loop();
    return std::move(b_).finish();
  }

 private:
  const Instruction& at(InstructionId id) const { return domain_.instructions[id]; }

  // The recursion is no deeper than the kernel has instructions, which the segmenter caps.
  Register value(InstructionId id) {
    for (const Scope* scope = b_.current; scope != nullptr; scope = scope->outer) {
      if (const auto known = scope->values.find(id); known != scope->values.end()) return known->second;
    }
    is_lowered_[id] = true;
    const Register result = compute(id);
    return b_.scope_of(result.dims).values[id] = result;
  }

  Register compute(InstructionId id) {
    const Instruction& own = at(id);
    const DType type = compute_type(own.dtype);
    const auto operand = [&](int k) { return value(own.operands[k]); };
    switch (own.kind) {
      case Kind::Constant:
      case Kind::Count: return b_.constant(own.constant, type);
      case Kind::Parameter:
      case Kind::Load: return loaded_value(own);
      case Kind::Position: return b_.cast(index(own.index), type);
      case Kind::IsNegative: return b_.map(Op::Signbit, {index(own.index)});
      case Kind::CheckedIndex: return check(own);
      case Kind::Random: return random(own);
      case Kind::Search: return b_.cast(find(own), type);
      case Kind::Cast: return b_.cast(b_.cast(operand(0), own.dtype), type);
      case Kind::ExpOfNonpositive: return b_.map(Op::Exp, {operand(0)});
      case Kind::Reduce: return reduce(id);
      case Kind::Scan: return scan(own);
      case Kind::Reinterpret: {
        Register bits = operand(0);
        bits.type = type;
        return bits;
      }
      case Kind::Map: {
        if (own.op == Op::Where && at(own.operands[0]).kind == Kind::IsNegative) {
          const Index& tested = at(own.operands[0]).index;
          if (tested.max() < 0 || tested.min() >= 0) return operand(tested.max() < 0 ? 1 : 2);
        }
        std::vector<Register> operands(info(own.op).arity);
        for (int k = 0; k < length(operands); ++k) operands[k] = operand(k);
        return b_.map(own.op, std::move(operands));
      }
      default: fail(ErrorKind::Internal, "internal error: instruction ", id, " has no primitive");
    }
  }

  Register integer(int64_t number) { return b_.constant(Scalar::integer(number), DType::Int64); }

  // In int64. The terms with the fewest dimensions are added first.
  Register index(const Index& expression) {
    std::vector<Register> terms;
    if (expression.is_constant() || expression.constant() != 0)
      terms.push_back(integer(expression.constant()));
    for (const auto& [atom, coefficient] : expression.terms()) {
      Register term;
      if (!atom.is_variable()) {
        term = index(*atom.base);
        if (atom.divisor != 1) term = b_.map(Op::Div, {term, integer(atom.divisor)});
        if (atom.modulus != 0) term = b_.map(Op::Fmod, {term, integer(atom.modulus)});
      } else {
        term = atom.variable >= kDataVariable ? value(atom.variable - kDataVariable)
                                              : b_.coordinate(atom.variable);
      }
      terms.push_back(coefficient == 1 ? term : b_.map(Op::Mul, {term, integer(coefficient)}));
    }
    std::ranges::stable_sort(terms, {}, [](const Register& term) { return std::popcount(term.dims); });
    for (size_t k = 1; k < terms.size(); ++k) terms[0] = b_.map(Op::Add, {terms[0], terms[k]});
    return terms[0];
  }

  // The affine part of the index becomes strides, and the rest a register of offsets.
  Operation access(Operation::Kind kind, const Instruction& own) {
    Operation operation = {
        .kind = kind, .addressing = {own.tensor, own.index.constant()}, .cost = kAccessCost};
    Index rest;
    for (const auto& [atom, coefficient] : own.index.terms()) {
      if (atom.is_variable() && atom.variable < kDataVariable) {
        operation.addressing.strides[atom.variable] = coefficient;
        operation.inner |= dim_bit(atom.variable);
      } else {
        rest = rest.plus_times(Index::of(atom), coefficient);
      }
    }
    if (!rest.is_constant()) operation.operands[1] = index(rest);
    operation.inner |= operation.operands[1].dims;
    return operation;
  }

  const Node& input_of(const Instruction& own) const {
    return domain_.graph[domain_.graph.inputs[own.tensor]];
  }

  // A guard only keeps a load inside its tensor, which the bounds do as well.
  Register load(const Instruction& own) {
    Operation operation = access(Operation::Kind::Load, own);
    const Node& input = input_of(own);
    const ByteRange range = byte_range(DType::UInt8, input.shape, input.as<Input>().strides);
    operation.addressing.lowest = range.begin;
    operation.addressing.highest = range.end - 1;
    operation.addressing.may_alias = !domain_.tensors[own.tensor].written;
    operation.result = b_.new_register(operation.inner, own.dtype);
    operation.mover = loader(own.dtype);
    return b_.add(std::move(operation));
  }

  // Where a guard fails, memory in a tensor's gaps may be read. That is harmless, unless a polynomial takes
  // it for its degree.
  Register loaded_value(const Instruction& own) {
    const DType type = compute_type(own.dtype);
    const Register loaded = type == DType::Bool ? b_.normalized(load(own)) : b_.cast(load(own), type);
    const auto is_polynomial = [](const Instruction& other) {
      return other.op >= Op::Legendre && other.op <= Op::Hermite;
    };
    if (own.guard == kNoInstruction || std::ranges::none_of(domain_.instructions, is_polynomial))
      return loaded;
    return b_.map(Op::Where, {value(own.guard), loaded, b_.constant({}, type)});
  }

  Operation store(const Instruction& own) {
    ensure(own.kind != Kind::SegmentedReduce, "the CPU reduces segments by scatters");
    const Register stored = b_.cast(value(own.operands[0]), own.dtype);
    Operation operation = access(Operation::Kind::Store, own);
    operation.operands[0] = stored;
    operation.inner = own.loop_dims;
    operation.mover = storer(own.op, own.dtype);
    operation.addressing.is_ordered = own.kind == Kind::Scatter;
    if (own.kind == Kind::Scatter) make_sequential(b_.scope_of(own.loop_dims), nullptr);
    return operation;
  }

  // Applies to the loops from `inner` out to, but without, `outer`.
  void make_sequential(const Scope& inner, const Scope* outer) {
    for (const Scope* scope = &inner; scope != outer; scope = scope->outer)
      b_.loop_of(*scope).is_sequential = true;
  }

  Register check(const Instruction& own) {
    std::vector<Register> operands = {b_.cast(value(own.operands[0]), DType::Int64)};
    if (own.guard != kNoInstruction) operands.push_back(value(own.guard));
    const std::string failure(failure_of(domain_.graph[own.failure_node]));
    return b_.add(b_.elementwise(checked_index(own.limit, failure), DType::Int64, operands, kAccessCost));
  }

  Register random(const Instruction& own) {
    Operation operation = b_.elementwise(random_bits(), DType::Int32, {index(own.index)}, kSerialCost);
    operation.operands[1] = value(own.operands[0]);
    operation.operands[2] = value(own.operands[1]);
    return b_.add(std::move(operation));
  }

  // The load of a table's first element aliases it, and so gives the table's address.
  Register find(const Instruction& own) {
    const Instruction& table = at(own.operands[0]);
    const Node& input = input_of(table);
    Operation operation = b_.elementwise(search(table.dtype, input.elements(), input.as<Input>().strides[0]),
                                         DType::Int64, {index(own.index)}, kSerialCost);
    operation.operands[1] = load(table);
    return b_.add(std::move(operation));
  }

  // An operation on the totals of a reduction or a scan. With `takes_terms`, it is inside their loops.
  static Operation on_totals(const Instruction& own, Primitive primitive, bool takes_terms) {
    const DimSet kept = own.loop_dims & ~own.reduced_dims;
    const DimSet inner = kept & ((own.reduced_dims & -own.reduced_dims) - 1);
    return {.outer = kept & ~inner,
            .reduced = takes_terms ? own.reduced_dims : 0,
            .inner = inner,
            .primitive = std::move(primitive),
            .cost = kAccumulationCost};
  }

  Register start_totals(const Instruction& own, const Accumulator& how) {
    Operation start = on_totals(own, how.start, false);
    start.result = b_.new_register(start.dims(), own.dtype, how.width);
    return b_.add(std::move(start));
  }

  Register scan(const Instruction& own) {
    const Accumulator how =
        accumulator(own.op, own.dtype, domain_.points(own.reduced_dims), true, domain_.runs_in_reverse());
    Operation operation = on_totals(own, how.scan, true);
    for (int k = 0; k < (own.op == Op::Fma ? 2 : 1); ++k)
      operation.operands[k + 1] = b_.broadcast(value(own.operands[k]), own.loop_dims);
    operation.operands[0] = start_totals(own, how);
    operation.result = b_.new_register(own.loop_dims, own.dtype);
    operation.cost = kSerialCost;
    make_sequential(b_.scope_of(own.loop_dims), &b_.scope_of(operation.operands[0].dims));
    return b_.add(std::move(operation));
  }

  // Adds the terms of the current block to new totals. Returns what turns those into the result.
  Operation accumulate(const Instruction& own) {
    const bool in_order =
        domain_.order == Order::Fixed && is_floating(own.dtype) && (own.op == Op::Add || own.op == Op::Mul);
    const Accumulator how = accumulator(own.op, own.dtype, domain_.points(own.reduced_dims), in_order, false);
    Register terms = value(own.operands[0]);
    if (own.sums_products) terms = b_.map(Op::Mul, {terms, value(own.operands[1])});
    terms = b_.broadcast(terms, own.loop_dims);
    const Register totals = start_totals(own, how);
    Operation add = on_totals(own, how.add, true);
    add.operands = {totals, terms};
    b_.add(std::move(add));
    const Scope* const home = &b_.scope_of(totals.dims);
    if (in_order) make_sequential(*b_.current, home);
    for (const Scope* scope = b_.current; scope != home; scope = scope->outer)
      b_.loop_of(*scope).carried.push_back({totals, how.start, how.merge});
    Operation finish = on_totals(own, how.finish, false);
    finish.operands = {totals};
    finish.result = how.finish ? b_.new_register(totals.dims, own.dtype) : totals;
    return finish;
  }

  // Reductions over the same loops share a pass if they are at the same stage, where none can need another.
  Register reduce(InstructionId wanted) {
    const Instruction& model = at(wanted);
    Scope& home = b_.scope_of(model.dims);
    Scope* const resumed = std::exchange(b_.current, &home);
    b_.open_loops_over(model.loop_dims);
    std::vector<std::pair<InstructionId, Operation>> finishes;
    for (InstructionId id = 0; id < length(stages_); ++id) {
      const Instruction& own = at(id);
      const bool is_alike =
          own.kind == Kind::Reduce && own.dims == model.dims && own.loop_dims == model.loop_dims;
      if (is_alike && stages_[id] == stages_[wanted]) finishes.emplace_back(id, accumulate(own));
    }
    while (b_.current != &home) b_.close_loop();
    for (auto& [id, finish] : finishes) home.values[id] = finish.primitive ? b_.add(finish) : finish.result;
    b_.current = resumed;
    return home.values.at(wanted);
  }

  const Domain& domain_;
  RoutineBuilder b_;
  std::vector<int> stages_;  // by instruction: the longest chain of reductions that it waits for
  std::vector<bool> is_lowered_;
};

}  // namespace

Routine lower_domain(const Domain& domain, Blocking blocking) {
  return Lowering(domain, std::move(blocking)).run();
}

}  // namespace fusewright::cpu
