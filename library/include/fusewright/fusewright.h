// Fusewright for C++: define a fusion once, then run it on arrays in host or device memory.
//
// A wrong argument throws std::invalid_argument, an axis or index out of range std::out_of_range, and a
// missing or failing driver or NVRTC std::runtime_error.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace fusewright {
inline namespace v1 {

enum class ElementType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float8E4M3,
  Float8E5M2,
  Float16,
  BFloat16,
  Float32,
  Float64,
  UInt16,
  UInt32,
  UInt64,
  Float8E8M0,
  Complex64,
  Complex128,
};

// A device is the ordinal of a GPU, or this.
inline constexpr int kHost = -1;

// Elements in memory. A run never writes to its inputs.
struct Array {
  void* data = nullptr;  // element 0
  ElementType type = ElementType::Float32;
  std::vector<int64_t> sizes = {};
  std::vector<int64_t> strides = {};  // in elements; empty stands for row-major
  int device = kHost;
  std::shared_ptr<void> owner = {};  // keeps a result's memory alive; an input needs none
};

// The argument for a Definition::number_input.
Array number(double value);

// A tensor or a number of one definition. A plain number converts to one.
class Expression {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Expression(double literal);
  Expression(int64_t literal);
  Expression(std::integral auto literal) : Expression(static_cast<int64_t>(literal)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend struct Internals;
  struct State;
  explicit Expression(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

// A program whose ranks and types are fixed, and whose sizes are open. Copies refer to the same program.
class Definition {
 public:
  Definition();

  // A run takes its inputs, and gives its outputs, in the order of these calls.
  Expression input(ElementType type, int rank);
  Expression number_input();
  void output(const Expression& value);

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

// Names and type rules are those of `fd.ops` in Python. Shapes broadcast as in NumPy, and a negative axis
// counts from the end.
Expression elementwise(std::string_view name, const std::vector<Expression>& operands);
// sum, prod, max, min, mean, argmax, argmin, any, all or logsumexp.
Expression reduce(std::string_view name, const Expression& x, const std::vector<int>& axes,
                  bool keep_axes = false);
// cumsum, cumprod, cummin or cummax.
Expression scan(std::string_view name, const Expression& x, int axis);
struct Sorted {
  Expression values;
  Expression indices;  // int64
};
// NaN is the greatest value, and equal values keep their order.
Sorted sort(const Expression& x, int axis, bool descending = false);
// The first k elements of such a sort.
Sorted topk(const Expression& x, int64_t k, int axis = -1, bool largest = true);
// As NumPy's matmul. It is always a generated kernel, which suits products with up to about 32 rows or
// columns.
Expression matmul(const Expression& a, const Expression& b);
Expression softmax(const Expression& x, int axis);
// Both norms work on the last `axis_count` axes, whose shape the weight and the bias must have.
Expression layer_norm(const Expression& x, int axis_count, const std::optional<Expression>& weight = {},
                      const std::optional<Expression>& bias = {}, const Expression& epsilon = 1e-5);
Expression rms_norm(const Expression& x, int axis_count, const std::optional<Expression>& weight = {},
                    const std::optional<Expression>& epsilon = {});
// x is [batch, channels, positions...], and the weight is [channels * multiplier, 1, taps...]. Each setting
// has a number for each axis of positions, or one for all.
Expression depthwise_conv(const Expression& x, const Expression& weight,
                          const std::optional<Expression>& bias = {},
                          const std::vector<int64_t>& stride = {1}, const std::vector<int64_t>& padding = {0},
                          const std::vector<int64_t>& dilation = {1});
Expression cast(const Expression& x, ElementType type);
// One size may be -1.
Expression reshape(const Expression& x, const std::vector<int64_t>& sizes);
Expression permute(const Expression& x, const std::vector<int>& order);
// As Python's x[start:stop:step] along the axis.
Expression slice(const Expression& x, int axis, int64_t start, int64_t stop = INT64_MAX, int64_t step = 1);
Expression concat(const std::vector<Expression>& pieces, int axis);
// Widths come in pairs (before, after), last axis first. Negative ones crop.
Expression pad(const Expression& x, const std::vector<int64_t>& widths, const Expression& fill = 0);

// An index out of range throws when the host runs the fusion, and fails an assertion on a GPU.
// Replaces one axis of x by the axes of `index`, as an embedding lookup does.
Expression take(const Expression& x, const Expression& index, int axis);
// These are PyTorch's functions of the same names. `source` may be a number.
Expression gather(const Expression& x, const Expression& index, int axis);
Expression scatter(const Expression& x, const Expression& index, const Expression& source, int axis);
Expression scatter_add(const Expression& x, const Expression& index, const Expression& source, int axis);

// Random numbers with the shape and type of x: from [0, 1), or from the standard normal distribution. They
// depend only on the seed and the offset, which are whole numbers.
Expression rand_like(const Expression& x, const Expression& seed, const Expression& offset = 0);
Expression randn_like(const Expression& x, const Expression& seed, const Expression& offset = 0);

inline Expression operator-(const Expression& x) { return elementwise("neg", {x}); }
inline Expression operator+(const Expression& a, const Expression& b) { return elementwise("add", {a, b}); }
inline Expression operator-(const Expression& a, const Expression& b) { return elementwise("sub", {a, b}); }
inline Expression operator*(const Expression& a, const Expression& b) { return elementwise("mul", {a, b}); }
inline Expression operator/(const Expression& a, const Expression& b) {
  return elementwise("truediv", {a, b});
}

struct RunOptions {
  void* stream = nullptr;  // a cudaStream_t of the inputs' device
  // Gives memory on the inputs' device, aligned to 16 bytes, for results and temporaries. A GPU needs it.
  // A temporary is dropped while its kernels are still queued, so it must be freed in the stream's order.
  std::function<std::shared_ptr<void>(size_t bytes)> allocate = {};
};

// Compiles a definition, as it is now, for each layout of inputs that it meets. Any number of threads may
// use it at once, and copies share what has been compiled.
class Runner {
 public:
  explicit Runner(const Definition& definition);

  // On a GPU it queues the kernels and returns. On the host it interprets, as a reference that is not fast.
  // A result that is only a view of an input shares the input's memory.
  std::vector<Array> run(const std::vector<Array>& inputs, const RunOptions& options = {}) const;
  // The kernels that a GPU of this architecture would run, and the reason for each split. Needs no GPU.
  std::string explain(const std::vector<Array>& inputs, std::string_view target = "sm_90") const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace v1
}  // namespace fusewright
#pragma GCC visibility pop
