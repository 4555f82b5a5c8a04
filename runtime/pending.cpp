// Temporary: lets the executor link until the scheduler and the emitter exist. Delete it, and its lines in
// meson.build, once they do.
#include "codegen/kernel.h"
#include "ir/error.h"
#include "ir/simplifier.h"

namespace fusewright {

[[noreturn]] static void pending(const char* name) { fail(ErrorKind::Internal, name, " is not built yet"); }

[[gnu::weak]] Graph simplify(const Graph&) { pending("simplify"); }
[[gnu::weak]] Plan make_plan(Graph, const Device&, const PlanOptions&) { pending("make_plan"); }
[[gnu::weak]] std::string launch_text(const Launch&) { pending("launch_text"); }
[[gnu::weak]] std::string plan_text(const Plan&, const std::vector<int>&) { pending("plan_text"); }
[[gnu::weak]] Device device_for_target(std::string_view) { pending("device_for_target"); }
[[gnu::weak]] Device device_for_architecture(int) { pending("device_for_architecture"); }
[[gnu::weak]] Kernel generate_kernel(const Launch&, const Device&, Form) { pending("generate_kernel"); }

}  // namespace fusewright
