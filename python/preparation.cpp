#include "python/preparation.h"

#include <pybind11/stl.h>

#include "python/plan.h"

namespace py = pybind11;

namespace fusewright::python {

std::shared_ptr<const Program> prepare_watched(Executor& executor, const Signature& signature, void* stream) {
  const Place place = signature.place();
  std::shared_ptr<const Program> program;
  const auto prepare = [&] {
    const py::gil_scoped_release unlocked;
    program = executor.prepare(signature, stream);
  };
  // Without a target: what runs or, for the evaluator, what an H100 would.
  const auto plan = [&](const std::optional<std::string>& target) {
    const py::gil_scoped_release unlocked;
    if (!target && program->planned() != nullptr) return report_of(*program->planned());
    return report_of(executor.plan(signature.facts(), device_for_target(target.value_or("sm_90"))));
  };
  if (place.kind == Place::Kind::Reference) {
    prepare();
  } else {
    const char* const on_host = place.kind == Place::Kind::Simulator ? "simulator" : "evaluator";
    py::module_::import("fusewright._activity")
        .attr("watch")(py::cpp_function(prepare), py::cpp_function(plan),
                       place.kind == Place::Kind::Cuda ? py::cast(place.ordinal) : py::cast(on_host));
  }
  return program;
}

}  // namespace fusewright::python
