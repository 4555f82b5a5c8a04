#include <pybind11/stl.h>

#include <charconv>

#include "python/module.h"
#include "python/plan.h"
#include "runtime/backend.h"
#include "runtime/disk_cache.h"
#include "runtime/driver.h"
#include "runtime/nvrtc.h"
#include "runtime/stats.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

using Unlocked = py::call_guard<py::gil_scoped_release>;

// NVRTC knows more architectures than the scheduler describes.
int architecture_of(std::string_view target) {
  if (target.starts_with("sm_")) {
    int architecture = 0;
    const char* const end = target.data() + target.size();
    const auto [stop, error] = std::from_chars(target.data() + 3, end, architecture);
    if (stop == end && error == std::errc()) return architecture;
  }
  return device_for_target(target).architecture;
}

Binary compile_for(const std::string& source, std::string_view target) {
  return *compile_cuda(source, architecture_of(target));
}

py::object path_from(const std::string& bytes) {
  return py::module_::import("os").attr("fsdecode")(py::bytes(bytes));
}

void bind_plans(py::module_& module) {
  py::class_<Binary>(module, "Binary", "A kernel as NVRTC compiled it.")
      .def_readonly("registers", &Binary::registers, "Of one thread.")
      .def_readonly("spills", &Binary::spilled_bytes, "The bytes that one thread spills.")
      .def_readonly("ptx", &Binary::ptx)
      .def_property_readonly("cubin", [](const Binary& binary) { return py::bytes(binary.cubin); });
  py::class_<KernelReport>(module, "Kernel", "One generated kernel.")
      .def_readonly("name", &KernelReport::name)
      .def_readonly("source", &KernelReport::source, "CUDA C that includes no header.")
      .def_readonly("tile", &KernelReport::tile, "How the work is spread over the GPU, in one line.")
      .def_readonly("blocks", &KernelReport::blocks)
      .def_readonly("threads", &KernelReport::threads)
      .def_readonly("cluster", &KernelReport::cluster)
      .def("__repr__",
           [](const KernelReport& kernel) { return "<Kernel " + kernel.name + ": " + kernel.tile + '>'; })
      .def(
          "compile",
          [](const KernelReport& kernel, const std::optional<std::string>& target) {
            return *compile_cuda(kernel.source, target ? architecture_of(*target) : kernel.architecture);
          },
          "target"_a = py::none(), Unlocked(), "Compiles with NVRTC, by default for the plan's target.");
  const auto plan_text = [](const PlanReport& plan) { return plan.text; };
  py::class_<PlanReport>(module, "Plan", "The kernels of one call; str() explains them.")
      .def_readonly("kernels", &PlanReport::kernels)
      .def("__str__", plan_text)
      .def("__repr__", plan_text);
}

void bind_toolchain(py::module_& module) {
  module.def("set_nvrtc_folders", &set_nvrtc_folders, "folders"_a);
  module.def("compile_cuda", &compile_for, "source"_a, "target"_a, Unlocked());
  module.def("nvrtc_info", [] {
    const NvrtcInfo info = nvrtc_info();
    return py::make_tuple(path_from(info.path), info.major, info.minor);
  });
  module.def("driver_version", [] { return driver().version; }, Unlocked());
  module.def("gpu_count", &cuda_device_count, Unlocked());
  module.def(
      "gpu_info",
      [](int ordinal) {
        const Device device = cuda_backend(ordinal).device();
        return std::pair(device.name, device.architecture);
      },
      "ordinal"_a, Unlocked());
}

void bind_caches(py::module_& module) {
  module.def("counts", [] {
    return py::make_tuple(stats().compiled.load(), stats().disk_hits.load(), stats().launches.load());
  });
  module.def("cache_info", [] {
    const DiskCache cache;
    const DiskCache::Usage usage = cache.usage();
    return py::make_tuple(path_from(cache.folder()), usage.entries, usage.bytes);
  });
  module.def("clear_cache", [] { DiskCache().clear(); });
}

}  // namespace

void bind_services(py::module_& module) {
  bind_plans(module);
  bind_toolchain(module);
  bind_caches(module);
}

}  // namespace fusewright::python
