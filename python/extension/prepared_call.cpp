#include "python/extension/prepared_call.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <map>

#include "ir/support/error.h"
#include "python/extension/module.h"
#include "runtime/support/arena.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

// In the order of Argument::Kind.
constexpr std::array<std::string_view, 8> kKinds = {"constant", "operand", "int",   "float",
                                                    "bool",     "list",    "tuple", "dict"};

// By operator, guarded by the GIL. It is never destroyed, since threads may outlive main.
std::map<std::string, int64_t>& call_counts() {
  static auto* const counts = new std::map<std::string, int64_t>;
  return *counts;
}

template <class T>
const T& item_at(std::span<const T> items, size_t position) {
  ensure(position < items.size(), "a call wants item ", position, " of ", items.size());
  return items[position];
}

// Marks the callee's exception: with no Python frame in its traceback, it would look like the executor's own.
[[noreturn]] void throw_marked() {
  const py::error_already_set error;
  if (PyObject_SetAttrString(error.value().ptr(), "_raised_by_callee", Py_True) != 0) PyErr_Clear();
  throw py::error_already_set(error);
}

bool is_aligned(const Library& library, py::handle operand) {
  const std::optional<ArrayLayout> seen = library.quick_layout(operand);
  return seen ? reinterpret_cast<uintptr_t>(seen->data) % kMaxAlignment == 0 : operand.is_none();
}

}  // namespace

PreparedCall::Argument::Argument(py::handle description) {
  const auto [name, content] = description.cast<std::pair<std::string, py::object>>();
  const auto* const found = std::ranges::find(kKinds, name);
  if (found == kKinds.end()) {
    fail(ErrorKind::Value, "an argument's kind must be one of ", join(kKinds), ", but is ", name);
  }
  kind = static_cast<Kind>(found - kKinds.begin());
  if (kind == Kind::Constant) {
    constant = content;
  } else if (kind < Kind::List) {
    position = content.cast<size_t>();
  } else {
    for (const py::handle item : content) items.emplace_back(item);
  }
}

py::object PreparedCall::Argument::filled(std::span<PyObject* const> operands,
                                          std::span<const Scalar> numbers) const {
  switch (kind) {
    case Kind::Constant: return constant;
    case Kind::Operand: return py::reinterpret_borrow<py::object>(item_at(operands, position));
    case Kind::Int: return py::int_(item_at(numbers, position).converted(DType::Int64).as_integer());
    case Kind::Float: return py::float_(item_at(numbers, position).converted(DType::Float64).as_real());
    case Kind::Bool: return py::bool_(item_at(numbers, position).converted(DType::Bool).as_integer() != 0);
    default: break;
  }
  py::list list(items.size());
  for (size_t k = 0; k < items.size(); ++k) list[k] = items[k].filled(operands, numbers);
  if (kind == Kind::List) return list;
  return kind == Kind::Tuple ? py::object(py::tuple(list)) : py::dict(list);
}

PreparedCall::PreparedCall(py::object function, const py::list& arguments, py::tuple keywords, bool many,
                           py::handle counted_as, py::object realign, bool self_contained)
    : function_(std::move(function)),
      keywords_(std::move(keywords)),
      many_(many),
      self_contained_(self_contained),
      count_(counted_as.is_none() ? nullptr : &call_counts()[counted_as.cast<std::string>()]),
      realign_(std::move(realign)) {
  for (const py::handle argument : arguments) arguments_.emplace_back(argument);
  const auto is_text = [](py::handle keyword) { return py::isinstance<py::str>(keyword); };
  if (keywords_.size() > arguments_.size() || !std::all_of(keywords_.begin(), keywords_.end(), is_text)) {
    fail(ErrorKind::Value, "keywords must be the names of the last of the ", arguments_.size(),
         " arguments, but is ", std::string(py::repr(keywords_)));
  }
}

py::object PreparedCall::operator()(const Library& library, std::span<PyObject* const> operands,
                                    std::span<const Scalar> numbers) const {
  Arena arena;
  std::pmr::vector<py::object> values(&arena);
  std::pmr::vector<PyObject*> pointers(&arena);
  values.reserve(arguments_.size());
  pointers.reserve(arguments_.size());
  for (const Argument& argument : arguments_) {
    py::object& value = values.emplace_back(argument.filled(operands, numbers));
    if (argument.kind == Argument::Kind::Operand && !realign_.is_none() && !is_aligned(library, value)) {
      value = realign_(value);
    }
    pointers.push_back(value.ptr());
  }
  if (count_ != nullptr) ++*count_;
  PyObject* const result =
      PyObject_Vectorcall(function_.ptr(), pointers.data(), pointers.size() - keywords_.size(),
                          keywords_.empty() ? nullptr : keywords_.ptr());
  if (result == nullptr) throw_marked();
  return py::reinterpret_steal<py::object>(result);
}

void bind_prepared_call(py::module_& module) {
  py::class_<PreparedCall>(module, "PreparedCall", py::is_final())
      .def(py::init<py::object, const py::list&, py::tuple, bool, py::handle, py::object, bool>(),
           "function"_a, "arguments"_a, "keywords"_a = py::tuple(), py::kw_only(), "many"_a = false,
           "counted_as"_a = py::none(), "realign"_a = py::none(), "self_contained"_a = false);
  module.def("count_fallback", [](const std::string& name) { ++call_counts()[name]; });
  module.def("call_counts", [] { return call_counts(); });
}

}  // namespace fusewright::python
