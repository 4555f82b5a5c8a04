// The cost model's estimate of a plan, and for benchmarks/tiles.py and benchmarks/fit_costs.py its inputs and
// its formula.
#include <pybind11/stl.h>

#include <array>
#include <bit>

#include "python/extension/module.h"
#include "python/extension/plan.h"
#include "scheduler/cost/model.h"

namespace py = pybind11;

namespace fusewright::python {
namespace {

// The members of a struct of doubles.
template <class Struct>
using Numbers = std::array<double, sizeof(Struct) / sizeof(double)>;
// Multiprocessors, bytes of L2, bytes per microsecond and cycles per microsecond.
using DeviceNumbers = std::tuple<int, int64_t, double, double>;

// Nothing for a plan with a call or a horizontal fusion.
std::optional<std::pair<DeviceNumbers, std::vector<Numbers<ResourceUsage>>>> usages(
    const PlanReport& report) {
  const Device& device = report.compiled.plan.device;
  std::vector<Numbers<ResourceUsage>> rows;
  for (int step = 0; step < length(report.compiled.plan.steps); ++step) {
    if (!std::holds_alternative<Segment>(report.compiled.plan.steps[step].action)) return std::nullopt;
    for (const Launch& launch : report.compiled.schedule(step).launches) {
      const std::optional<ResourceUsage> usage =
          usage_of(*launch.bodies[0].domain, launch.bodies[0].tile, device);
      if (!usage || launch.bodies.size() > 1) return std::nullopt;
      rows.push_back(std::bit_cast<Numbers<ResourceUsage>>(*usage));
    }
  }
  return {
      {{device.multiprocessors, device.l2_bytes, device.bytes_per_microsecond, device.cycles_per_microsecond},
       rows}};
}

std::vector<double> estimates(const DeviceNumbers& numbers, const std::vector<Numbers<ResourceUsage>>& rows,
                              const Numbers<CostConstants>& constants) {
  Device device;
  std::tie(device.multiprocessors, device.l2_bytes, device.bytes_per_microsecond,
           device.cycles_per_microsecond) = numbers;
  std::vector<double> times;
  times.reserve(rows.size());
  for (const auto& row : rows)
    times.push_back(
        microseconds(std::bit_cast<ResourceUsage>(row), device, std::bit_cast<CostConstants>(constants)));
  return times;
}

double planned_microseconds(const PlanReport& report) {
  double total = 0;
  for (int step = 0; step < length(report.compiled.plan.steps); ++step) {
    if (std::holds_alternative<Segment>(report.compiled.plan.steps[step].action))
      total += report.compiled.schedule(step).microseconds;
  }
  return total;
}

}  // namespace

void bind_cost_model(py::module_& module) {
  module.def("planned_microseconds", &planned_microseconds);
  module.def("resource_usages", &usages);
  module.def("estimate_microseconds", &estimates);
}

}  // namespace fusewright::python
