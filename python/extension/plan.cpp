// Reports and exports are written in Python, from the records of fusewright/_report/outline.py.
#include "python/extension/plan.h"

#include <pybind11/stl.h>

#include <array>
#include <charconv>

#include "ir/printer.h"
#include "python/extension/gil.h"
#include "python/extension/module.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/tuning/timer.h"
#include "scheduler/plan_text.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

py::object imported(const char* module, const char* name) { return py::module_::import(module).attr(name); }

py::object record(const char* name) { return imported("fusewright._report.outline", name); }

py::list outline_nodes(const Graph& graph) {
  const py::object make = record("Node");
  py::list nodes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    nodes.append(make(operation_name(node), name_of(node.dtype), node.shape, node.operands,
                      node_text(graph, id), node.origin.primitive));
  }
  return nodes;
}

py::object outline_launch(const Kernel& kernel, const Launch& launch) {
  static constexpr std::array kKinds = {"pointer", "value", "bits", "bits"};
  const py::object make = record("Argument");
  py::list arguments;
  for (const auto& [kind, location, bits] : kernel.arguments) {
    arguments.append(make(kKinds.at(static_cast<size_t>(kind)), location.buffer, location.byte_offset, bits));
  }
  py::list tiles;
  for (const Body& body : launch.bodies) tiles.append(tile_text(body));
  return record("Launch")(kernel.is_dependent_launch, arguments, tiles);
}

py::object outline_step(const CompiledPlan& compiled, int number) {
  const ExecutableStep& step = compiled.executable.steps[number];
  if (step.call) return record("Step")("call"_a = step.call->callee.name);
  const auto* const segment = std::get_if<Segment>(&compiled.plan.steps[number].action);
  if (segment == nullptr) return record("Step")();
  const Schedule& schedule = compiled.schedule(number);
  py::list launches;
  for (const Kernel& kernel : step.kernels)
    launches.append(outline_launch(kernel, schedule.launches[launches.size()]));
  return record("Step")("launches"_a = launches, "nodes"_a = segment->nodes);
}

py::object outline(const PlanReport& report) {
  const Plan& plan = report.compiled.plan;
  const Executable& executable = report.compiled.executable;
  const WorkspaceLayout workspace = pack_workspace(executable);
  py::list buffers;
  for (const BufferSpec& buffer : executable.buffers) {
    buffers.append(record("Buffer")(name_of(buffer.dtype), size_of(buffer.dtype), buffer.sizes,
                                    buffer.strides, buffer.alignment, buffer.by_value, buffer.writable,
                                    workspace.offsets[buffers.size()]));
  }
  py::list steps;
  for (int step = 0; step < length(executable.steps); ++step)
    steps.append(outline_step(report.compiled, step));
  py::list outputs;
  for (size_t k = 0; k < executable.outputs.size(); ++k) {
    const TensorRef& ref = executable.outputs[k];
    outputs.append(record("Output")(plan.graph.outputs[k].node, ref.buffer, ref.sizes, ref.strides,
                                    ref.offset, ref.whole));
  }
  py::list splits;
  for (const Refusal& refusal : plan.refusals) {
    splits.append(record("Split")(refusal.first_step, refusal.second_step, refusal.reason));
  }
  return record("Outline")(plan.device.name, executable.architecture, outline_nodes(plan.graph),
                           plan.graph.inputs, outputs, buffers, workspace.bytes, steps, splits,
                           report.input_names);
}

void bind_kernel(py::module_& module) {
  py::class_<Binary>(module, "Binary", "A kernel as NVRTC compiled it.")
      .def_readonly("registers", &Binary::registers, "The registers of one thread.")
      .def_readonly("spills", &Binary::spilled_bytes, "The bytes that one thread spills.")
      .def_readonly("ptx", &Binary::ptx, "The PTX text.")
      .def_property_readonly(
          "cubin", [](const Binary& binary) { return py::bytes(binary.cubin); }, "The machine code.");
  py::class_<KernelReport>(module, "Kernel", "One generated kernel.")
      .def_readonly("name", &KernelReport::name, "The name that a profiler shows.")
      .def_readonly("source", &KernelReport::source, "CUDA C that includes no header.")
      .def_readonly("tile", &KernelReport::tile, "How the work is spread over the GPU, in one line.")
      .def_readonly("blocks", &KernelReport::blocks, "The blocks of the grid.")
      .def_readonly("threads", &KernelReport::threads, "The threads of a block.")
      .def_readonly("cluster", &KernelReport::cluster, "The blocks of a cluster.")
      .def_property_readonly(
          "bytes_read", [](const KernelReport& kernel) { return kernel.bytes.read; },
          "The bytes that it must read; an element counts once.")
      .def_property_readonly(
          "bytes_written", [](const KernelReport& kernel) { return kernel.bytes.written; },
          "The bytes that it writes.")
      .def("__repr__",
           [](const KernelReport& kernel) { return "<Kernel " + kernel.name + ": " + kernel.tile + '>'; })
      .def(
          "compile",
          [](const KernelReport& kernel, const std::optional<std::string>& target) {
            return *compile_cuda(kernel.source, target ? architecture_of(*target) : kernel.architecture);
          },
          "target"_a = py::none(), Unlocked(), "Compiles with NVRTC, by default for the plan's target.");
}

}  // namespace

PlanReport report_of(CompiledPlan compiled, std::vector<std::string> input_names) {
  std::vector<KernelReport> reports;
  for (int step = 0; step < length(compiled.executable.steps); ++step) {
    const std::vector<Kernel>& kernels = compiled.executable.steps[step].kernels;
    for (size_t k = 0; k < kernels.size(); ++k) {
      const Launch& launch = compiled.schedule(step).launches[k];
      reports.push_back(
          {kernels[k], launch_text(launch), bytes_moved(launch), compiled.executable.architecture});
    }
  }
  return {std::move(compiled), std::move(reports), std::move(input_names)};
}

int architecture_of(std::string_view target) {
  if (target.starts_with("sm_")) {
    int architecture = 0;
    const char* const end = target.data() + target.size();
    const auto [stop, error] = std::from_chars(target.data() + 3, end, architecture);
    if (stop == end && error == std::errc()) return architecture;
  }
  return device_for_target(target).architecture;
}

void bind_plans(py::module_& module) {
  bind_kernel(module);
  const auto plan_text = [](const PlanReport& plan) { return plan.compiled.str(); };
  const auto page = [](const char* name) {
    return [name](const py::object& plan) { return imported("fusewright._report.page", name)(plan); };
  };
  py::class_<PlanReport>(module, "Plan",
                         "The kernels of one call. str() explains them, and a notebook draws them.")
      .def_readonly("kernels", &PlanReport::kernels, "The kernels, in the order in which they run.")
      .def("__str__", plan_text)
      .def("__repr__", plan_text)
      .def("html", page("page_of_plan"),
           "Gives the report of `fusewright explain` as one self-contained page.")
      .def("_repr_html_", page("cell_of_plan"))
      .def(
          "export",
          [](const py::object& plan, const py::object& folder, const py::object& name) {
            return imported("fusewright._export", "export")(plan, folder, name);
          },
          "dir"_a, "name"_a = "fusion",
          "Writes CUDA files, with a launcher called `name`, that build with nvcc alone. Gives their paths.");
  module.def("outline", &outline, "plan"_a);
  module.def(
      "time_kernels",
      [](const PlanReport& plan, int ordinal) { return time_kernels(plan.compiled.executable, ordinal); },
      "plan"_a, "ordinal"_a, Unlocked());
  module.def("check_target", [](std::string_view target) { device_for_target(target); }, "target"_a);
}

}  // namespace fusewright::python
