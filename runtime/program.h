// A fusion that is ready to run on inputs of one signature: an Executable whose kernels are loaded on a GPU
// or in the simulator, a plan for the CPU executor, or a graph for the evaluator.
#pragma once

#include <list>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/backend.h"
#include "runtime/compiled_plan.h"
#include "runtime/evaluator/evaluator.h"
#include "runtime/host.h"

namespace fusewright {

using Handles = std::pmr::vector<Handle>;
// The type and layout of each result of a call, by position. Empty for one that nothing uses.
using CallResults = std::vector<std::optional<Buffer>>;

// Any number of threads may run one program at once.
class Program {
 public:
  virtual ~Program() = default;

  // Appends a handle for each output. Kernels are queued on the stream, and nothing waits for them.
  void run(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const;

  // What the host must deliver for a run's call number `call`, counting from 0.
  const CallResults& results_of_call(int call) const { return call_results_.at(call); }

  // Null for the CPU executor and the evaluator.
  virtual const CompiledPlan* compiled() const { return nullptr; }

 protected:
  // The program makes the calls of this graph, in its order.
  explicit Program(const Graph& graph);

 private:
  virtual void execute(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const = 0;
  virtual const Graph& graph() const = 0;  // for the message of an internal error
  virtual void dump(const std::string& folder) const = 0;
  void dump_once(const char* folder) const;

  std::vector<CallResults> call_results_;
  mutable std::mutex dump_mutex_;
  mutable std::string dumped_to_;
};

std::shared_ptr<const Program> evaluator_program(Graph graph, Precision precision);
std::shared_ptr<const Program> kernel_program(CompiledPlan compiled, Backend& backend);

// An executor's programs, by the key of their signature. It evicts the least recently used. Thread-safe.
class ProgramCache {
 public:
  explicit ProgramCache(size_t capacity) : capacity_(capacity) {}

  // Null if there is none.
  std::shared_ptr<const Program> find(std::span<const int64_t> signature);
  // The signature is not in the cache.
  void insert(std::span<const int64_t> signature, std::shared_ptr<const Program> program);

 private:
  struct Entry {
    std::vector<int64_t> signature;
    std::shared_ptr<const Program> program;
  };

  size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_bytes_;
};

// Rethrows the exception being handled. An internal error gains the graph's text, for the bug report.
[[noreturn]] void rethrow_with_graph(const Graph& graph);

}  // namespace fusewright
