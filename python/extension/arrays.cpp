#include "python/extension/arrays.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <unordered_map>

#include "ir/support/error.h"

namespace py = pybind11;

namespace fusewright::python {
namespace {

// For statics that hold Python objects, whose destructors would run after Python has shut down.
template <class T>
T& never_destroyed() {
  static T* const value = new T;
  return *value;
}

template <class... Arguments>
py::object call_fast(py::handle function, const Arguments&... arguments) {
  const std::array<PyObject*, sizeof...(arguments)> pointers = {arguments.ptr()...};
  PyObject* const result = PyObject_Vectorcall(function.ptr(), pointers.data(), pointers.size(), nullptr);
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// The same few shapes come up call after call, so their tuples are kept in a direct-mapped cache.
py::object tuple_of(const Shape& shape) {
  struct Slot {
    Shape shape;
    py::object tuple;
  };
  constexpr int kSlotBits = 12;
  uint64_t hash = shape.size();
  for (const int64_t value : shape) hash = (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15;
  Slot& slot = never_destroyed<std::array<Slot, 1 << kSlotBits>>()[hash >> (64 - kSlotBits)];
  if (!slot.tuple || slot.shape != shape) {
    py::tuple tuple(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) tuple[axis] = py::int_(shape[axis]);
    slot = {shape, std::move(tuple)};
  }
  return slot.tuple;
}

std::span<int64_t> make_span(size_t count, std::pmr::memory_resource& memory) {
  return {std::pmr::polymorphic_allocator<int64_t>(&memory).allocate(count), count};
}

std::span<const int64_t> copy_into(const int64_t* values, size_t count, std::pmr::memory_resource& memory) {
  const std::span<int64_t> copy = make_span(count, memory);
  std::copy_n(values, count, copy.begin());
  return copy;
}

std::span<const int64_t> copy_into(const py::tuple& values, std::pmr::memory_resource& memory) {
  const std::span<int64_t> copy = make_span(values.size(), memory);
  for (size_t k = 0; k < copy.size(); ++k) copy[k] = values[k].cast<int64_t>();
  return copy;
}

void* pointer_from(py::handle address) { return reinterpret_cast<void*>(address.cast<uintptr_t>()); }

// From a Layout of _arrays/base.py.
Array array_from(const py::tuple& layout, std::pmr::memory_resource& memory) {
  return {.object = layout[0],
          .data = pointer_from(layout[1]),
          .dtype = layout[2].cast<DType>(),
          .sizes = copy_into(layout[3], memory),
          .strides = copy_into(layout[4], memory),
          .device = layout[5].cast<int>(),
          .writable = layout[6].cast<bool>()};
}

// Empty for a type that no fusion takes.
std::optional<DType> dtype_from(DLDataType type) {
  static constexpr std::array kTypes = {
#define FUSEWRIGHT_ROW(id, name, code, category, bits, ...) DLDataType{code, bits, 1},
      FUSEWRIGHT_DTYPES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  };
  for (size_t row = 0; row < kTypes.size(); ++row) {
    const DLDataType known = kTypes.at(row);
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return static_cast<DType>(row);
  }
  return std::nullopt;
}

py::object interned(const char* name) {
  return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(name));
}

// Null unless the capsule holds a table that this build understands.
const DLPackExchangeAPI* exchange_api(py::handle capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* header =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  const bool complete = api != nullptr && api->dltensor_from_py_object_no_sync != nullptr &&
                        api->current_work_stream != nullptr;
  return complete ? api : nullptr;
}

// Counts the references to a PyTorch tensor and to its storage, from Python and from C++.
class ReferenceCounter {
 public:
  // PyTorch releases differ in how many references they keep, so a fresh tensor serves as the baseline.
  ReferenceCounter(py::handle shortcuts, py::handle fresh)
      : tensor_uses_(shortcuts.attr("tensor_uses")),
        storage_of_(shortcuts.attr("storage_of")),
        storage_uses_(shortcuts.attr("storage_uses")),
        storage_bytes_(shortcuts.attr("storage_bytes")),
        is_resizable_(shortcuts.attr("is_resizable")),
        of_fresh_(counts(fresh, call_fast(storage_of_, fresh))) {}

  // The memory of a storage that cannot be resized is someone else's.
  bool has_one_owner(py::handle tensor, int64_t bytes) const {
    const py::object storage = call_fast(storage_of_, tensor);
    return counts(tensor, storage) == of_fresh_ &&
           call_fast(storage_bytes_, storage).cast<int64_t>() == bytes &&
           call_fast(is_resizable_, storage).ptr() == Py_True;
  }

 private:
  using Counts = std::array<int64_t, 4>;

  Counts counts(py::handle tensor, py::handle storage) const {
    return {tensor.ref_count(), call_fast(tensor_uses_, tensor).cast<int64_t>(), storage.ref_count(),
            call_fast(storage_uses_, py::object(storage.attr(address_name_))).cast<int64_t>()};
  }

  py::object tensor_uses_;
  py::object storage_of_;
  py::object storage_uses_;
  py::object storage_bytes_;
  py::object is_resizable_;
  py::object address_name_ = interned("_cdata");
  Counts of_fresh_;
};

// The fast path for plain PyTorch tensors, through DLPack's C interface. Others use the base class.
class FastTorch final : public Library {
 public:
  FastTorch(py::handle library, py::handle shortcuts, const DLPackExchangeAPI& api)
      : Library(library),
        api_(api),
        tensor_type_(shortcuts.attr("tensor_type")),
        parameter_type_(shortcuts.attr("parameter_type")),
        is_neg_(shortcuts.attr("is_neg")),
        empty_on_host_(shortcuts.attr("empty_on_host")),
        empty_on_gpu_(shortcuts.attr("empty_on_gpu")),
        reinterpret_(shortcuts.attr("reinterpret")),
        references_(shortcuts, empty_on_host_(tuple_of({1}), tuple_of({1}),
                                              shortcuts.attr("dtypes")[py::cast(DType::UInt8)])) {
    const py::object dtypes = shortcuts.attr("dtypes");
    for (size_t k = 0; k < dtypes_.size(); ++k) dtypes_[k] = dtypes[py::cast(static_cast<DType>(k))];
  }

  bool uses_openmp() const override { return true; }

  Array read(py::handle array, Label label, std::pmr::memory_resource& memory) override {
    DLTensor tensor;
    const std::optional<DType> dtype =
        !is_negated(array) && read_quickly(array, tensor) ? dtype_from(tensor.dtype) : std::nullopt;
    if (!dtype || tensor.data == nullptr) return Library::read(array, label, memory);
    return {.object = py::reinterpret_borrow<py::object>(array),
            .data = data_of(tensor),
            .dtype = *dtype,
            .sizes = copy_into(tensor.shape, tensor.ndim, memory),
            .strides = copy_into(tensor.strides, tensor.ndim, memory),
            .device = *device_of(tensor)};
  }

  std::optional<ArrayLayout> quick_layout(py::handle object) const override {
    return is_negated(object) ? std::nullopt : memory_layout(object);
  }

  std::optional<ArrayLayout> memory_layout(py::handle object) const override {
    DLTensor tensor;
    if (!read_quickly(object, tensor)) return std::nullopt;
    const auto rank = static_cast<size_t>(tensor.ndim);
    return ArrayLayout{.data = data_of(tensor),
                       .type_code = tensor.dtype.code,
                       .element_bytes = tensor.dtype.bits * tensor.dtype.lanes / 8,
                       .sizes = {tensor.shape, rank},
                       .strides = {tensor.strides, rank},
                       .device = *device_of(tensor)};
  }

  Allocation allocate(DType type, const Shape& sizes, const Shape& strides, int device) override {
    // This allocates on the current GPU, which follows the context that the backend has made current.
    py::object fresh = call_fast(device == kHostDevice ? empty_on_host_ : empty_on_gpu_, tuple_of(sizes),
                                 tuple_of(strides), dtypes_.at(static_cast<size_t>(type)));
    DLTensor tensor;
    if (to_dltensor(fresh, tensor) && device_of(tensor) == device) return {std::move(fresh), data_of(tensor)};
    return Library::allocate(type, sizes, strides, device);
  }

  py::object view(py::handle base, const Shape& sizes, const Shape& strides, int64_t offset) override {
    if (!is_plain(base)) return Library::view(base, sizes, strides, offset);
    return call_fast(reinterpret_, base, tuple_of(sizes), tuple_of(strides), py::int_(offset));
  }

  bool is_sole_owner(py::handle array, int64_t bytes) const override {
    return array.ref_count() == 1 && py::type::handle_of(array).is(tensor_type_) &&
           references_.has_one_owner(array, bytes);
  }

  void* stream(int device) override {
    void* stream = nullptr;
    if (api_.current_work_stream(kDLCUDA, device, &stream) != 0) throw py::error_already_set();
    return stream;
  }

 private:
  static void* data_of(const DLTensor& tensor) {
    return static_cast<char*>(tensor.data) + tensor.byte_offset;
  }

  static std::optional<int> device_of(const DLTensor& tensor) {
    if (tensor.device.device_type == kDLCUDA) return tensor.device.device_id;
    return tensor.device.device_type == kDLCPU ? std::optional(kHostDevice) : std::nullopt;
  }

  bool is_plain(py::handle array) const {
    const py::handle type = py::type::handle_of(array);
    return type.is(tensor_type_) || type.is(parameter_type_);
  }

  bool to_dltensor(py::handle array, DLTensor& tensor) const {
    if (api_.dltensor_from_py_object_no_sync(array.ptr(), &tensor) == 0) return true;
    PyErr_Clear();
    return false;
  }

  bool is_negated(py::handle object) const {
    return is_plain(object) && call_fast(is_neg_, object).ptr() != Py_False;
  }

  // False unless the DLTensor says all about the memory. A complex tensor may be lazily conjugated.
  bool read_quickly(py::handle object, DLTensor& tensor) const {
    return is_plain(object) && to_dltensor(object, tensor) && device_of(tensor) &&
           tensor.dtype.code != kDLComplex && (tensor.strides != nullptr || tensor.ndim == 0);
  }

  const DLPackExchangeAPI& api_;
  py::object tensor_type_;
  py::object parameter_type_;
  py::object is_neg_;
  py::object empty_on_host_;
  py::object empty_on_gpu_;
  py::object reinterpret_;
  ReferenceCounter references_;
  std::array<py::object, static_cast<size_t>(DType::Object)> dtypes_;
};

// The fast path for CuPy's arrays, whose attributes are compiled code. What is unusual uses the base class.
class FastCuPy final : public Library {
 public:
  FastCuPy(py::handle library, py::handle shortcuts)
      : Library(library),
        array_type_(shortcuts.attr("array_type")),
        current_stream_(shortcuts.attr("current_stream")) {
    for (const auto& [ours, theirs] : py::dict(shortcuts.attr("dtypes")))
      dtypes_.at(static_cast<size_t>(ours.cast<DType>())) = py::reinterpret_borrow<py::object>(theirs);
  }

  Array read(py::handle array, Label label, std::pmr::memory_resource& memory) override {
    if (!py::type::handle_of(array).is(array_type_)) return Library::read(array, label, memory);
    const py::object theirs = array.attr(dtype_);
    const auto* const row =
        std::ranges::find_if(dtypes_, [&](const py::object& each) { return each.is(theirs); });
    if (row == dtypes_.end()) return Library::read(array, label, memory);
    const auto dtype = static_cast<DType>(row - dtypes_.begin());
    const py::tuple steps = array.attr(strides_);
    const std::span<int64_t> strides = make_span(steps.size(), memory);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const auto step = steps[axis].cast<int64_t>();
      if (step % size_of(dtype) != 0) return Library::read(array, label, memory);
      strides[axis] = step / size_of(dtype);
    }
    const py::object pointer = array.attr(data_);
    return {.object = py::reinterpret_borrow<py::object>(array),
            .data = pointer_from(pointer.attr(ptr_)),
            .dtype = dtype,
            .sizes = copy_into(array.attr(shape_), memory),
            .strides = strides,
            .device = pointer.attr(device_id_).cast<int>()};
  }

  Allocation allocate(DType type, const Shape& sizes, const Shape& strides, int device) override {
    const py::object& dtype = dtypes_.at(static_cast<size_t>(type));
    if (device != kHostDevice && dtype && strides == row_major_strides(sizes)) {
      py::object fresh = call_fast(array_type_, tuple_of(sizes), dtype);  // on the current GPU
      const py::object pointer = fresh.attr(data_);
      if (pointer.attr(device_id_).cast<int>() == device)
        return {std::move(fresh), pointer_from(pointer.attr(ptr_))};
    }
    return Library::allocate(type, sizes, strides, device);
  }

  void* stream(int device) override {
    return pointer_from(call_fast(current_stream_, py::int_(device)).attr(ptr_));
  }

 private:
  py::object array_type_;
  py::object current_stream_;
  std::array<py::object, static_cast<size_t>(DType::Object)> dtypes_;  // null for those that NumPy lacks
  py::object data_ = interned("data");
  py::object device_id_ = interned("device_id");
  py::object dtype_ = interned("dtype");
  py::object ptr_ = interned("ptr");
  py::object shape_ = interned("shape");
  py::object strides_ = interned("strides");
};

std::unique_ptr<Library> make_library(py::handle library) {
  const py::object shortcuts = library.attr("shortcuts")();
  if (py::hasattr(shortcuts, "array_type")) return std::make_unique<FastCuPy>(library, shortcuts);
  const DLPackExchangeAPI* api = shortcuts.is_none() ? nullptr : exchange_api(shortcuts.attr("exchange_api"));
  if (api == nullptr) return std::make_unique<Library>(library);
  return std::make_unique<FastTorch>(library, shortcuts, *api);
}

}  // namespace

std::string device_text(int device) { return device == kHostDevice ? "cpu" : text("cuda:", device); }

std::string Label::str() const {
  return call == nullptr ? text("input ", position) : text("result ", position, " of ", *call);
}

py::object arrays_function(const char* name) { return py::module_::import("fusewright._arrays").attr(name); }

Library& Library::of(py::handle array, Label label) {
  auto& by_type = never_destroyed<std::unordered_map<PyObject*, Library*>>();
  const py::handle type = py::type::handle_of(array);
  if (const auto known = by_type.find(type.ptr()); known != by_type.end()) return *known->second;
  Library& library = from_python(arrays_function("library_of")(array, label.str()));
  by_type.emplace(type.inc_ref().ptr(), &library);
  return library;
}

Library& Library::from_python(py::handle library) {
  auto& all = never_destroyed<std::unordered_map<PyObject*, std::unique_ptr<Library>>>();
  if (!all.contains(library.ptr())) all.try_emplace(library.ptr(), make_library(library));
  return *all.at(library.ptr());
}

Library::Library(py::handle library) : library_(py::reinterpret_borrow<py::object>(library)) {
  if (!library.attr("execute").is_none()) delegate_ = library.attr("execute");
}

std::string Library::name() const { return library_.attr("name").cast<std::string>(); }

Array Library::read(py::handle array, Label label, std::pmr::memory_resource& memory) {
  return array_from(library_.attr("read")(array, label.str()), memory);
}

Array Library::read_layout(py::handle array, Label label, const py::dict& spaces,
                           std::pmr::memory_resource& memory) const {
  return array_from(library_.attr("read_layout")(array, label.str(), spaces), memory);
}

Allocation Library::allocate(DType type, const Shape& sizes, const Shape& strides, int device) {
  const py::tuple made = library_.attr("allocate")(type, tuple_of(sizes), tuple_of(strides), device);
  return {made[0], pointer_from(made[1])};
}

py::object Library::view(py::handle base, const Shape& sizes, const Shape& strides, int64_t offset) {
  return library_.attr("view")(base, tuple_of(sizes), tuple_of(strides), offset);
}

void* Library::stream(int device) { return pointer_from(library_.attr("stream")(device)); }

}  // namespace fusewright::python
