#include <algorithm>
#include <new>

#include "library/internals.h"
#include "runtime/executor.h"
#include "runtime/support/byte_range.h"

namespace fusewright {
inline namespace v1 {
namespace {

std::shared_ptr<void> host_memory(size_t bytes) {
  static constexpr std::align_val_t kAlignment{kMaxAlignment};
  return {::operator new(bytes, kAlignment), [](void* memory) { ::operator delete(memory, kAlignment); }};
}

std::string device_name(int device) { return device == kHost ? "the host" : text("device ", device); }

void check_input(const Array& array, const InputDeclaration& declared, int position) {
  if (array.strides.size() != array.sizes.size()) {
    fail(ErrorKind::Value, "input ", position, " must have no strides or one for each of its ",
         array.sizes.size(), " sizes, but has ", array.strides.size());
  }
  if (array.data == nullptr && element_count(array.sizes) > 0) {
    fail(ErrorKind::Value, "input ", position, " must have memory, but its pointer is null");
  }
  const bool is_number = array.sizes.empty() && array.type == ElementType::Float64 && array.device == kHost;
  if (declared.kind == InputDeclaration::Kind::Number && !is_number) {
    fail(ErrorKind::Type, "input ", position, " must come from number(), but is an array");
  }
}

// The arrays of one run. A handle's id is its place among them.
class ArrayHost final : public Host {
 public:
  ArrayHost(std::span<const InputDeclaration> declarations, std::vector<Array> inputs, RunOptions options)
      : arrays_(std::move(inputs)), options_(std::move(options)) {
    check_input_count(declarations.size(), arrays_.size());
    std::optional<int> first_tensor;
    for (int k = 0; k < length(arrays_); ++k) {
      Array& array = arrays_[k];
      if (std::ranges::any_of(array.sizes, [](int64_t size) { return size < 0; })) {
        fail(ErrorKind::Value, "input ", k, " must have sizes of 0 or more, but has ",
             shape_text(array.sizes));
      }
      if (array.strides.empty()) array.strides = row_major_strides(array.sizes);
      check_input(array, declarations[k], k);
      operands_.push_back(
          {{static_cast<size_t>(k), array.data}, dtype_of(array.type), array.sizes, array.strides});
      if (declarations[k].kind != InputDeclaration::Kind::Tensor) continue;
      if (first_tensor && array.device != device_) {
        fail(ErrorKind::Value, "input ", k, " must be on ", device_name(device_), ", as input ",
             *first_tensor, " is, but is on ", device_name(array.device));
      }
      first_tensor = first_tensor.value_or(k);
      device_ = array.device;
    }
  }

  // They refer to the inputs' sizes, which stay where they are when `arrays_` grows.
  std::span<const Operand> operands() const { return operands_; }
  ExecutionTarget place() const { return ExecutionTarget::of_device(device_); }
  const Array& operator[](const Handle& handle) const { return arrays_.at(handle.id); }

  Handle allocate(DType type, const Shape& sizes, const Shape& strides) override {
    const size_t bytes = std::max<size_t>(byte_range(type, sizes, strides).size(), 1);
    std::shared_ptr<void> memory = options_.allocate ? options_.allocate(bytes) : host_memory(bytes);
    if (!memory) throw std::bad_alloc();
    if (reinterpret_cast<uintptr_t>(memory.get()) % kMaxAlignment != 0) {
      fail(ErrorKind::Value, "RunOptions::allocate must give memory that is aligned to ", kMaxAlignment,
           " bytes");
    }
    return hold({memory.get(), static_cast<ElementType>(type), sizes, strides, device_, memory});
  }

  Handle view(const Handle& base, const Shape& sizes, const Shape& strides, int64_t offset) override {
    const Array& whole = (*this)[base];
    void* const data = static_cast<char*>(whole.data) + offset * size_of(dtype_of(whole.type));
    return hold({data, whole.type, sizes, strides, whole.device, whole.owner});
  }

  std::vector<Handle> call(const Opaque& callee, std::span<const Handle> /*arguments*/) override {
    fail(ErrorKind::Internal, "internal error: a definition in C++ calls ", callee.name);
  }

  void release(const Handle& handle) override { arrays_.at(handle.id).owner.reset(); }

 private:
  Handle hold(Array array) {
    arrays_.push_back(std::move(array));
    return {arrays_.size() - 1, arrays_.back().data};
  }

  std::vector<Array> arrays_;
  std::vector<Operand> operands_;
  RunOptions options_;
  int device_ = kHost;
};

}  // namespace

Array number(double value) {
  const auto held = std::make_shared<double>(value);
  return {.data = held.get(), .type = ElementType::Float64, .owner = held};
}

struct Runner::State {
  explicit State(std::shared_ptr<const Fusion> fusion) : executor(std::move(fusion)) {}
  Executor executor;
};

Runner::Runner(const Definition& definition) {
  const Fusion& fusion = Internals::fusion(definition);
  if (fusion.output_count() == 0)
    throw std::invalid_argument("the definition must have an output, but has none");
  state_ = std::make_shared<State>(std::make_shared<const Fusion>(fusion));
}

std::vector<Array> Runner::run(const std::vector<Array>& inputs, const RunOptions& options) const {
  return with_standard_errors([&] {
    ArrayHost host(state_->executor.declarations(), inputs, options);
    if (host.place().kind == ExecutionTarget::Kind::Cuda && !options.allocate) {
      fail(ErrorKind::Value, "inputs on a GPU need RunOptions::allocate, but it is empty");
    }
    std::vector<Array> outputs;
    for (const Handle& output :
         state_->executor.execute(host.operands(), host.place(), host, options.stream)) {
      outputs.push_back(host[output]);
    }
    return outputs;
  });
}

std::string Runner::explain(const std::vector<Array>& inputs, std::string_view target) const {
  return with_standard_errors([&] {
    const Executor& executor = state_->executor;
    const ArrayHost host(executor.declarations(), inputs, {});
    const Signature signature(executor.declarations(), host.operands(), {}, std::pmr::get_default_resource());
    return executor.plan(signature.facts(), device_for_target(target)).str();
  });
}

}  // namespace v1
}  // namespace fusewright
