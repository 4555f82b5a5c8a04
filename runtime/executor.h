// Runs one fusion on inputs of any sizes, on any device. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/definition/binding.h"
#include "runtime/compile.h"
#include "runtime/program.h"
#include "runtime/program_cache.h"
#include "runtime/signature.h"

namespace fusewright {

class PlanCache;

struct ExecutorOptions {
  bool dynamic = false;          // sizes are expected to change, so even the first kernels are general
  bool autotune = false;         // on a GPU, each segment's cheapest schedules are timed
  bool deterministic = false;    // scatters do not depend on the order of threads; a fixed order implies it
  std::optional<Device> target;  // plans for this device, whichever runs them
  PlanOptions planning;
  size_t programs_kept = 512;
};

class Executor {
 public:
  // The fusion must not change afterwards.
  explicit Executor(std::shared_ptr<const Fusion> fusion, ExecutorOptions options = {});

  std::span<const InputDeclaration> declarations() const { return declarations_; }

  // Returns a handle for each output. On a GPU the kernels are queued on `stream`, a CUstream.
  std::vector<Handle> execute(std::span<const Operand> operands, ExecutionTarget place, Host& host,
                              void* stream = nullptr);

  // The parts of `execute`, for a caller that holds a lock of its own. This one never waits for a compile,
  // and gives null for a new signature.
  std::shared_ptr<const Program> find(const Signature& signature) {
    return programs_.find(signature.words());
  }
  std::shared_ptr<const Program> prepare(const Signature& signature, void* stream = nullptr);

  // What a first call on that device would try first. Needs no GPU, and NVRTC only for dumping.
  CompiledPlan plan(std::span<const InputFacts> inputs, const Device& device) const;

 private:
  std::shared_ptr<const Program> build(std::span<const InputFacts> inputs, ExecutionTarget place,
                                       void* stream) const;
  Graph for_kernels(const Graph& graph) const;
  FormRule form_rule(ExecutionTarget place) const;

  std::shared_ptr<const Fusion> fusion_;
  std::vector<InputDeclaration> declarations_;
  ExecutorOptions options_;
  ProgramCache programs_;
  std::shared_ptr<PlanCache> plan_cache_;  // only where sizes are expected to change
  std::mutex building_;  // so that threads with one new signature agree on the form, and plan once
  std::vector<ExecutionTarget> built_on_;  // guarded by it
};

}  // namespace fusewright
