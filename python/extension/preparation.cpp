#include "python/extension/preparation.h"

#include <pybind11/stl.h>

#include "python/extension/gil.h"
#include "python/extension/plan.h"

namespace py = pybind11;

namespace fusewright::python {

void raise_as_own(const OutOfDeviceMemory& error, const Library& library) {
  py::set_error(library.python().attr("out_of_memory"), error.what());
  throw py::error_already_set();
}

std::shared_ptr<const Program> prepare_watched(Executor& executor, const Signature& signature, void* stream,
                                               const Library& library) {
  const ExecutionTarget place = signature.place();
  std::shared_ptr<const Program> program;
  // A library's pool may hold all the memory that the driver needs for a kernel.
  const auto prepare = [&] {
    for (bool has_released = false; !program; has_released = true) {
      try {
        const WithoutGil unlocked;
        program = executor.prepare(signature, stream);
      } catch (const OutOfDeviceMemory& error) {
        if (has_released) raise_as_own(error, library);
        library.python().attr("release_cached_memory")(place.ordinal);
      }
    }
  };
  // Without a target: what runs or, for the evaluator, what an H100 would.
  const auto plan = [&](const std::optional<std::string>& target) {
    const WithoutGil unlocked;
    if (!target && program->compiled() != nullptr) return report_of(*program->compiled());
    return report_of(executor.plan(signature.facts(), device_for_target(target.value_or("sm_90"))));
  };
  if (place.kind == ExecutionTarget::Kind::Reference) {
    prepare();
  } else {
    const char* const on_host = place.kind == ExecutionTarget::Kind::Simulator ? "simulator" : "evaluator";
    py::module_::import("fusewright._progress")
        .attr("watch")(
            py::cpp_function(prepare), py::cpp_function(plan),
            place.kind == ExecutionTarget::Kind::Cuda ? py::cast(place.ordinal) : py::cast(on_host));
  }
  return program;
}

}  // namespace fusewright::python
