// The program that every front end records: a list of primitives (primitive.h) whose ranks and types are
// known and whose sizes are symbolic. binding.h turns it into a Graph for one call's sizes.
//
// Each recording method checks its arguments and appends primitives; if it throws, the fusion is unchanged.
// Primitives never promote: types must agree, though a literal takes the type of the other operands. Shapes
// broadcast as in NumPy. Narrow floats are computed in float32. A size, stride or bound is an integer scalar.
// composites.h builds on the primitives, and operations.h adds type promotion.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <variant>

#include "ir/definition/binding.h"
#include "ir/definition/primitive.h"
#include "ir/support/error.h"

namespace fusewright {

// The index for one axis of a gather's source or a scatter's base. An int stands for the position along that
// axis of the result (for a scatter, of the updates). A Value is a tensor of indices.
using Subscript = std::variant<int, Value>;

// A copy accepts the values of the original, and then grows apart from it.
class Fusion {
 public:
  Fusion();

  // Inputs take their positions in the order of these calls. A size of -1 is any size.
  Value tensor_input(DType type, const Shape& sizes);
  // These two go to kernels by value, in 8 bytes, so they cannot be complex.
  Value host_tensor_input(DType type);
  Value number_input(DType type);
  Value object_input();
  // A number input that a front end adds for itself, such as a random seed. It is positioned after all the
  // inputs above, even those defined later. It cannot be used as a size.
  Value trailing_input(DType type);

  Value constant(const Value& number, DType type);
  Value size(const Value& tensor, int axis);
  Values sizes(const Value& tensor);
  // Asserts the tensor's shape when the fusion is bound. A size of -1 is any size.
  void expect_sizes(const Value& tensor, const Values& sizes, std::string_view argument);
  Value full(const Values& sizes, const Value& fill, DType type);
  Value iota(const Value& count);
  // Random int32 bits: see Random in ir/graph.h.
  Value random(const Value& seed, const Value& stream, const Values& sizes);

  // An elementwise operation. If all operands are scalars, so is the result.
  Value map(Op op, const Values& operands);
  // Refuses to drop an imaginary part: take Op::RealPart first.
  Value cast(const Value& value, DType type);
  Value reinterpret(const Value& value, DType type);
  // Sum, Prod, Min or Max. An empty list of axes reduces nothing; an empty axis gives the identity.
  Value reduce(Reducer reducer, const Value& tensor, const Axes& axes, bool keep_axes);
  // For the reducers that have two results.
  std::pair<Value, Value> reduce_pair(Reducer reducer, const Value& tensor, const Axes& axes, bool keep_axes);
  Value scan(Op combine, const Value& tensor, int axis);
  // The matrix product of ir/contraction.h, on real floats. It is always generated.
  Value product(const Value& left, const Value& right);
  // h[t] = a[t] * h[t - 1] + b[t], on floats that are not narrow. `initial` lacks the axis.
  Value recurrence(const Value& a, const Value& b, int axis, const std::optional<Value>& initial,
                   bool reverse);
  // The sorted values and their int64 indices: all, or the first `count`. See ArgSort in ir/graph.h.
  std::pair<Value, Value> sort(const Value& tensor, int axis, const std::optional<Value>& count,
                               bool descending, bool stable);
  // A segmented reduction: sum, mean, min, max, logsumexp or argmax. Row r of the result reduces
  // values[splits[r]:splits[r + 1]] along axis 0.
  Value segment_reduce(std::string_view name, const Value& values, const Value& splits, bool last_tie);
  // The reverse: each of `count` elements gets the value of the row that contains it, or 0 if none does.
  Value segment_broadcast(const Value& rows, const Value& splits, const Value& count);

  // May add leading axes. A size of -1 keeps the tensor's own.
  Value expand(const Value& tensor, const Values& sizes);
  // One size may be -1.
  Value reshape(const Value& tensor, const Values& sizes);
  Value permute(const Value& tensor, const Axes& order);
  // Drops axes of size 1 and, on request, those that were expanded from size 1.
  Value squeeze(const Value& tensor, const Axes& axes, bool expanded_too = false);
  // Adds axes of size 1, at these positions in the result.
  Value unsqueeze(const Value& tensor, const Axes& axes);
  // As Python's slices: negative bounds count from the end, and all are clamped.
  Value slice(const Value& tensor, int axis, const std::optional<Value>& start,
              const std::optional<Value>& stop, const Value& step = 1);
  Value flip(const Value& tensor, const Axes& axes);
  // Sliding windows, as in torch.Tensor.unfold: `axis` indexes the windows, and a new last axis the elements
  // of each.
  Value windows(const Value& tensor, int axis, const Value& size, const Value& step, const Value& dilation);
  // Element i is flat[offset + i . strides], where `flat` has rank 1.
  Value as_strided(const Value& flat, const Values& sizes, const Values& strides, const Value& offset);

  Value cat(const Values& tensors, int axis);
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

  // A run-time assertion. Returns the tensor; computing an element where `holds` is false raises `message`.
  Value check(const Value& tensor, const Value& holds, std::string_view message);

  // A call back into the host, such as a library's matmul. `numbers` are scalars that binding constant-folds.
  // For `is_product`, see Opaque in ir/graph.h.
  Value opaque(int callee, const std::string& name, const Values& operands, const Values& numbers,
               bool is_product = false);
  // A result of type Object has no sizes.
  Value opaque_result(const Value& call, int position, DType type, const Values& sizes,
                      const Values& strides);

  // See the methods of the same names in ir/builder.h. Without strides, `store` is row-major.
  Value store(const Value& tensor, const std::optional<Values>& strides = std::nullopt);
  Value with_strides(const Value& tensor, const Values& strides);
  void store_into(const Value& input, const Value& tensor);
  void output(const Value& value, const std::optional<Values>& strides = std::nullopt);
  // Like `store`, but whatever reads the result runs in a later kernel.
  Value kernel_boundary(const Value& tensor);
  // Outputs a view of an input. If the fusion writes to any input, it outputs a copy instead, so that the
  // caller sees the values from before the call.
  void output_view(const Value& tensor);
  // If `tensor` is also stored into an input, before or after this call, the last output is that input.
  void prefer_overwritten_input(const Value& tensor) { aliasing_outputs_[output_count_ - 1] = tensor.id; }
  // Has every call check the indices and conditions on which no output depends, too.
  void check_unused() { checks_unused_ = true; }

  // A copy with one more output for each overwritten input, in order of position: that input's new value.
  Fusion returning_writes() const;
  // A copy that takes a device tensor of rank 0 in place of a trailing input.
  Fusion reading_from_memory(int position) const;
  // A copy for a caller that supplies all memory, as XLA does. Each output becomes a further input, which is
  // overwritten. Numbers and host tensors become device tensors of rank 0, unless they set a shape.
  Fusion on_buffers() const;

  // Equal fusions bind to equal graphs, and raise equal errors.
  bool operator==(const Fusion& other) const;
  size_t hash() const;
  // One line for each input, primitive and aliasing output.
  std::string str() const;
  // The bytes are for another process of the same build, and are no stored format: other builds may refuse
  // them.
  std::string save() const;
  static Fusion load(std::string_view bytes);
  const std::vector<InputDeclaration>& inputs() const { return inputs_; }
  int primitive_count() const { return length(primitives_); }
  int output_count() const { return output_count_; }
  bool scatters() const { return scatters_; }
  // Errors in primitives recorded from now on name this label, not their operation. Empty turns that off.
  void set_label(std::string label) { label_ = std::move(label); }

  // A transaction that groups primitives into one operation of the user. Errors carry the name of the
  // outermost scope, and an exception rolls the primitives back. Outputs and `store_into` are not rolled
  // back, so record them last.
  class Scope {
   public:
    Scope(Fusion& fusion, std::string_view name);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    void roll_back();

    Fusion& fusion_;
    size_t primitives_;
    size_t needed_;
    int trailing_;
    bool scatters_;
    int exceptions_;
  };

  // Argument checks, for use inside a Scope. `argument` is the name that the error gives.
  template <class... Parts>
  [[noreturn]] void reject(ErrorKind kind, const Parts&... parts) const {
    fail(kind, labels_.back(), ": ", parts...);
  }
  void check_own(const Value& value, std::string_view argument) const;
  void check_numeric(const Value& value, std::string_view argument) const;
  void check_tensor(const Value& value, std::string_view argument) const;
  void check_scalar(const Value& value, std::string_view argument) const;
  void check_real(const Value& value, std::string_view argument) const;
  void check_plain(const Value& value, std::string_view argument) const;
  // Returns the axis counted from the front.
  int checked_axis(int axis, int rank) const;
  // Likewise, and rejects repeats. As in PyTorch, rank 0 accepts axis 0 or -1, which is then left out.
  Axes checked_axes(const Axes& axes, int rank) const;

 private:
  friend Graph bind(const Fusion& fusion, std::span<const InputFacts> inputs);

  void visit_saved_fields(auto& archive);
  // Appends the primitive. `result` gives its type, and is returned with its id set.
  Value record(Value result, Primitive primitive);
  Value record_view(int rank, Primitive primitive);
  Value add_input(Value result, InputDeclaration declaration);
  // These check that binding can constant-fold the scalars, and mark the inputs whose values it then needs.
  void need_number(const Value& scalar, std::string_view argument);
  void need_integers(const Values& scalars, std::string_view argument);
  void need_strides(const Values& strides, int rank);
  // Returns a slice's three operands.
  Values need_bounds(const std::optional<Value>& start, const std::optional<Value>& stop, const Value& step);
  void set_needed(int id, bool needed);
  void check_element_type(DType type) const;
  void check_dtype(const Value& value, DType type, std::string_view argument) const;
  // Checks the subscripts, and adds them to the axes and the operands of a Gather or a Scatter.
  void add_subscripts(Primitive& primitive, const std::vector<Subscript>& subscripts, int indexed_rank,
                      int moved_rank) const;
  // The message of a run-time assertion, prefixed with the operation that is being recorded.
  std::string failure_text(std::string_view problem) const;
  DType operand_type(Op op, const Values& operands) const;

  uint64_t serial_;
  std::vector<Primitive> primitives_;
  std::vector<InputDeclaration> inputs_;
  std::map<int, Value> writes_;          // input position -> its new value
  std::map<int, int> aliasing_outputs_;  // output position -> value id; see prefer_overwritten_input
  std::vector<std::string> labels_;      // the name of each outermost Scope
  std::vector<int> needed_;              // primitives in the order they were marked, for rollback
  std::string label_;
  int trailing_count_ = 0;  // trailing inputs are the last of inputs_
  int output_count_ = 0;
  int depth_ = 0;  // of nested scopes
  bool scatters_ = false;
  bool checks_unused_ = false;
};

}  // namespace fusewright
