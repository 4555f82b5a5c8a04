// A recorded program whose ranks and types are known and whose sizes are open; ir/definition/binding.h
// replays it.
//
// Its methods are the primitives. They never promote: types must agree, though a literal takes the type of
// the operands beside it. Shapes broadcast as in NumPy. Narrow floats are widened around each operation.
// A size, stride or bound is an integer scalar. A call that fails leaves the fusion as it was.
// definition/composites.h builds on them, and definition/operations.h adds promotion.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "ir/definition/binding.h"
#include "ir/definition/value.h"
#include "ir/support/error.h"

namespace fusewright {

class Binder;
struct BoundValue;

// What picks along one axis in a gather or scatter: an axis of the elements moved, or an integer tensor.
using Subscript = std::variant<int, Value>;

class Fusion {
 public:
  Fusion();
  Fusion& operator=(const Fusion&) = delete;
  ~Fusion();

  // Inputs take their positions in the order of these calls. A size of -1 is open.
  Value tensor_input(DType type, const Shape& sizes);
  Value host_tensor_input(DType type);
  Value number_input(DType type);
  Value object_input();
  // A number that comes after all those inputs, even the ones defined later. It cannot be a size.
  Value trailing_input(DType type);

  Value constant(const Value& number, DType type);
  Value size(const Value& tensor, int axis);
  Values sizes(const Value& tensor);
  // Makes binding check the shape. A size of -1 is any size.
  void expect_sizes(const Value& tensor, const Values& sizes, std::string_view argument);
  Value full(const Values& sizes, const Value& fill, DType type);
  Value iota(const Value& count);
  // int32 bits, as ir/graph.h defines them.
  Value random(const Value& seed, const Value& stream, const Values& sizes);

  // Scalars alone give a scalar.
  Value map(Op op, const Values& operands);
  Value cast(const Value& value, DType type);
  Value reinterpret(const Value& value, DType type);
  // Sum, Prod, Min or Max. No axes reduce nothing; no elements give the identity.
  Value reduce(Reducer reducer, const Value& tensor, const Axes& axes, bool keep_axes);
  // The other reducers.
  std::pair<Value, Value> reduce_pair(Reducer reducer, const Value& tensor, const Axes& axes, bool keep_axes);
  Value scan(Op combine, const Value& tensor, int axis);
  // h[t] = a[t] * h[t - 1] + b[t], on floats that are not narrow. `initial` lacks the axis.
  Value recurrence(const Value& a, const Value& b, int axis, const std::optional<Value>& initial,
                   bool reverse);
  // Reduces the ragged rows of axis 0 by sum, mean, min, max, logsumexp or argmax.
  Value segment_reduce(std::string_view name, const Value& values, const Value& splits, bool last_tie);
  // Each of `count` elements gets the value of the ragged row that it lies in, or else 0.
  Value segment_broadcast(const Value& rows, const Value& splits, const Value& count);

  // May add leading axes. A size of -1 keeps the tensor's own.
  Value expand(const Value& tensor, const Values& sizes);
  // One size may be -1.
  Value reshape(const Value& tensor, const Values& sizes);
  Value permute(const Value& tensor, const Axes& order);
  // Drops axes of size 1 and, on request, those that were expanded from size 1.
  Value squeeze(const Value& tensor, const Axes& axes, bool expanded_too = false);
  // Adds axes of size 1, at these places of the result.
  Value unsqueeze(const Value& tensor, const Axes& axes);
  // As Python's slices: negative bounds count from the end, and all are clamped.
  Value slice(const Value& tensor, int axis, const std::optional<Value>& start,
              const std::optional<Value>& stop, const Value& step = 1);
  Value flip(const Value& tensor, const Axes& axes);
  // `axis` comes to count the windows, and a new last axis runs along each.
  Value windows(const Value& tensor, int axis, const Value& size, const Value& step, const Value& dilation);
  // Element i is flat[offset + i . strides], where `flat` has rank 1.
  Value as_strided(const Value& flat, const Values& sizes, const Values& strides, const Value& offset);

  Value cat(const Values& pieces, int axis);
  // Widths come in pairs (before, after), last axis first. Negative ones crop.
  Value pad(const Value& tensor, const Values& widths, const Value& fill);
  // The base, with `update` broadcast over the slice.
  Value slice_scatter(const Value& base, const Value& update, int axis, const std::optional<Value>& start,
                      const std::optional<Value>& stop, const Value& step = 1);
  // One subscript for each axis of the source. Index tensors broadcast to `sizes`, the result's shape.
  // With `wrap`, negative indices count from the end.
  Value gather(const Value& source, const Values& sizes, const std::vector<Subscript>& subscripts, bool wrap);
  // One subscript for each axis of the base. Index tensors broadcast to the shape of `updates`.
  Value scatter(const Value& base, const Value& updates, const std::vector<Subscript>& subscripts, Op combine,
                bool wrap);

  // The tensor. Computing an element is an error with this message where the bool `holds` is false.
  Value check(const Value& tensor, const Value& holds, std::string_view message);

  // A call that the host makes. `numbers` are scalars, which binding works out.
  Value opaque(int callee, const std::string& name, const Values& operands, const Values& numbers);
  // A result of type Object has no sizes.
  Value opaque_result(const Value& call, int position, DType type, const Values& sizes,
                      const Values& strides);

  // These four are Builder's. Without strides, `store` is row-major.
  Value store(const Value& tensor, const std::optional<Values>& strides = std::nullopt);
  Value with_strides(const Value& tensor, const Values& strides);
  void store_into(const Value& input, const Value& tensor);
  void output(const Value& value, const std::optional<Values>& strides = std::nullopt);
  // As `store`, and no kernel both writes and reads the result.
  Value kernel_boundary(const Value& tensor);
  // As `output`, but a copy if any input is written, so that it shows the values from before the call.
  void output_view(const Value& tensor);
  // Makes the last output the overwritten input itself, if `tensor` is stored into one, earlier or later.
  void prefer_overwritten_input(const Value& tensor) { output_steps_[output_count_ - 1] = tensor.id; }

  // A copy whose outputs go on with the new value of each overwritten input, by position.
  std::unique_ptr<Fusion> returning_writes() const;
  // A copy that takes a tensor of rank 0, on the call's device, in place of a trailing input.
  std::unique_ptr<Fusion> reading_from_memory(int position) const;
  int step_count() const { return length(steps_); }
  int output_count() const { return output_count_; }
  bool scatters() const { return scatters_; }
  // Until it is changed, errors in new steps name this instead of their operation. Empty for none.
  void set_label(std::string label) { label_ = std::move(label); }

  // Makes all that is recorded while it lives one operation: the outermost gives errors its name, and an
  // exception takes the steps back. It cannot take back an output or a `store_into`, so those come last.
  class Scope {
   public:
    Scope(Fusion& fusion, std::string_view name);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Fusion& fusion_;
    size_t steps_;
    size_t needed_;
    int trailing_;
    bool scatters_;
    int exceptions_;
  };

  // Checks, for use inside a Scope. `argument` is the name that an error gives.
  template <class... Pieces>
  [[noreturn]] void reject(ErrorKind kind, const Pieces&... pieces) const {
    fail(kind, operations_.back(), ": ", pieces...);
  }
  void check_own(const Value& value, std::string_view argument) const;
  void check_numeric(const Value& value, std::string_view argument) const;
  void check_tensor(const Value& value, std::string_view argument) const;
  void check_scalar(const Value& value, std::string_view argument) const;
  // From 0 up.
  int checked_axis(int axis, int rank) const;
  // Distinct, from 0 up and in the order given. As in PyTorch, rank 0 takes axis 0 or -1, and drops it.
  Axes checked_axes(const Axes& axes, int rank) const;

 private:
  friend const std::vector<InputDeclaration>& input_declarations(const Fusion& fusion);
  friend Graph bind(const Fusion& fusion, std::span<const InputFacts> inputs);

  using Action = std::function<BoundValue(Binder&)>;
  struct Step {
    Action action;
    int operation = 0;
    int input = -1;
    std::vector<int> scalars;  // the steps that a foldable scalar is made from
    bool needed = false;       // binding must know its value
  };

  Fusion(const Fusion&) = default;

  Value record(Value result, Action action, const Values& scalars = {});
  Value record_view(const Value& tensor, int rank, Action action);
  Value add_input(Value result, InputDeclaration declaration);
  // Checks that binding can work these out, and marks the inputs that it needs for that.
  void need_number(const Value& scalar, std::string_view argument);
  void need_integers(const Values& scalars, std::string_view argument);
  void need_strides(const Values& strides, int rank);
  void need_bounds(const std::optional<Value>& start, const std::optional<Value>& stop, const Value& step);
  void set_needed(int step, bool needed);
  void check_element_type(DType type) const;
  void check_same_type(const Value& value, const Value& model, std::string_view argument) const;
  void check_subscripts(const std::vector<Subscript>& subscripts, int indexed_rank, int moved_rank) const;
  // The message of a check on data, after the name of the operation that is being recorded.
  std::string failure_text(std::string_view problem) const;
  DType operand_type(Op op, const Values& operands) const;

  uint64_t serial_;
  std::vector<Step> steps_;
  std::vector<InputDeclaration> inputs_;
  std::map<int, Value> writes_;      // by the position of the input
  std::map<int, int> output_steps_;  // by the position of an output that may be an overwritten input
  std::vector<std::string> operations_;
  std::vector<int> needed_;  // in the order of marking, so that it can be undone
  std::string label_;
  int trailing_count_ = 0;  // the last of inputs_
  int output_count_ = 0;
  int depth_ = 0;
  bool scatters_ = false;
};

}  // namespace fusewright
