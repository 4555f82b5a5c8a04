// A fusion made ready for one signature of its inputs: on a GPU, the simulator or the evaluator.
#pragma once

#include <memory>
#include <memory_resource>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/compile.h"
#include "runtime/evaluator/evaluator.h"
#include "runtime/host.h"

namespace fusewright {

using Handles = std::pmr::vector<Handle>;

// Any number of threads may run one program at once.
class Program {
 public:
  virtual ~Program() = default;

  // Appends a handle for each output. Kernels are queued on the stream, and nothing waits for them.
  void run(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const;

  // For the host, which must deliver them as declared: the Result nodes of the call that a run makes after
  // `earlier_calls` others.
  const std::vector<Node>& results_of_call(int earlier_calls) const { return results_.at(earlier_calls); }

  // Null for the evaluator.
  virtual const PlannedKernels* planned() const { return nullptr; }

 protected:
  explicit Program(const Graph& graph);

 private:
  virtual void execute(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const = 0;
  virtual const Graph& graph() const = 0;
  virtual void dump(const std::string& folder) const = 0;
  void dump_once(const char* folder) const;

  std::vector<std::vector<Node>> results_;
  mutable std::mutex dump_mutex_;
  mutable std::string dumped_to_;
};

std::shared_ptr<const Program> evaluator_program(Graph graph, Precision precision);
std::shared_ptr<const Program> kernel_program(PlannedKernels planned, Backend& backend);

// Rethrows the exception being handled. If that is a fault of Fusewright's own, it gains the graph's text.
[[noreturn]] void rethrow_with_graph(const Graph& graph);

}  // namespace fusewright
