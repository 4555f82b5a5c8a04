// The key under which a captured CUDA graph is found. In Python it would take longer than the replay.
#include <algorithm>
#include <bit>
#include <cstring>

#include "ir/graph.h"
#include "python/extension/arrays.h"
#include "python/extension/module.h"
#include "runtime/support/arena.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

using Key = std::pmr::vector<int64_t>;
// An input starts with one of these tags, or for a tensor with its rank.
enum Tag : int8_t { kNone = -1, kBool = -2, kInteger = -3, kFloat = -4 };

bool add_number(PyObject* item, Key& key) {
  if (item == Py_None) {
    key.push_back(kNone);
  } else if (PyFloat_CheckExact(item)) {
    key.insert(key.end(), {kFloat, std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(item))});
  } else if (PyLong_CheckExact(item) || PyBool_Check(item)) {
    int overflow = 0;
    key.insert(key.end(),
               {PyBool_Check(item) ? kBool : kInteger, PyLong_AsLongLongAndOverflow(item, &overflow)});
    return overflow == 0;
  } else {
    return false;
  }
  return true;
}

// Kernels take a tensor that is not on their device by value, so its value is part of a capture.
bool add_tensor(const ArrayLayout& tensor, int device, Key& key) {
  const auto address = reinterpret_cast<int64_t>(tensor.data);
  if (address == 0 && std::ranges::find(tensor.sizes, 0) == tensor.sizes.end()) return false;
  key.insert(key.end(), {length(tensor.sizes), tensor.type_code, tensor.element_bytes, tensor.device});
  key.insert(key.end(), tensor.sizes.begin(), tensor.sizes.end());
  key.insert(key.end(), tensor.strides.begin(), tensor.strides.end());
  if (tensor.device == device) {
    key.push_back(address % kMaxAlignment);
    return true;
  }
  if (tensor.device != kHostDevice || !tensor.sizes.empty() || tensor.element_bytes > 8) return false;
  std::memcpy(&key.emplace_back(0), tensor.data, tensor.element_bytes);
  return true;
}

py::object replay_key(py::handle python_library, const py::list& inputs, int device) {
  Library& library = Library::from_python(python_library);
  Arena arena;
  Key key(&arena);
  key.reserve(1 + 10 * inputs.size());
  key.push_back(device == kHostDevice ? 0 : reinterpret_cast<int64_t>(library.stream(device)));
  py::tuple addresses(inputs.size());
  for (size_t k = 0; k < addresses.size(); ++k) {
    const py::object input = inputs[k];
    const std::optional<ArrayLayout> tensor = library.quick_layout(input);
    if (tensor ? !add_tensor(*tensor, device, key) : !add_number(input.ptr(), key)) return py::none();
    addresses[k] =
        py::int_(tensor && tensor->device == device ? reinterpret_cast<uintptr_t>(tensor->data) : 0);
  }
  return py::make_tuple(py::bytes(reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]),
                        addresses);
}

}  // namespace

void bind_cuda_graph_key(py::module_& module) {
  module.def("replay_key", &replay_key, "library"_a, "inputs"_a, "device"_a);
}

}  // namespace fusewright::python
