// DLPack capsules, in and out, and the ordering of streams that goes with them.
#include <pybind11/stl.h>

#include <algorithm>
#include <array>

#include "ir/shape.h"
#include "ir/support/error.h"
#include "python/extension/arrays.h"
#include "python/extension/gil.h"
#include "python/extension/module.h"
#include "runtime/cuda/event.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

// Every library still exports this kind, and JAX no other.
constexpr const char* kCapsuleName = "dltensor";

// Indexed by DType.
constexpr std::array kDlpackTypes = {
#define FUSEWRIGHT_ROW(id, name, code, category, bits, ...) DLDataType{code, bits, 1},
    FUSEWRIGHT_DTYPES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
};

// Leaves the capsule unconsumed, so it still owns the tensor. The caller has checked the type and the device.
py::tuple read_dlpack(const py::capsule& capsule) {
  const auto* const managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (managed == nullptr) throw py::error_already_set();
  const DLTensor& tensor = managed->dl_tensor;
  const Shape sizes(tensor.shape, tensor.shape + tensor.ndim);
  const Shape strides = tensor.strides == nullptr ? row_major_strides(sizes)
                                                  : Shape(tensor.strides, tensor.strides + tensor.ndim);
  return py::make_tuple(reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
                        dtype_from(tensor.dtype).value(), py::tuple(py::cast(sizes)),
                        py::tuple(py::cast(strides)),
                        tensor.device.device_type == kDLCPU ? kHostDevice : tensor.device.device_id);
}

struct Exported {
  std::optional<DLManagedTensor> managed;
  Shape sizes;
  Shape strides;
  py::object owner;
};

// A consumer may call this on any thread, even after Python has shut down.
void release_exported(DLManagedTensor* managed) {
  if (Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  delete static_cast<Exported*>(managed->manager_ctx);
}

void release_unconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return;
  const py::error_scope pending_error;
  release_exported(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName)));
}

py::capsule make_dlpack(const py::object& owner, uintptr_t address, DType dtype, const Shape& sizes,
                        int device) {
  ensure(dtype != DType::Object, "an object has no DLPack type");
  auto* const exported = new Exported{.sizes = sizes, .strides = row_major_strides(sizes), .owner = owner};
  if (element_count(sizes) == 0) address = 0;  // as DLPack asks
  exported->managed =
      DLManagedTensor{.dl_tensor = {.data = reinterpret_cast<void*>(address),
                                    .device = {device == kHostDevice ? kDLCPU : kDLCUDA, std::max(device, 0)},
                                    .ndim = length(sizes),
                                    .dtype = kDlpackTypes.at(static_cast<size_t>(dtype)),
                                    .shape = exported->sizes.data(),
                                    .strides = exported->strides.data()},
                      .manager_ctx = exported,
                      .deleter = release_exported};
  return py::capsule(&*exported->managed, kCapsuleName, release_unconsumed);
}

void* stream_from(uintptr_t handle) { return reinterpret_cast<void*>(handle); }

}  // namespace

std::optional<DType> dtype_from(DLDataType type) {
  for (size_t row = 0; row < kDlpackTypes.size(); ++row) {
    const DLDataType known = kDlpackTypes.at(row);
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return static_cast<DType>(row);
  }
  return std::nullopt;
}

void bind_dlpack(py::module_& module) {
  module.def("read_dlpack", &read_dlpack, "capsule"_a);
  module.def("make_dlpack", &make_dlpack, "owner"_a, "address"_a, "dtype"_a, "sizes"_a, "device"_a);
  py::class_<CudaEvent>(module, "CudaEvent")
      .def(py::init([](int ordinal, uintptr_t stream) {
        return std::make_unique<CudaEvent>(ordinal, stream_from(stream));
      }))
      .def("precede", [](const CudaEvent& event, uintptr_t stream) { event.precede(stream_from(stream)); })
      .def("wait", &CudaEvent::wait, Unlocked());
}

}  // namespace fusewright::python
