// The warm path of a fused function: reads its arguments and the state that it may read, and runs their
// trace. fusewright/_fuse/nests.py says what each type is, and substitution.py visits in the same order.
#include <pybind11/pybind11.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "python/extension/arrays.h"
#include "python/extension/call_inputs.h"
#include "python/extension/module.h"
#include "runtime/support/arena.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

// `Role` in nests.py.
enum class Role : uint8_t { Fixed, Number, Array, Tensor, Mutable, Immutable };

constexpr size_t kUsualLength = 32;  // of a key

py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

template <size_t count>
std::array<PyObject*, count> fields(PyObject* tuple) {
  std::array<PyObject*, count> found{};
  std::copy_n(items_of(tuple).begin(), count, found.begin());
  return found;
}

// A `Kind` of nests.py.
struct NestKind {
  py::object type;  // so that its address is not reused
  Role role = Role::Fixed;
  py::object facts;   // of an array: all but its sizes and strides. Of a nest: its items, as a dict.
  py::object layout;  // of an array: its sizes and strides. Of a function: whether it is the user's.
};

class CallReader {
 public:
  CallReader(py::function kind_of, py::list variables, py::object missing, py::object mismatch)
      : kind_of_(std::move(kind_of)),
        variables_(std::move(variables)),
        missing_(std::move(missing)),
        mismatch_(std::move(mismatch)) {}

  // Gives the key, (structure, layouts), and the nodes: the arrays, floats and mutable nests, each once.
  py::tuple read(py::handle function, py::handle args, py::handle kwargs) {
    Walk walk;
    visit_call(function, args, kwargs, walk);
    return py::make_tuple(walk.finish_key(), packed<py::list>(walk.nodes));
  }

  // Runs the first trace that holds, of those that the dict has for the call's key. Else gives `missing`.
  py::object run(py::handle function, py::handle args, py::handle kwargs, py::handle traces) {
    Walk walk;
    visit_call(function, args, kwargs, walk);
    const py::object key = last_key_ && walk.has_key(last_key_) ? last_key_ : walk.finish_key();
    const auto found = py::reinterpret_borrow<py::object>(PyDict_GetItemWithError(traces.ptr(), key.ptr()));
    if (!found) {
      PyErr_Clear();  // of something unhashable, which tracing explains
      return missing_;
    }
    last_key_ = key;
    const py::list nodes = packed<py::list>(walk.nodes);
    for (PyObject* const trace : items_of(found.ptr())) {
      if (PyObject* const direct = PyTuple_GET_ITEM(trace, 1); direct != Py_None) {
        if (py::object result = run_directly(direct, nodes)) return result;
      }
      if (PyObject* const result = PyObject_CallOneArg(PyTuple_GET_ITEM(trace, 0), nodes.ptr()))
        return py::reinterpret_steal<py::object>(result);
      if (PyErr_ExceptionMatches(mismatch_.ptr()) == 0) throw py::error_already_set();
      PyErr_Clear();
    }
    return missing_;
  }

  // For the garbage collector, since the variables may lead back to the fused function.
  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(kind_of_.ptr());
    Py_VISIT(variables_.ptr());
    Py_VISIT(last_key_.ptr());
    for (const auto& [address, kind] : kinds_) {
      for (const py::object* held : {&kind.type, &kind.facts, &kind.layout}) Py_VISIT(held->ptr());
    }
    for (const auto& [address, module] : modules_) Py_VISIT(module.first.ptr());
    return 0;
  }

 private:
  using Objects = std::pmr::vector<py::object>;

  // A part of a key. What can be is kept as numbers, which are quick to hash and to compare.
  struct Part {
    explicit Part(Arena& arena) : objects(&arena), numbers(&arena) { numbers.reserve(kUsualLength); }

    void note(int64_t number) { numbers.push_back(number); }
    void note(py::object object) { objects.push_back(std::move(object)); }
    // For an object that lives as long as the key does.
    void note_address(py::handle object) { numbers.push_back(reinterpret_cast<intptr_t>(object.ptr())); }
    std::string_view bytes() const {
      return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)};
    }
    py::tuple finish() {
      note(py::bytes(bytes()));
      return packed<py::tuple>(objects);
    }
    // Whether `finish` would give these very objects and numbers.
    bool is_same(PyObject* finished) const {
      const auto items = items_of(finished);
      return std::ranges::equal(items.first(items.size() - 1), objects, {}, {},
                                [](const py::object& each) { return each.ptr(); }) &&
             bytes() == std::string_view(PyBytes_AS_STRING(items.back()), PyBytes_GET_SIZE(items.back()));
    }

    Objects objects;
    std::pmr::vector<int64_t> numbers;
  };

  struct Walk {
    py::tuple finish_key() { return py::make_tuple(structure.finish(), layouts.finish()); }
    bool has_key(py::handle key) const {
      const auto [own_structure, own_layouts] = fields<2>(key.ptr());
      return structure.is_same(own_structure) && layouts.is_same(own_layouts);
    }

    Arena arena;
    Part structure{arena};
    Part layouts{arena};
    Objects nodes{&arena};
    std::pmr::unordered_map<PyObject*, size_t> seen{&arena};  // by address, the position among the nodes
  };

  template <class Sequence>
  static Sequence packed(Objects& objects) {
    Sequence sequence(objects.size());
    PyObject** items = PySequence_Fast_ITEMS(sequence.ptr());
    for (py::object& object : objects) *items++ = object.release().ptr();
    return sequence;
  }

  // Fills a slot by each `Step` of recording.py. False if one raises.
  static bool take_steps(PyObject* steps, PyObject* slots) {
    for (PyObject* const step : items_of(steps)) {
      const auto [slot, function, operands] = fields<3>(step);
      const py::object given = checked(PyObject_CallOneArg(operands, slots));
      const auto values = items_of(given.ptr());
      PyObject* const result = PyObject_Vectorcall(function, values.data(), values.size(), nullptr);
      if (result == nullptr) return false;
      PyList_SetItem(slots, PyLong_AsSsize_t(slot), result);
    }
    return true;
  }

  // Takes a `Direct` of recording.py. Null, with no effect, if the trace's own `run` must decide.
  static py::object run_directly(PyObject* direct, const py::list& nodes) {
    const auto [holds, execute, cells, rest, before, pick, outputs, after, returned] = fields<9>(direct);
    if (holds != Py_None && checked(PyObject_CallNoArgs(holds)).ptr() != Py_True) return {};
    const py::object list = checked(PySequence_Concat(nodes.ptr(), rest));
    PyObject* const slots = list.ptr();
    if (!take_steps(before, slots)) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
      PyErr_Clear();
      return {};
    }
    py::object inputs = checked(PyObject_CallOneArg(pick, slots));
    if (!items_of(cells).empty()) inputs = checked(PySequence_List(inputs.ptr()));
    for (PyObject* const cell : items_of(cells)) {
      const auto [position, tensor, address] = fields<3>(cell);
      if (Py_REFCNT(tensor) != 1) return {};  // another call is using it
      const Py_ssize_t k = PyLong_AsSsize_t(position);
      *static_cast<double*>(PyLong_AsVoidPtr(address)) = PyFloat_AsDouble(items_of(inputs.ptr())[k]);
      PyList_SetItem(inputs.ptr(), k, Py_NewRef(tensor));
    }
    const py::object results = checked(PyObject_CallOneArg(execute, inputs.ptr()));
    for (Py_ssize_t k = 0; PyObject* const slot : items_of(outputs))
      PyList_SetItem(slots, PyLong_AsSsize_t(slot),
                     checked(PySequence_GetItem(results.ptr(), k++)).release().ptr());
    if (!take_steps(after, slots)) throw py::error_already_set();
    return py::reinterpret_borrow<py::object>(items_of(slots)[PyLong_AsSsize_t(returned)]);
  }

  void visit_call(py::handle function, py::handle args, py::handle kwargs, Walk& walk) {
    for (const py::handle value : {function, args, kwargs}) visit(value, walk);
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(variables_.ptr()); ++k) {
      PyObject* const variable = PyList_GET_ITEM(variables_.ptr(), k);
      PyObject* const value = PyObject_GetItem(PyTuple_GET_ITEM(variable, 0), PyTuple_GET_ITEM(variable, 1));
      if (value == nullptr) PyErr_Clear();
      visit(value == nullptr ? missing_ : checked(value), walk);
    }
  }

  // Reads a function of the user's that has no defaults, as Python would but faster. False for any other.
  bool read_function(py::handle function, const NestKind& kind, Walk& walk) {
    PyObject* const self = function.ptr();
    if (PyFunction_GET_DEFAULTS(self) != nullptr || PyFunction_GET_KW_DEFAULTS(self) != nullptr) return false;
    PyObject* const globals = PyFunction_GET_GLOBALS(self);
    if (!modules_.contains(globals))
      modules_.try_emplace(globals, py::reinterpret_borrow<py::object>(globals),
                           kind.layout(function).cast<bool>());
    if (!modules_.at(globals).second) return false;
    for (PyObject* const part : {PyFunction_GET_CODE(self), globals}) walk.structure.note_address(part);
    PyObject* const closure = PyFunction_GET_CLOSURE(self);
    for (Py_ssize_t k = 0; closure != nullptr && k < PyTuple_GET_SIZE(closure); ++k) {
      PyObject* const content = PyCell_GET(PyTuple_GET_ITEM(closure, k));
      visit(content == nullptr ? missing_ : py::reinterpret_borrow<py::object>(content), walk);
    }
    return true;
  }

  const NestKind& kind_of(py::handle value) {
    const py::handle type = py::type::handle_of(value);
    if (const auto known = kinds_.find(type.ptr()); known != kinds_.end()) return known->second;
    const py::tuple kind = kind_of_(value);
    const auto role = static_cast<Role>(kind[0].cast<int>());
    return kinds_
        .try_emplace(type.ptr(), NestKind{py::reinterpret_borrow<py::object>(type), role, kind[1], kind[2]})
        .first->second;
  }

  void visit(py::handle value, Walk& walk) {
    const NestKind& kind = kind_of(value);
    walk.structure.note_address(kind.type);
    if (kind.role == Role::Fixed) return walk.structure.note(py::reinterpret_borrow<py::object>(value));
    if (kind.role != Role::Number && kind.role != Role::Immutable) {
      const auto [place, is_new] = walk.seen.try_emplace(value.ptr(), walk.nodes.size());
      if (!is_new) return walk.structure.note(~static_cast<int64_t>(place->second));  // unlike any length
    }
    if (kind.role != Role::Immutable) walk.nodes.push_back(py::reinterpret_borrow<py::object>(value));
    if (kind.role == Role::Mutable || kind.role == Role::Immutable) return visit_items(value, kind, walk);
    if (kind.role == Role::Number || (kind.role == Role::Tensor && read_tensor(value, walk))) return;
    walk.structure.note(0);  // unlike a tensor's facts, or a reference to an earlier node
    walk.structure.note(checked(PyObject_CallOneArg(kind.facts.ptr(), value.ptr())));
    if (!kind.layout.is_none())
      walk.layouts.note(checked(PyObject_CallOneArg(kind.layout.ptr(), value.ptr())));
  }

  void visit_items(py::handle nest, const NestKind& kind, Walk& walk) {
    if (Py_EnterRecursiveCall(" in the arguments of a fused function") != 0) throw py::error_already_set();
    const std::unique_ptr<Walk, void (*)(Walk*)> leaving(&walk, [](Walk*) { Py_LeaveRecursiveCall(); });
    if (PyFunction_Check(nest.ptr()) && read_function(nest, kind, walk)) return;
    py::object items;
    if (kind.facts.is_none() && !PyDict_Check(nest.ptr())) {
      items = checked(PySequence_Tuple(nest.ptr()));
      walk.structure.note(PyTuple_GET_SIZE(items.ptr()));
    } else {
      const py::object named = kind.facts.is_none()
                                   ? py::reinterpret_borrow<py::object>(nest)
                                   : checked(PyObject_CallOneArg(kind.facts.ptr(), nest.ptr()));
      walk.structure.note(PyDict_Size(named.ptr()));
      if (PyDict_Size(named.ptr()) == 0) return;
      walk.structure.note(checked(PySequence_Tuple(named.ptr())));
      items = checked(PyDict_Values(named.ptr()));
    }
    for (Py_ssize_t k = 0; k < PySequence_Fast_GET_SIZE(items.ptr()); ++k)
      visit(PySequence_Fast_GET_ITEM(items.ptr(), k), walk);
  }

  // False for a tensor that only Python can describe.
  bool read_tensor(py::handle tensor, Walk& walk) const {
    const std::optional<ArrayLayout> layout = Library::of(tensor, {}).memory_layout(tensor);
    if (!layout) return false;
    int64_t facts = layout->device + 1;
    for (const int byte : {layout->type_code, layout->element_bytes, static_cast<int>(layout->sizes.size())})
      facts = facts * 256 + byte;
    walk.structure.note(facts);
    walk.structure.note(
        static_cast<int64_t>(checked(PyObject_GetAttr(tensor.ptr(), requires_grad_.ptr())).ptr() == Py_True));
    for (const auto numbers : {layout->sizes, layout->strides})
      walk.layouts.numbers.insert(walk.layouts.numbers.end(), numbers.begin(), numbers.end());
    return true;
  }

  py::function kind_of_;
  py::list variables_;  // pairs of a mapping and a name
  py::object missing_;  // stands for a variable that is not set
  py::object mismatch_;
  py::object last_key_;  // the last key that had a trace; reusing it saves building one
  py::object requires_grad_ = checked(PyUnicode_InternFromString("requires_grad"));
  std::unordered_map<PyObject*, NestKind> kinds_;
  // By the address of a module's globals: those, and whether the module is the user's.
  std::unordered_map<PyObject*, std::pair<py::object, bool>> modules_;
};

// Bypasses pybind11's dispatch, as the executor's entries do.
PyObject* run_entry(PyObject* self, PyObject* const* values, Py_ssize_t count) {
  try {
    CallReader* const reader = constructed<CallReader>(self);
    if (reader == nullptr || count != 4 || !PyDict_Check(values[3]))
      throw py::type_error("expected a call and its traces");
    return reader->run(values[0], values[1], values[2], values[3]).release().ptr();
  } catch (const std::exception&) {
    py::detail::try_translate_exceptions();
    return nullptr;
  }
}

void let_collector_see_members(PyHeapTypeObject* heap_type) {
  heap_type->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
  heap_type->ht_type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    const CallReader* const reader = constructed<CallReader>(self);
    return reader == nullptr ? 0 : reader->traverse(visit, arg);
  };
}

}  // namespace

void bind_call_reader(py::module_& module) {
  py::class_<CallReader> type(module, "CallReader", py::is_final(),
                              py::custom_type_setup(let_collector_see_members));
  type.def(py::init<py::function, py::list, py::object, py::object>(), "kind_of"_a, "variables"_a,
           "missing"_a, "mismatch"_a)
      .def("read", &CallReader::read);
  static PyMethodDef run = {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&run_entry)),
                            METH_FASTCALL, nullptr};
  type.attr("run") = checked(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &run));
}

}  // namespace fusewright::python
