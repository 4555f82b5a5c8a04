// `_core.Executor`. Its calls bypass pybind11's dispatch, which would double the host time of a warm call.
#include "runtime/executor.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>

#include "ir/definition/fusion.h"
#include "python/extension/call_host.h"
#include "python/extension/gil.h"
#include "python/extension/module.h"
#include "python/extension/plan.h"
#include "python/extension/xla.h"
#include "runtime/support/arena.h"
#include "scheduler/tiling/tile_kinds.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

// Which method was called: `execute`, `execute_boxed` or `reference`.
enum class Mode : uint8_t { Execute, Boxed, Reference };

// nvFuser's switches for debugging, which change no result.
constexpr std::array kIgnoredKeywords = {
    "save_repro_inputs",    "_enable_options", "_disable_options", "override_user_schedule",
    "capture_debug_output", "print_repro",     "profile"};

struct Arguments {
  py::handle inputs;
  py::handle device = Py_None;
};

Arguments parse_arguments(PyObject* const* values, Py_ssize_t positional, PyObject* names) {
  Arguments arguments;
  if (positional > 1)
    fail(ErrorKind::Type, "expected one list of inputs, but got ", positional, " arguments");
  if (positional == 1) arguments.inputs = values[0];
  for (Py_ssize_t k = 0; names != nullptr && k < PyTuple_GET_SIZE(names); ++k) {
    PyObject* const name = PyTuple_GET_ITEM(names, k);
    const auto is = [&](const char* known) { return PyUnicode_CompareWithASCIIString(name, known) == 0; };
    if (is("device")) {
      arguments.device = values[positional + k];
    } else if (is("inputs") && positional == 0) {
      arguments.inputs = values[k];
    } else if (std::ranges::none_of(kIgnoredKeywords, is)) {
      fail(ErrorKind::Type, "unexpected keyword argument '", std::string(py::str(name)), '\'');
    }
  }
  if (!arguments.inputs) fail(ErrorKind::Type, "expected a list of inputs, but got none");
  return arguments;
}

// Raises the array library's own out-of-memory error, which its users already catch.
[[noreturn]] void raise_out_of_memory(const OutOfDeviceMemory& error, const Library& library) {
  py::set_error(library.python().attr("out_of_memory"), error.what());
  throw py::error_already_set();
}

// Executor::prepare without the GIL, under fusewright/_progress.py, which shows progress and feeds reports.
// Unless it is None, `watch` is called in the place of that module's.
std::shared_ptr<const Program> prepare_with_progress(Executor& executor, const Signature& signature,
                                                     void* stream, const Library& library,
                                                     const py::object& watch,
                                                     const std::vector<std::string>& input_names) {
  const ExecutionTarget execution_target = signature.target();
  std::shared_ptr<const Program> program;
  // A library's pool may hold all the memory that the driver needs for a kernel.
  const auto prepare = [&] {
    for (bool has_released = false; !program; has_released = true) {
      try {
        const WithoutGil unlocked;
        program = executor.prepare(signature, stream);
      } catch (const OutOfDeviceMemory& error) {
        if (has_released) raise_out_of_memory(error, library);
        library.python().attr("release_cached_memory")(execution_target.ordinal);
      }
    }
  };
  // Without a target: what runs or, where no kernel is compiled, what an H100 would run.
  const auto plan = [&](const std::optional<std::string>& target) {
    const WithoutGil unlocked;
    if (!target && program->compiled() != nullptr) return report_of(*program->compiled(), input_names);
    return report_of(executor.plan(signature.facts(), device_for_target(target.value_or("sm_90"))),
                     input_names);
  };
  if (execution_target.kind == ExecutionTarget::Kind::Reference) {
    prepare();
  } else {
    const char* on_host = "CPU executor";
    if (execution_target.kind == ExecutionTarget::Kind::Simulator) on_host = "simulator";
    if (execution_target.kind == ExecutionTarget::Kind::Evaluator) on_host = "evaluator";
    const py::object usual = py::module_::import("fusewright._progress").attr("watch");
    (watch.is_none() ? usual : watch)(py::cpp_function(prepare), py::cpp_function(plan),
                                      execution_target.kind == ExecutionTarget::Kind::Cuda
                                          ? py::cast(execution_target.ordinal)
                                          : py::cast(on_host));
  }
  return program;
}

class PythonExecutor {
 public:
  PythonExecutor(std::shared_ptr<const Fusion> fusion, ExecutorOptions options, py::tuple callees,
                 Donation donation, py::object watch)
      : fusion_(std::move(fusion)),
        options_(std::move(options)),
        executor_(fusion_, options_),
        callees_(std::move(callees)),
        donation_(std::move(donation)),
        watch_(std::move(watch)) {
    const int count = length(executor_.declarations());
    for (const int position : donation_.inputs) {
      if (position < 0 || position >= count)
        fail(ErrorKind::Index, "donated must hold positions of the ", count, " inputs, but has ", position);
    }
  }

  py::object run(py::handle self, Mode mode, const Arguments& arguments) {
    if (mode == Mode::Boxed && !PyList_Check(arguments.inputs.ptr())) {
      fail(ErrorKind::Type, "inputs must be a list, but is of type ",
           Py_TYPE(arguments.inputs.ptr())->tp_name);
    }
    Arena arena;
    const auto declarations = executor_.declarations();
    CallInputs inputs(arguments.inputs, declarations, mode != Mode::Boxed,
                      mode == Mode::Reference ? Reading::HostCopies : Reading::InPlace, arena);
    const ExecutionTarget execution_target = execution_target_for(mode, inputs, arguments.device);
    if (mode != Mode::Reference && inputs.library->delegate()) {
      const py::tuple objects = py::cast(std::vector(inputs.objects.begin(), inputs.objects.end()));
      return inputs.library->delegate()(self, objects);
    }
    const Signature signature(declarations, inputs.operands, execution_target, &arena);
    const auto program = program_for(signature, inputs);
    if (mode == Mode::Execute) last_executed_ = signature;
    if (mode == Mode::Execute) mark_written(inputs);
    if (mode == Mode::Boxed && PyList_SetSlice(arguments.inputs.ptr(), 0, PY_SSIZE_T_MAX, nullptr) != 0) {
      throw py::error_already_set();
    }
    return run(*program, inputs, arena);
  }

  // Whether a call would find its program in the cache.
  bool is_prepared(py::handle given, py::handle device) {
    Arena arena;
    const auto declarations = executor_.declarations();
    CallInputs inputs(given, declarations, true, Reading::InPlace, arena);
    const ExecutionTarget execution_target = execution_target_for(Mode::Execute, inputs, device);
    return executor_.find(Signature(declarations, inputs.operands, execution_target, &arena)) != nullptr;
  }

  // Compiles and loads what a call on that GPU would, from the layouts alone.
  void prepare(py::handle given, int ordinal) {
    const Signature signature = signature_of_layouts(given, ExecutionTarget::of_device(ordinal));
    const WithoutGil unlocked;
    executor_.prepare(signature);
  }

  // For inputs of None, it takes those of the last `execute`.
  PlanReport plan(py::handle given, const std::optional<std::string>& target) const {
    const Device device =
        !target && options_.plan_for ? *options_.plan_for : device_for_target(target.value_or("sm_90"));
    const std::vector<InputFacts> facts =
        given.is_none() && last_executed_ ? last_executed_->facts() : signature_of_layouts(given, {}).facts();
    const WithoutGil unlocked;
    return report_of(executor_.plan(facts, device), input_names);
  }

  // Gives the key of a custom call, the position and type of each input that it takes, and the type and shape
  // of each result.
  py::tuple xla_call(py::handle given) const {
    const std::vector<InputFacts> facts = signature_of_layouts(given, {}).facts();
    const Graph graph = fusewright::bind(*fusion_, facts);
    py::list operands;
    for (int k = 0; k < length(facts); ++k) {
      if (!facts[k].value) operands.append(py::make_tuple(k, facts[k].dtype));
    }
    py::list results;
    for (const auto& output : graph.outputs)
      results.append(py::make_tuple(graph[output.node].dtype, py::tuple(py::cast(graph[output.node].shape))));
    return py::make_tuple(register_with_xla(*fusion_, options_, facts), operands, results);
  }

  std::vector<std::string> input_names;  // for reports and exports; may be empty

  // For the garbage collector, since a callee may refer to its executor.
  PyObject* callees() const { return callees_.objects.ptr(); }

 private:
  Signature signature_of_layouts(py::handle given, ExecutionTarget target) const {
    Arena arena;
    const auto declarations = executor_.declarations();
    const CallInputs inputs(given, declarations, true, Reading::LayoutsOnly, arena);
    return {declarations, inputs.operands, target, std::pmr::get_default_resource()};
  }

  // Where no input is a tensor, this also chooses the library and the device.
  ExecutionTarget execution_target_for(Mode mode, CallInputs& inputs, py::handle device) {
    if (inputs.first_tensor < 0) {
      const py::handle preferred = inputs.library != nullptr ? inputs.library->python() : Py_None;
      const py::tuple chosen = arrays_function("choose_place")(device, preferred);
      inputs.library = &Library::from_python(chosen[0]);
      inputs.device = mode == Mode::Reference ? kHostDevice : chosen[1].cast<int>();
    } else if (!device.is_none() && mode != Mode::Reference &&
               (!device.is(checked_name_) || inputs.device != checked_device_)) {
      arrays_function("check_device")(device, inputs.device, Label{inputs.first_tensor}.str());
      checked_name_ = py::reinterpret_borrow<py::object>(device);
      checked_device_ = inputs.device;
    }
    if (mode == Mode::Reference) return {ExecutionTarget::Kind::Reference};
    return ExecutionTarget::of_device(inputs.device);
  }

  std::shared_ptr<const Program> program_for(const Signature& signature, const CallInputs& inputs) {
    if (auto program = executor_.find(signature)) return program;
    void* const stream = inputs.device == kHostDevice ? nullptr : inputs.library->stream(inputs.device);
    return prepare_with_progress(executor_, signature, stream, *inputs.library, watch_, input_names);
  }

  void mark_written(const CallInputs& inputs) const {
    py::object written;
    for (size_t k = 0; k < inputs.objects.size(); ++k) {
      if (!executor_.declarations()[k].written) continue;
      if (!written) written = py::list();
      if (PyList_Append(written.ptr(), inputs.objects[k].ptr()) != 0) throw py::error_already_set();
    }
    if (written) inputs.library->python().attr("mark_written")(written);
  }

  py::object run(const Program& program, CallInputs& inputs, Arena& arena) const {
    Handles handles(&arena);
    handles.reserve(inputs.operands.size());
    for (const Operand& operand : inputs.operands) handles.push_back(operand.handle);
    // Work on the host is long, so other threads run meanwhile. A launch is too short to release the GIL for.
    const bool on_host = inputs.device == kHostDevice;
    CallHost host(inputs, donation_, program, callees_, on_host, arena);
    Handles outputs(&arena);
    if (on_host) {
      const WithoutGil unlocked;
      program.run(handles, host, nullptr, outputs);
    } else {
      try {
        program.run(handles, host, inputs.library->stream(inputs.device), outputs);
      } catch (const OutOfDeviceMemory& error) {
        raise_out_of_memory(error, *inputs.library);
      }
    }
    py::list results(outputs.size());
    for (int k = 0; k < length(outputs); ++k) {
      PyList_SET_ITEM(results.ptr(), k, host.object(outputs[k]).inc_ref().ptr());
    }
    return results;
  }

  std::shared_ptr<const Fusion> fusion_;
  ExecutorOptions options_;
  Executor executor_;
  Callees callees_;
  Donation donation_;
  py::object watch_;
  std::optional<Signature> last_executed_;
  py::object checked_name_;  // the last `device` argument, which agreed with this device
  int checked_device_ = kHostDevice;
};

template <Mode mode>
PyObject* entry(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* names) {
  try {
    PythonExecutor* const executor = constructed<PythonExecutor>(self);
    if (executor == nullptr) fail(ErrorKind::Type, "the executor was never initialized");
    return executor->run(self, mode, parse_arguments(values, positional, names)).release().ptr();
  } catch (const std::exception&) {
    py::detail::try_translate_exceptions();
    return nullptr;
  }
}

template <Mode mode>
void add_entry(py::handle type, const char* name, const char* documentation) {
  static PyMethodDef method = {name,
                               reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&entry<mode>)),
                               METH_FASTCALL | METH_KEYWORDS, documentation};
  type.attr(name) = py::reinterpret_steal<py::object>(
      PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &method));
}

void let_collector_see_callees(PyHeapTypeObject* heap_type) {
  heap_type->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
  heap_type->ht_type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (const PythonExecutor* executor = constructed<PythonExecutor>(self)) Py_VISIT(executor->callees());
    return 0;
  };
}

std::unique_ptr<PythonExecutor> make_executor(const std::shared_ptr<Fusion>& fusion, bool dynamic,
                                              bool autotune, bool deterministic, bool batch_invariant,
                                              const std::optional<std::string>& target,
                                              const std::vector<std::string>& tile_kinds, int tile_threads,
                                              const std::vector<std::array<int, 4>>& tile_splits,
                                              int skip_schedules, const py::iterable& callees,
                                              std::vector<int> donated, int64_t min_donated_bytes,
                                              py::object watch) {
  if (skip_schedules < 0)
    fail(ErrorKind::Value, "skip_schedules must not be negative, but is ", skip_schedules);
  TileFilter tile_filter{.threads = tile_threads};
  for (const std::string& kind : tile_kinds) tile_filter.kinds.push_back(tile_kind_named(kind));
  for (const auto& [unroll, cluster, threads, vector] : tile_splits)
    tile_filter.splits.push_back({0, unroll, cluster, threads, vector});
  ExecutorOptions options{.dynamic = dynamic,
                          .autotune = autotune,
                          .deterministic = deterministic,
                          .planning = {.tile_filter = std::move(tile_filter),
                                       .skip_schedules = skip_schedules,
                                       .order = batch_invariant ? Order::Fixed : Order::Free}};
  if (target) options.plan_for = device_for_target(*target);
  return std::make_unique<PythonExecutor>(fusion, std::move(options), py::tuple(callees),
                                          Donation{std::move(donated), min_donated_bytes}, std::move(watch));
}

}  // namespace

void bind_executor(py::module_& module) {
  py::class_<PythonExecutor> type(module, "Executor", py::is_final(),
                                  py::custom_type_setup(let_collector_see_callees));
  type.def(py::init(&make_executor), "fusion"_a.none(false), py::kw_only(), "dynamic"_a = false,
           "autotune"_a = false, "deterministic"_a = false, "batch_invariant"_a = false,
           "target"_a = py::none(), "tile_kinds"_a = py::tuple(), "tile_threads"_a = 0,
           "tile_splits"_a = py::tuple(), "skip_schedules"_a = 0, "callees"_a = py::tuple(),
           "donated"_a = py::tuple(), "min_donated_bytes"_a = Donation{}.min_bytes, "watch"_a = py::none());
  type.def("plan", &PythonExecutor::plan, "inputs"_a, "target"_a = py::none());
  type.def("prepare", &PythonExecutor::prepare, "inputs"_a, "ordinal"_a);
  type.def("xla_call", &PythonExecutor::xla_call, "inputs"_a);
  type.def_readwrite("input_names", &PythonExecutor::input_names);
  type.def("is_prepared", &PythonExecutor::is_prepared, "inputs"_a, "device"_a = py::none());
  add_entry<Mode::Execute>(type, "execute", "Runs the fusion on a list of inputs, and returns its outputs.");
  add_entry<Mode::Boxed>(type, "execute_boxed", "As execute, but empties the list to free inputs early.");
  add_entry<Mode::Reference>(type, "reference", "Evaluates the fusion in float64, on copies on the host.");
}

}  // namespace fusewright::python
