#include "runtime/program.h"

#include <algorithm>
#include <stdexcept>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "runtime/dump.h"
#include "runtime/support/fork_guard.h"

namespace fusewright {
namespace {

class EvaluatorProgram final : public Program {
 public:
  EvaluatorProgram(Graph graph, Precision precision)
      : Program(graph), graph_(std::move(graph)), precision_(precision) {}

 private:
  void execute(std::span<const Handle> inputs, Host& host, void* /*stream*/,
               Handles& outputs) const override {
    for (const Handle& output : evaluate(graph_, inputs, host, precision_)) outputs.push_back(output);
  }
  const Graph& graph() const override { return graph_; }
  void dump(const std::string& folder) const override { dump_graph(folder, graph_); }

  Graph graph_;
  Precision precision_;
};

std::string_view bytes_of(std::span<const int64_t> key) {
  return {reinterpret_cast<const char*>(key.data()), key.size_bytes()};
}

}  // namespace

Program::Program(const Graph& graph) {
  std::unordered_map<NodeId, size_t> call_of;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<Opaque>()) {
      call_of[id] = call_results_.size();
      call_results_.emplace_back();
    } else if (node.is<Result>() && call_of.contains(node.operands.front())) {
      const auto& [position, strides] = node.as<Result>();
      CallResults& results = call_results_[call_of[node.operands.front()]];
      results.resize(std::max(length(results), position + 1));
      results[position] = Buffer{node.dtype, node.shape, strides};
    }
  }
}

void Program::run(std::span<const Handle> inputs, Host& host, void* stream, Handles& outputs) const {
  try {
    if (const char* folder = dump_folder()) dump_once(folder);
    execute(inputs, host, stream, outputs);
  } catch (const std::exception&) {
    rethrow_with_graph(graph());
  }
}

void Program::dump_once(const char* folder) const {
  const ForkGuard guard;
  const std::scoped_lock lock(dump_mutex_);
  if (dumped_to_ == folder) return;
  dump(folder);
  dumped_to_ = folder;
}

std::shared_ptr<const Program> evaluator_program(Graph graph, Precision precision) {
  return std::make_shared<EvaluatorProgram>(std::move(graph), precision);
}

std::shared_ptr<const Program> ProgramCache::find(std::span<const int64_t> signature) {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty()) return nullptr;
  if (bytes_of(entries_.front().signature) != bytes_of(signature)) {
    const auto found = by_bytes_.find(bytes_of(signature));
    if (found == by_bytes_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  return entries_.front().program;
}

void ProgramCache::insert(std::span<const int64_t> signature, std::shared_ptr<const Program> program) {
  const std::scoped_lock lock(mutex_);
  entries_.push_front({{signature.begin(), signature.end()}, std::move(program)});
  by_bytes_.emplace(bytes_of(entries_.front().signature), entries_.begin());
  if (entries_.size() > capacity_) {
    by_bytes_.erase(bytes_of(entries_.back().signature));
    entries_.pop_back();
  }
}

void rethrow_with_graph(const Graph& graph) {
  std::string message;
  try {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
    message = error.what();
  } catch (const std::logic_error& error) {
    message = text("internal error: ", error.what());
  } catch (const std::bad_variant_access& error) {
    message = text("internal error: ", error.what());
  } catch (const std::bad_optional_access& error) {
    message = text("internal error: ", error.what());
  }
  fail(ErrorKind::Internal, message,
       "\n\nThis is a fault in Fusewright. Please report it, with this graph:\n", graph_text(graph));
}

}  // namespace fusewright
