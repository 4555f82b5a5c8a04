// Binds the process-wide functions: NVRTC, the driver, the disk cache and the counters.
#include <pybind11/stl.h>

#include "python/extension/gil.h"
#include "python/extension/module.h"
#include "python/extension/plan.h"
#include "runtime/backend.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/stats.h"
#include "runtime/support/disk_cache.h"
#include "runtime/support/fork_guard.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

Binary compile_for(const std::string& source, std::string_view target) {
  return *compile_cuda(source, architecture_of(target));
}

py::object path_from(const std::string& bytes) {
  return py::module_::import("os").attr("fsdecode")(py::bytes(bytes));
}

}  // namespace

void bind_toolchain(py::module_& module) {
  Py_AtExit(stop_other_threads_work);
  module.def("set_nvrtc_folders", &set_nvrtc_folders, "folders"_a);
  module.def("compile_cuda", &compile_for, "source"_a, "target"_a, Unlocked());
  module.def("binary_mark", &binary_mark);
  module.def(
      "binaries_used_since",
      [](uint64_t mark) {
        py::dict used;
        for (const auto& [key, bytes] : binaries_used_since(mark)) used[py::bytes(key)] = py::bytes(bytes);
        return used;
      },
      "mark"_a);
  module.def("provide_binary", &provide_binary, "binary"_a);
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
  module.def("counts", [] {
    return py::make_tuple(stats().compiled.load(), stats().disk_hits.load(), stats().launches.load());
  });
  module.def("segment_counts",
             [] { return std::pair(stats().segments_ready.load(), stats().segments_wanted.load()); });
  module.def("cache_info", [] {
    const DiskCache cache;
    const DiskCache::Usage usage = cache.usage();
    return py::make_tuple(path_from(cache.folder()), usage.entries, usage.bytes);
  });
  module.def("clear_cache", [] { DiskCache().clear(); });
}

}  // namespace fusewright::python
