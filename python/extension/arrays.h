// The arrays of PyTorch, NumPy and their like. fusewright/_arrays/ knows each library; this side adds
// shortcuts that skip Python for PyTorch and CuPy. Everything here needs the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/dtype.h"
#include "ir/shape.h"

namespace fusewright::python {

// Devices are ordinals of GPUs, or this.
inline constexpr int kHostDevice = -1;
std::string device_text(int device);

// Names an array in an error message. The text is built only when it is needed.
struct Label {
  int position = 0;
  const std::string* call = nullptr;  // of which the array is a result; null for an input

  std::string str() const;
};

struct Array {
  pybind11::object object;  // the given array, or a copy if that was lazy, such as a negated view
  void* data = nullptr;
  DType dtype = DType::Float32;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
  int device = kHostDevice;
  bool writable = true;
};

// The layout of an array of any element type. The spans last until the array changes.
struct ArrayLayout {
  void* data = nullptr;
  int type_code = 0;  // DLPack's
  int element_bytes = 0;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
  int device = kHostDevice;
};

struct Allocation {
  pybind11::object object;
  void* data = nullptr;
};

// An array library. The base class calls its ArrayLibrary in Python.
class Library {
 public:
  // Lasts as long as the process. Anything that is no array is a type error.
  static Library& of(pybind11::handle array, Label label);
  // For an ArrayLibrary.
  static Library& from_python(pybind11::handle library);

  explicit Library(pybind11::handle library);
  virtual ~Library() = default;

  // The sizes and strides are copied into `memory`.
  virtual Array read(pybind11::handle array, Label label, std::pmr::memory_resource& memory);
  // Reads a layout without running Python code. Empty where that is impossible, or the object is no array.
  virtual std::optional<ArrayLayout> quick_layout(pybind11::handle /*object*/) const { return std::nullopt; }
  // Likewise, but does not ask whether the values are those in memory, as those of a negated view are not.
  virtual std::optional<ArrayLayout> memory_layout(pybind11::handle /*object*/) const { return std::nullopt; }
  virtual Allocation allocate(DType type, const Shape& sizes, const Shape& strides, int device);
  virtual pybind11::object view(pybind11::handle base, const Shape& sizes, const Shape& strides,
                                int64_t offset);
  // Whether the caller's one reference is all that keeps the array and its memory alive, and that memory is
  // exactly `bytes` bytes from the library's own allocator. False where that cannot be told.
  virtual bool is_sole_owner(pybind11::handle /*array*/, int64_t /*bytes*/) const { return false; }
  // Whether its operations on the CPU run on OpenMP's threads. Needs no GIL.
  virtual bool uses_openmp() const { return false; }
  // The CUstream on which the library queues this thread's work.
  virtual void* stream(int device);

  // For a library that runs fusions itself, what takes the executor and the inputs. Else null.
  const pybind11::object& delegate() const { return delegate_; }
  // As `read`, but the array need have no memory, and then gets an address in `spaces` that is made up.
  Array read_layout(pybind11::handle array, Label label, const pybind11::dict& spaces,
                    std::pmr::memory_resource& memory) const;
  pybind11::handle python() const { return library_; }
  std::string name() const;

 private:
  pybind11::object library_;
  pybind11::object delegate_;
};

// A function of fusewright/_arrays/__init__.py.
pybind11::object arrays_function(const char* name);

}  // namespace fusewright::python
