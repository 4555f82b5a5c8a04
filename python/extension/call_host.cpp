#include "python/extension/call_host.h"

#include <algorithm>

#include "ir/support/error.h"
#include "python/extension/gil.h"
#include "runtime/support/arena.h"

namespace py = pybind11;

namespace fusewright::python {
namespace {

py::tuple numbers_of(const Opaque& callee) {
  py::tuple numbers(callee.numbers.size());
  for (size_t k = 0; k < numbers.size(); ++k) {
    const Scalar& number = callee.numbers[k];
    numbers[k] = number.is_real() ? py::object(py::float_(number.as_real())) : py::int_(number.as_integer());
  }
  return numbers;
}

py::object call_function(const py::object& function, const Opaque& callee,
                         std::pmr::vector<PyObject*>& operands) {
  const py::tuple numbers = numbers_of(callee);
  operands.insert(operands.begin(), numbers.ptr());
  PyObject* const results = PyObject_Vectorcall(function.ptr(), operands.data(), operands.size(), nullptr);
  if (results == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(results);
}

void check_result(const Array& array, const Buffer& declared, int device, Label label) {
  if (array.dtype != declared.dtype) {
    fail(ErrorKind::Type, label.str(), " must have dtype ", name_of(declared.dtype), ", but has ",
         name_of(array.dtype));
  }
  if (!std::ranges::equal(array.sizes, declared.sizes)) {
    fail(ErrorKind::Value, label.str(), " must have shape ", shape_text(declared.sizes), ", but has [",
         join(array.sizes), ']');
  }
  if (array.device != device) {
    fail(ErrorKind::Value, label.str(), " must be on ", device_text(device), ", but is on ",
         device_text(array.device));
  }
}

bool has_declared_layout(const Array& array, const Buffer& declared) {
  if (element_count(declared.sizes) == 0) return true;
  for (int axis = 0; axis < length(declared.sizes); ++axis) {
    if (declared.sizes[axis] > 1 && array.strides[axis] != declared.strides[axis]) return false;
  }
  return reinterpret_cast<uintptr_t>(array.data) % kMaxAlignment == 0;
}

}  // namespace

Callees::Callees(py::tuple given) : objects(std::move(given)) {
  for (const py::handle callee : objects) {
    prepared.push_back(py::isinstance<PreparedCall>(callee) ? callee.cast<const PreparedCall*>() : nullptr);
  }
}

CallHost::CallHost(CallInputs& inputs, const Donation& donation, const Program& program,
                   const Callees& callees, bool takes_gil, std::pmr::memory_resource& memory)
    : library_(*inputs.library),
      device_(inputs.device),
      min_donated_bytes_(device_ == kHostDevice ? 0 : donation.min_bytes),
      program_(program),
      callees_(callees),
      takes_gil_(takes_gil),
      slots_(&memory) {
  slots_.reserve(2 * inputs.objects.size());
  for (size_t k = 0; k < inputs.objects.size(); ++k) {
    slots_.push_back({std::move(inputs.objects[k]), inputs.operands[k].dtype, true, k});
  }
  for (const int position : donation.inputs) slots_[position].is_exposed = false;
}

const CallHost::Slot& CallHost::slot(const Handle& handle) const {
  ensure(handle.id < slots_.size() && slots_[handle.id].object, "a buffer was used after its release");
  return slots_[handle.id];
}

Handle CallHost::hold(py::object object, DType type, void* data) {
  slots_.push_back({std::move(object), type, false, slots_.size()});
  return {slots_.size() - 1, data};
}

Handle CallHost::allocate(DType type, const Shape& sizes, const Shape& strides) {
  const WithGil gil(takes_gil_);
  Allocation fresh = library_.allocate(type, sizes, strides, device_);
  return hold(std::move(fresh.object), type, fresh.data);
}

Handle CallHost::view(const Handle& base, const Shape& sizes, const Shape& strides, int64_t offset) {
  const WithGil gil(takes_gil_);
  const DType type = slot(base).dtype;
  const Handle view = hold(library_.view(object(base), sizes, strides, offset), type,
                           static_cast<char*>(base.data) + offset * size_of(type));
  slots_[view.id].base = base.id;
  return view;
}

void CallHost::release(const Handle& handle) {
  const WithGil gil(takes_gil_);
  slots_.at(handle.id).object = py::object();
}

bool CallHost::can_donate(const Handle& handle, int64_t bytes) {
  if (bytes < min_donated_bytes_ || slot(handle).is_exposed) return false;
  const WithGil gil(takes_gil_);
  return library_.is_sole_owner(object(handle), bytes);
}

void CallHost::check_for_interrupt() {
  const WithGil gil(takes_gil_);
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

bool CallHost::uses_openmp() const {
  if (!library_.uses_openmp()) return false;
  // PyTorch passes its number of threads on to OpenMP only when a thread first asks for it.
  thread_local bool has_asked = false;
  if (!std::exchange(has_asked, true)) {
    const WithGil gil(takes_gil_);
    py::module_::import("torch").attr("get_num_threads")();
  }
  return true;
}

void CallHost::expose(std::span<const Handle> handles) {
  for (const Handle& handle : handles) {
    slots_[handle.id].is_exposed = true;
    slots_[slots_[handle.id].base].is_exposed = true;
  }
}

Objects CallHost::invoke(const Opaque& callee, std::span<const Handle> arguments,
                         std::pmr::memory_resource& memory) const {
  const int count = length(callees_.prepared);
  if (callee.callee < 0 || callee.callee >= count) {
    fail(ErrorKind::Index, callee.name, " is callee ", callee.callee, ", but the number of callees is ",
         count);
  }
  std::pmr::vector<PyObject*> operands(&memory);
  operands.reserve(1 + arguments.size());
  for (const Handle& argument : arguments) operands.push_back(object(argument).ptr());
  const PreparedCall* const prepared = callees_.prepared[callee.callee];
  py::object returned = prepared != nullptr
                            ? (*prepared)(library_, operands, callee.numbers)
                            : call_function(callees_.objects[callee.callee], callee, operands);
  Objects results(&memory);
  if (prepared != nullptr && !prepared->returns_many()) {
    results.push_back(std::move(returned));
  } else if (PyList_Check(returned.ptr()) || PyTuple_Check(returned.ptr())) {
    for (const py::handle result : returned) results.push_back(py::reinterpret_borrow<py::object>(result));
  } else {
    fail(ErrorKind::Type, callee.name, " must return a list or a tuple of results, but returned a ",
         Py_TYPE(returned.ptr())->tp_name);
  }
  return results;
}

std::vector<Handle> CallHost::call(const Opaque& callee, std::span<const Handle> arguments) {
  const WithGil gil(takes_gil_);
  Arena arena;
  const Objects results = invoke(callee, arguments, arena);
  const CallResults& declared = program_.results_of_call(calls_made_++);
  if (results.size() < declared.size()) {
    fail(ErrorKind::Value, callee.name, " must return at least ", declared.size(), " results, but returned ",
         results.size());
  }
  std::vector<Handle> handles;
  handles.reserve(results.size());
  for (int k = 0; k < length(results); ++k) {
    const bool is_tensor = k < length(declared) && declared[k] && declared[k]->dtype != DType::Object;
    handles.push_back(is_tensor ? as_declared(results[k], *declared[k], {k, &callee.name})
                                : hold(results[k], DType::Object, nullptr));
  }
  if (const PreparedCall* const prepared = callees_.prepared[callee.callee];
      prepared == nullptr || !prepared->is_self_contained()) {
    expose(arguments);
    expose(handles);
  }
  return handles;
}

// Copies a result whose layout is not the declared one: tracing does not always predict real strides.
Handle CallHost::as_declared(py::handle result, const Buffer& declared, Label label) {
  if (const Library& found = Library::of(result, label); &found != &library_) {
    fail(ErrorKind::Type, label.str(), " must be a ", library_.name(), ", but is a ", found.name());
  }
  Arena arena;
  Array array = library_.read(result, label, arena);
  check_result(array, declared, device_, label);
  if (has_declared_layout(array, declared)) return hold(std::move(array.object), array.dtype, array.data);
  const Handle copy = allocate(declared.dtype, declared.sizes, declared.strides);
  library_.python().attr("copy")(object(copy), array.object);
  return copy;
}

}  // namespace fusewright::python
