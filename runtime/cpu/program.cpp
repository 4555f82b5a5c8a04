#include "runtime/cpu/program.h"

#include <map>

#include "ir/support/error.h"
#include "runtime/buffers.h"
#include "runtime/cpu/interpreter.h"
#include "runtime/cpu/rewrites.h"
#include "runtime/cpu/sorts.h"
#include "runtime/dump.h"
#include "scheduler/planner.h"
#include "scheduler/search/cpu_schedule.h"

namespace fusewright {
namespace {

std::span<const Launch> launches_of(const Step& step) {
  const auto* segment = std::get_if<Segment>(&step.action);
  return segment != nullptr ? segment->schedules[0].launches : std::span<const Launch>();
}

class CpuProgram final : public Program {
 public:
  explicit CpuProgram(Plan plan) : Program(plan.graph), plan_(std::move(plan)) {
    for (const Step& step : plan_.steps) {
      for (const Launch& launch : launches_of(step)) {
        const Domain* const domain = launch.bodies[0].domain.get();
        if (!is_lone_sort(domain->graph) && !routines_.contains(domain))
          routines_.emplace(domain, cpu::build_routines(*domain));
      }
    }
  }

 private:
  void execute(std::span<const Handle> inputs, Host& host, void* /*stream*/,
               Handles& outputs) const override {
    ensure(inputs.size() == plan_.graph.inputs.size(), "a program got the wrong number of inputs");
    Buffers buffers(plan_.buffers.size(), inputs, host);
    cpu::Team team(host);
    for (const Step& step : plan_.steps) {
      team.check_for_interrupt();
      for (const BufferId id : step.allocate)
        buffers[id] =
            host.allocate(plan_.buffers[id].dtype, plan_.buffers[id].sizes, plan_.buffers[id].strides);
      if (const auto* call = std::get_if<Call>(&step.action)) {
        team.dismiss();
        buffers.make_call(*call);
      }
      for (const Launch& launch : launches_of(step)) run(launch.bodies[0], buffers, team);
      for (const BufferId id : step.release) host.release(buffers[id]);
    }
    for (const TensorRef& output : plan_.outputs) outputs.push_back(buffers.tensor(output));
  }

  void run(const Body& body, Buffers& buffers, cpu::Team& team) const {
    std::vector<std::byte*> tensors;
    tensors.reserve(body.tensors.size());
    for (const auto& [buffer, number] : body.tensors)
      tensors.push_back(static_cast<std::byte*>(buffer == kImmediate ? const_cast<int64_t*>(&number)
                                                                     : buffers[buffer].data));
    if (is_lone_sort(body.domain->graph))
      return cpu::sort_rows(body.domain->graph, tensors[0], tensors[1], team);
    for (const cpu::Routine& routine : routines_.at(body.domain.get()))
      cpu::run_routine(routine, tensors, team);
  }

  const Graph& graph() const override { return plan_.graph; }
  void dump(const std::string& folder) const override { dump_graph(folder, plan_.graph); }

  Plan plan_;
  std::map<const Domain*, std::vector<cpu::Routine>> routines_;  // equal layers of a model share theirs
};

}  // namespace

std::shared_ptr<const Program> cpu_program(Graph graph, Order order) {
  return std::make_shared<CpuProgram>(
      make_plan(cpu::rewritten_for_cpu(std::move(graph)), cpu_device(), {.order = order}));
}

}  // namespace fusewright
