// The inputs of one call from Python, read and checked. Everything here needs the GIL.
#pragma once

#include "python/extension/arrays.h"
#include "runtime/signature.h"

namespace fusewright::python {

using Objects = std::pmr::vector<pybind11::object>;

// Of a list or a tuple.
inline std::span<PyObject* const> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

enum class Reading : uint8_t {
  InPlace,
  HostCopies,   // for `reference`
  LayoutsOnly,  // for planning: arrays need have no memory, and their devices do not matter
};

// Handle k is that of input k.
struct CallInputs {
  // With `flatten`, a list or tuple among them stands for its items, unless an object is declared there.
  CallInputs(pybind11::handle given, std::span<const InputDeclaration> declarations, bool flatten,
             Reading reading, std::pmr::memory_resource& memory);

  Objects objects;
  std::pmr::vector<Operand> operands;
  int first_tensor = -1;  // the first tensor input, if any, which sets the device and the library
  int device = kHostDevice;
  Library* library = nullptr;  // without one, that of a by-value tensor, if any

 private:
  void read_array(int position, const InputDeclaration& declared, Reading reading, pybind11::handle spaces);
  void check_same_device_and_library(int position, Library& found, int found_device);
  void* keep(uint64_t bits);

  std::pmr::memory_resource& memory_;
};

}  // namespace fusewright::python
