// Runs an Executable. This is the warm path: a small executable takes no memory from the heap.
#include <cstring>

#include "ir/support/error.h"
#include "runtime/buffers.h"
#include "runtime/dump.h"
#include "runtime/program.h"
#include "runtime/stats.h"

namespace fusewright {
namespace {

// The state of one run.
class Run {
 public:
  Run(const Executable& executable, Backend& backend, std::span<const Handle> inputs, Host& host,
      void* stream)
      : specs_(executable.buffers),
        backend_(backend),
        host_(host),
        stream_(stream),
        buffers_(specs_.size(), inputs, host) {
    ensure(length(inputs) == executable.input_count, "a program got the wrong number of inputs");
    must_leave_ = backend.enter();
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    if (must_leave_) backend_.leave();
  }

  void run_step(const ExecutableStep& step, const LoadedKernels& loaded) {
    for (const BufferAssignment& assignment : step.assignments)
      buffers_[assignment.buffer] = assign(assignment);
    if (step.call) buffers_.make_call(*step.call);
    for (size_t k = 0; k < loaded.size(); ++k) launch(step.kernels[k], *loaded[k]);
    for (const BufferId id : step.release) host_.release(buffers_[id]);
  }

  Handle tensor(const TensorRef& ref) { return buffers_.tensor(ref); }

 private:
  Handle assign(const BufferAssignment& assignment) {
    if (assignment.inherited) return buffers_[*assignment.inherited];
    const Buffer& buffer = specs_[assignment.buffer];
    for (const BufferId donor : assignment.donors) {
      if (host_.can_donate(buffers_[donor], assignment.bytes))
        return host_.view(buffers_[donor], buffer.sizes, buffer.strides, 0);
    }
    const Handle handle = host_.allocate(buffer.dtype, buffer.sizes, buffer.strides);
    backend_.on_allocation(handle, buffer);
    return handle;
  }

  uint64_t parameter_for(const Argument& argument) {
    const auto [buffer, byte_offset] = argument.location;
    if (argument.kind == Argument::Kind::Pointer)
      return reinterpret_cast<uint64_t>(buffers_[buffer].data) + static_cast<uint64_t>(byte_offset);
    if (argument.kind != Argument::Kind::Value) return argument.bits;
    uint64_t value = 0;
    std::memcpy(&value, buffers_[buffer].data, size_of(specs_[buffer].dtype));
    return value;
  }

  void launch(const Kernel& kernel, const LoadedKernel& loaded) {
    parameters_.resize(kernel.arguments.size());
    for (size_t k = 0; k < parameters_.size(); ++k) parameters_[k] = parameter_for(kernel.arguments[k]);
    stats().launches.fetch_add(1, std::memory_order_relaxed);
    loaded.launch(parameters_, stream_);
  }

  std::span<const BufferSpec> specs_;
  Backend& backend_;
  Host& host_;
  void* stream_;
  Buffers buffers_;
  std::pmr::vector<uint64_t> parameters_{buffers_.memory()};
  bool must_leave_ = false;
};

class KernelProgram final : public Program {
 public:
  KernelProgram(CompiledPlan compiled, Backend& backend)
      : Program(compiled.plan.graph), compiled_(std::move(compiled)), backend_(backend) {
    for (const ExecutableStep& step : compiled_.executable.steps)
      loaded_.push_back(backend.load_all(step.kernels, compiled_.executable.buffers));
  }

  const CompiledPlan* compiled() const override { return &compiled_; }

 private:
  void execute(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const override {
    const Executable& executable = compiled_.executable;
    Run run(executable, backend_, inputs, host, stream);
    for (size_t k = 0; k < loaded_.size(); ++k) run.run_step(executable.steps[k], loaded_[k]);
    outputs.reserve(outputs.size() + executable.outputs.size());
    for (const TensorRef& output : executable.outputs) outputs.push_back(run.tensor(output));
  }

  const Graph& graph() const override { return compiled_.plan.graph; }

  void dump(const std::string& folder) const override {
    dump_plan(folder, compiled_, backend_.architecture(compiled_.executable));
  }

  CompiledPlan compiled_;
  Backend& backend_;
  std::vector<LoadedKernels> loaded_;  // by step
};

}  // namespace

std::shared_ptr<const Program> kernel_program(CompiledPlan compiled, Backend& backend) {
  return std::make_shared<KernelProgram>(std::move(compiled), backend);
}

}  // namespace fusewright
