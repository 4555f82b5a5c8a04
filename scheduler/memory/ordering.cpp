#include "scheduler/memory/ordering.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/address.h"

namespace fusewright {
namespace {

// Program order tends to find its operands in L2, so another order must lower the peak to this fraction.
constexpr double kMaxPeakRatio = 0.98;

struct Tensor {
  int64_t bytes = 0;
  bool is_input = false;
  bool is_returned = false;
  std::set<int> users;  // its writer too
};

// One step. `before` and `after` are its direct dependencies and dependents.
struct Task {
  bool is_call = false;
  int64_t allocated = 0;
  std::vector<int> tensors;
  std::vector<int> before;
  std::vector<int> after;
};

struct Problem {
  std::vector<Task> tasks;
  std::vector<Tensor> tensors;
};

// The node whose buffer holds a cut point. A scatter uses its base's.
NodeId buffer_of(const Graph& graph, const CutPoints& cut_points, NodeId cut_point) {
  return buffer_owner(graph, cut_points.backing[cut_point]);
}

void add_tensors(Problem& problem, const Graph& graph, const CutPoints& cut_points,
                 const std::vector<int>& step_of) {
  problem.tensors.resize(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!cut_points.is_cut_point[id] || graph[id].is<Opaque>()) continue;
    std::set<int>& users = problem.tensors[buffer_of(graph, cut_points, id)].users;
    if (step_of[id] >= 0) users.insert(step_of[id]);
    for (const NodeId reader : cut_points.readers[id]) users.insert(step_of[reader]);
  }
  for (const Output& output : graph.outputs) {
    if (const auto address = address_of(graph, output.node))
      problem.tensors[buffer_of(graph, cut_points, address->memory)].is_returned = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    Tensor& tensor = problem.tensors[id];
    const bool overwrites = graph[id].is<Store>() && graph[id].as<Store>().into;
    if (tensor.users.empty() || overwrites || (!is_memory(graph, id) && tensor.users.size() == 1)) continue;
    tensor.bytes = graph[id].bytes();
    tensor.is_input = step_of[id] < 0;
    if (!tensor.is_input) problem.tasks[step_of[id]].allocated += tensor.bytes;
    for (const int user : tensor.users) problem.tasks[user].tensors.push_back(id);
  }
}

Problem describe(const std::vector<HorizontalFusion>& steps, const Graph& graph, const CutPoints& cut_points,
                 const GroupGraph& groups) {
  Problem problem{.tasks = std::vector<Task>(steps.size())};
  std::vector<int> step_of(graph.size(), -1);
  for (int step = 0; step < length(steps); ++step) {
    for (const NodeId member : groups.members(groups.group_of(steps[step][0][0]))) step_of[member] = step;
  }
  for (int step = 0; step < length(steps); ++step) {
    const GroupId group = groups.group_of(steps[step][0][0]);
    problem.tasks[step].is_call = graph[group].is<Opaque>();
    for (const GroupId next : groups.successors(group)) {
      problem.tasks[step].after.push_back(step_of[next]);
      problem.tasks[step_of[next]].before.push_back(step);
    }
  }
  add_tensors(problem, graph, cut_points, step_of);
  return problem;
}

// The peak of live bytes, beyond those of the inputs.
int64_t peak_of(const Problem& problem, const std::vector<int>& sequence, bool frees_inputs) {
  std::vector<size_t> uses(problem.tensors.size());
  int64_t alive = 0;
  int64_t peak = 0;
  for (const int step : sequence) {
    alive += problem.tasks[step].allocated;
    peak = std::max(peak, alive);
    for (const int id : problem.tasks[step].tensors) {
      const Tensor& tensor = problem.tensors[id];
      const bool is_freed = !tensor.is_returned && (frees_inputs || !tensor.is_input);
      if (++uses[id] == tensor.users.size() && is_freed) alive -= tensor.bytes;
    }
  }
  return peak;
}

// List scheduling in program order, but a ready kernel that frees more than it allocates runs at once.
class Sequencer {
 public:
  explicit Sequencer(const Problem& problem)
      : problem_(problem), done_(problem.tasks.size()), uses_(problem.tensors.size()) {
    for (const Task& task : problem.tasks) waiting_.push_back(length(task.before));
  }

  // With `defers`, a kernel waits for the first call that needs it.
  std::vector<int> run(bool defers) && {
    for (int step = 0; defers && step < length(problem_.tasks); ++step) {
      if (problem_.tasks[step].is_call) run_with_dependencies(step);
    }
    for (int step = 0; step < length(problem_.tasks); ++step) run_step(step);
    return std::move(sequence_);
  }

 private:
  void run_with_dependencies(int step) {
    std::set<int> needed = {step};
    for (std::vector<int> pending = {step}; !pending.empty();) {
      const Task& task = problem_.tasks[pending.back()];
      pending.pop_back();
      for (const int earlier : task.before) {
        if (!done_[earlier] && needed.insert(earlier).second) pending.push_back(earlier);
      }
    }
    for (const int next : needed) run_step(next);
  }

  // Appends the step, and then every kernel that now frees memory.
  void run_step(int step) {
    for (std::vector<int> pending = {step}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (done_[next] || (next != step && !frees_memory_now(next))) continue;
      done_[next] = true;
      sequence_.push_back(next);
      const Task& task = problem_.tasks[next];
      for (const int id : task.tensors) {
        const std::set<int>& users = problem_.tensors[id].users;
        if (++uses_[id] + 1 == users.size()) pending.insert(pending.end(), users.begin(), users.end());
      }
      for (const int later : task.after) {
        if (--waiting_[later] == 0) pending.push_back(later);
      }
    }
  }

  bool frees_memory_now(int step) const {
    const Task& task = problem_.tasks[step];
    if (task.is_call || waiting_[step] > 0) return false;
    int64_t freed = 0;
    for (const int id : task.tensors) {
      const Tensor& tensor = problem_.tensors[id];
      if (!tensor.is_input && !tensor.is_returned && uses_[id] + 1 == tensor.users.size())
        freed += tensor.bytes;
    }
    return freed > task.allocated;
  }

  const Problem& problem_;
  std::vector<bool> done_;
  std::vector<size_t> uses_;
  std::vector<int> waiting_;
  std::vector<int> sequence_;
};

}  // namespace

std::vector<HorizontalFusion> order_for_memory(std::vector<HorizontalFusion> steps, const Graph& graph,
                                               const CutPoints& cut_points, const GroupGraph& groups) {
  if (steps.size() < 3) return steps;
  const Problem problem = describe(steps, graph, cut_points, groups);
  std::vector<int> best(steps.size());
  std::iota(best.begin(), best.end(), 0);
  for (const bool defers : {false, true}) {
    std::vector<int> sequence = Sequencer(problem).run(defers);
    const auto ratio = [&](bool frees_inputs) {
      return static_cast<double>(1 + peak_of(problem, sequence, frees_inputs)) /
             static_cast<double>(1 + peak_of(problem, best, frees_inputs));
    };
    const auto [lower, higher] = std::minmax({ratio(false), ratio(true)});
    if (lower < kMaxPeakRatio && higher <= 1) best = std::move(sequence);
  }
  std::vector<HorizontalFusion> ordered;
  ordered.reserve(steps.size());
  for (const int step : best) ordered.push_back(std::move(steps[step]));
  return ordered;
}

}  // namespace fusewright
