// The runtime's entry point. Runs one fusion on inputs of any sizes, on any device: it builds a Program for
// each new Signature, and caches it. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "ir/definition/binding.h"
#include "runtime/compile.h"
#include "runtime/program.h"
#include "runtime/signature.h"

namespace fusewright {

class PlanCache;

struct ExecutorOptions {
  bool dynamic = false;            // sizes are expected to change, so even the first kernels are dynamic
  bool autotune = false;           // on a GPU, each segment's cheapest schedules are timed
  bool deterministic = false;      // scatters do not depend on the order of threads; a fixed order implies it
  std::optional<Device> plan_for;  // in target of the device that runs the kernels
  PlanOptions planning;
  size_t programs_kept = 512;
};

class Executor {
 public:
  // The fusion must not change afterwards.
  explicit Executor(std::shared_ptr<const Fusion> fusion, ExecutorOptions options = {});

  std::span<const InputDeclaration> declarations() const { return declarations_; }

  // Returns a handle for each output. On a GPU the kernels are queued on `stream`, a CUstream.
  std::vector<Handle> execute(std::span<const Operand> operands, ExecutionTarget target, Host& host,
                              void* stream = nullptr);

  // `execute` in parts, for a caller that must release a lock, such as the GIL, before a compile. `find`
  // never waits for one, and gives null for a new signature. `prepare` builds the program.
  std::shared_ptr<const Program> find(const Signature& signature) { return programs_.find(signature.key()); }
  std::shared_ptr<const Program> prepare(const Signature& signature, void* stream = nullptr);

  // What a first call on that device would try first. Needs no GPU, and NVRTC only for dumping.
  CompiledPlan plan(std::span<const InputFacts> inputs, const Device& device) const;

 private:
  std::shared_ptr<const Program> build(std::span<const InputFacts> inputs, ExecutionTarget target,
                                       void* stream) const;
  Graph run_graph_passes(const Graph& graph, bool is_for_gpu = true) const;
  FormRule form_rule(ExecutionTarget target) const;

  std::shared_ptr<const Fusion> fusion_;
  std::vector<InputDeclaration> declarations_;
  ExecutorOptions options_;
  ProgramCache programs_;
  std::shared_ptr<PlanCache> plan_cache_;  // only where sizes are expected to change
  std::mutex building_;  // so that threads with one new signature agree on the form, and plan once
  std::vector<ExecutionTarget> built_on_;  // guarded by `building_`
};

}  // namespace fusewright
