// The table of reductions. Each is a Combiner: kernels, split reductions and the evaluator all follow it.
//
// A plain reduction merges its terms by one operation. An *online* reduction has a second result, whose terms
// are relative to a *statistic* of the first, such as its max or mean. It still takes only one pass over the
// data: `lift` makes each term from the statistic so far, and `rescale` corrects the total if that changes.
//
//   init      first = the identity of `combine`;  second = the identity of `combine_second`
//   combine   first = combine(first, x);          s = statistic(first)
//             second = combine_second(rescale(second, previous s, s), lift(x, s))
//   finish    second = finish(first, second)
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/dtype.h"
#include "ir/ops.h"

namespace fusewright {

// In the order of kCombiners, in combiners.cpp.
enum class Reducer : uint8_t {
  Sum,
  Prod,
  Min,
  Max,
  ArgMin,
  ArgMax,
  MaxSumExp,
  MaxWeightedSumExp,
  MaxScaledSumExp,
  Moments
};

// The builder through which a combiner writes its formulas. An Id is a node of a graph, an instruction of a
// kernel, an expression of the loop IR or a tensor on the host, by the implementation.
class Arithmetic {
 public:
  using Id = int;

  virtual ~Arithmetic() = default;
  virtual DType dtype(Id value) const = 0;
  // A constant with the model's type and shape.
  virtual Id constant_like(Id model, Scalar value) = 0;
  virtual Id map(Op op, std::vector<Id> operands) = 0;
  // exp(x) for x <= 0, as a term of a sum that is at least 1. Only its absolute error need be small.
  virtual Id exp_of_nonpositive(Id x) { return map(Op::Exp, {x}); }
};

struct Combiner {
  using Id = Arithmetic::Id;

  // One element of the reduced operands.
  struct Element {
    std::vector<Id> operands;
    Id position = -1;  // row-major, over the reduced axes; only with `finds_position`
    Id statistic = -1;
    double rate = 1;  // see Reduce in ir/graph.h
  };
  // The argument of `rescale`: a partial second result, and the statistic that it moves from and to.
  struct Partial {
    Id total = -1;
    Id count = -1;  // the number of its elements, as a float; only with `needs_count`
    Id old_statistic = -1;
    Id new_statistic = -1;
    double rate = 1;
  };

  std::string_view name;
  Op combine = Op::Add;

  // The rest is for online reductions.
  std::optional<Op> combine_second;
  int operands = 1;             // of one shape and type; `combine` reduces the first
  bool finds_position = false;  // the second result is an int64 index; if not, operands must be floats
  bool needs_count = false;     // `statistic` and `rescale` get the number of elements
  // If positive, tensor cores can add up the second result: `lift` gives a factor between 0 and this power of
  // two, which does not depend on the second operand, and then that operand; and `rescale` is linear.
  double max_weight = 0;
  // `count` is at least 1, even before the first element.
  Id (*statistic)(Arithmetic&, Id first, Id count) = [](Arithmetic&, Id first, Id) { return first; };
  // Gives the element's term, or two factors of it, which kernels accumulate by fma.
  std::vector<Id> (*lift)(Arithmetic&, const Element&) = nullptr;
  Id (*rescale)(Arithmetic&, const Partial&) = nullptr;
  Id (*finish)(Arithmetic&, Id first, Id second) = [](Arithmetic&, Id, Id second) { return second; };

  bool is_online() const { return combine_second.has_value(); }
  DType second_type(DType operand) const { return finds_position ? DType::Int64 : operand; }
  // `lift`, with the factors multiplied.
  Id term(Arithmetic& arithmetic, const Element& element) const;
};

const Combiner& combiner_of(Reducer reducer);
std::optional<Reducer> find_reducer(std::string_view name);
// The plain reduction that combines by Add, Mul, Min or Max.
Reducer plain_reducer(Op combine);

}  // namespace fusewright
