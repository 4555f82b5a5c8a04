// Runs the steps of a plan. This is the warm path: for a small plan it takes no memory from the heap.
#include <cstring>

#include "ir/support/error.h"
#include "runtime/buffer_assignment.h"
#include "runtime/dump.h"
#include "runtime/program.h"
#include "runtime/stats.h"
#include "runtime/support/arena.h"

namespace fusewright {
namespace {

struct LoadedStep {
  StepMemory memory;
  std::vector<std::unique_ptr<LoadedKernel>> kernels;
  std::optional<Buffer> workspace;
};

// The state of one call.
class Run {
 public:
  Run(const Plan& plan, Backend& backend, std::span<const Handle> inputs, Host& host, void* stream)
      : plan_(plan), backend_(backend), host_(host), stream_(stream), buffers_(plan.buffers.size(), &arena_) {
    ensure(inputs.size() == plan.graph.inputs.size(), "a program got the wrong number of inputs");
    std::copy(inputs.begin(), inputs.end(), buffers_.begin());
    must_leave_ = backend.enter();
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    if (must_leave_) backend_.leave();
  }

  void take(const Step& step, const Choice& choice, const LoadedStep& loaded) {
    for (const BufferAssignment& assignment : loaded.memory.assignments)
      buffers_[assignment.buffer] = provide(assignment);
    if (const auto* call = std::get_if<Call>(&step.work)) make(*call);
    if (loaded.workspace) workspace_ = allocate(*loaded.workspace);
    for (size_t k = 0; k < loaded.kernels.size(); ++k) launch(choice.kernels[k], *loaded.kernels[k]);
    if (loaded.workspace) host_.release(workspace_);
    for (const BufferId id : loaded.memory.release) host_.release(buffers_[id]);
  }

  Handle tensor(const TensorRef& ref) {
    const Handle& base = buffers_[ref.buffer];
    return ref.whole ? base : host_.view(base, ref.sizes, ref.strides, ref.offset);
  }

 private:
  Handle provide(const BufferAssignment& assignment) {
    if (assignment.inherited) return buffers_[*assignment.inherited];
    const Buffer& buffer = plan_.buffers[assignment.buffer];
    for (const BufferId donor : assignment.donors) {
      if (host_.gives_up(buffers_[donor], assignment.bytes))
        return host_.view(buffers_[donor], buffer.sizes, buffer.strides, 0);
    }
    return allocate(buffer);
  }

  Handle allocate(const Buffer& buffer) {
    const Handle handle = host_.allocate(buffer.dtype, buffer.sizes, buffer.strides);
    backend_.on_allocation(handle, buffer);
    return handle;
  }

  uint64_t word_for(const Argument& argument) const {
    const auto [buffer, byte_offset] = argument.location;
    if (argument.kind == Argument::Kind::Pointer) {
      const Handle& base = buffer == kWorkspace ? workspace_ : buffers_[buffer];
      return reinterpret_cast<uint64_t>(base.data) + static_cast<uint64_t>(byte_offset);
    }
    if (argument.kind != Argument::Kind::Value) return argument.bits;
    uint64_t value = 0;
    std::memcpy(&value, buffers_[buffer].data, size_of(plan_.buffers[buffer].dtype));
    return value;
  }

  void launch(const Kernel& kernel, const LoadedKernel& loaded) {
    parameters_.resize(kernel.arguments.size());
    for (size_t k = 0; k < parameters_.size(); ++k) parameters_[k] = word_for(kernel.arguments[k]);
    stats().launches.fetch_add(1, std::memory_order_relaxed);
    loaded.launch(parameters_, stream_);
  }

  void make(const Call& call) {
    arguments_.clear();
    for (const TensorRef& ref : call.arguments) arguments_.push_back(tensor(ref));
    const std::vector<Handle> results = host_.call(call.callee, arguments_);
    for (size_t k = 0; k < arguments_.size(); ++k) {
      if (!call.arguments[k].whole) host_.release(arguments_[k]);
    }
    for (size_t k = 0; k < std::max(results.size(), call.results.size()); ++k) {
      const std::optional<BufferId> buffer = k < call.results.size() ? call.results[k] : std::nullopt;
      if (buffer) {
        buffers_[*buffer] = results.at(k);
      } else if (k < results.size()) {
        host_.release(results[k]);
      }
    }
  }

  const Plan& plan_;
  Backend& backend_;
  Host& host_;
  void* stream_;
  Arena arena_;
  Handles buffers_;
  Handles arguments_{&arena_};
  std::pmr::vector<uint64_t> parameters_{&arena_};
  Handle workspace_;
  bool must_leave_ = false;
};

class KernelProgram final : public Program {
 public:
  KernelProgram(PlannedKernels planned, Backend& backend)
      : Program(planned.plan.graph), planned_(std::move(planned)), backend_(backend) {
    for (StepMemory& memory : arrange_memory(planned_))
      loaded_.push_back(load(length(loaded_), std::move(memory)));
  }

  const PlannedKernels* planned() const override { return &planned_; }

 private:
  LoadedStep load(int step, StepMemory memory) const {
    LoadedStep loaded{std::move(memory)};
    if (planned_.choices[step].kernels.empty()) return loaded;
    const Schedule& schedule = planned_.schedule(step);
    for (const Kernel& kernel : planned_.choices[step].kernels) {
      loaded.kernels.push_back(backend_.load(kernel, schedule, planned_.plan));
    }
    if (schedule.workspace_bytes > 0) loaded.workspace = schedule.workspace();
    return loaded;
  }

  void execute(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const override {
    const Plan& plan = planned_.plan;
    Run run(plan, backend_, inputs, host, stream);
    for (size_t k = 0; k < plan.steps.size(); ++k) run.take(plan.steps[k], planned_.choices[k], loaded_[k]);
    outputs.reserve(outputs.size() + plan.outputs.size());
    for (const TensorRef& output : plan.outputs) outputs.push_back(run.tensor(output));
  }

  const Graph& graph() const override { return planned_.plan.graph; }

  void dump(const std::string& folder) const override {
    dump_plan(folder, planned_, backend_.architecture(planned_.plan.device));
  }

  PlannedKernels planned_;
  Backend& backend_;
  std::vector<LoadedStep> loaded_;  // by step
};

}  // namespace

std::shared_ptr<const Program> kernel_program(PlannedKernels planned, Backend& backend) {
  return std::make_shared<KernelProgram>(std::move(planned), backend);
}

}  // namespace fusewright
