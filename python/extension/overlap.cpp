// Finds the arguments of a call whose memory overlaps that of a written one. It runs on every such call.
#include <pybind11/stl.h>

#include <algorithm>

#include "python/extension/arrays.h"
#include "python/extension/module.h"
#include "runtime/support/arena.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace fusewright::python {
namespace {

// GPUs and the host share one virtual address space, so ranges on different devices never meet.
using AddressRange = std::pair<uintptr_t, uintptr_t>;

AddressRange range_of(const ArrayLayout& tensor) {
  const auto begin = reinterpret_cast<uintptr_t>(tensor.data);
  if (begin == 0) return {};
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
    if (tensor.sizes[axis] == 0) return {};
    last += (tensor.sizes[axis] - 1) * tensor.strides[axis];
  }
  return {begin, begin + (last + 1) * tensor.element_bytes};
}

class OverlapFinder {
 public:
  OverlapFinder(py::handle library, std::vector<std::pair<size_t, bool>> watched, py::function ranges_of)
      : library_(Library::from_python(library)),
        watched_(std::move(watched)),
        ranges_of_(std::move(ranges_of)) {}

  py::list find(const py::tuple& inputs) const {
    Arena arena;
    std::pmr::vector<Extent> extents(&arena);
    extents.reserve(watched_.size());
    for (const auto& [position, is_written] : watched_) {
      const py::object input = inputs[position];
      if (const std::optional<ArrayLayout> tensor = library_.quick_layout(input)) {
        extents.push_back({range_of(*tensor), position, is_written});
        continue;
      }
      for (const AddressRange& range : ranges_of_(input).cast<std::vector<AddressRange>>())
        extents.push_back({range, position, is_written});
    }
    std::ranges::sort(extents, {}, &Extent::range);
    py::list pairs;
    for (auto a = extents.begin(); a != extents.end(); ++a) {
      for (auto b = a + 1; b != extents.end() && b->range.first < a->range.second; ++b) {
        if ((a->is_written || b->is_written) && a->position != b->position)
          pairs.append(py::make_tuple(a->position, b->position));
      }
    }
    return pairs;
  }

 private:
  struct Extent {
    AddressRange range;
    size_t position = 0;
    bool is_written = false;
  };

  Library& library_;
  std::vector<std::pair<size_t, bool>> watched_;  // a position, and whether it is written
  py::function ranges_of_;                        // for what the library cannot read quickly
};

}  // namespace

void bind_overlap(py::module_& module) {
  py::class_<OverlapFinder>(module, "OverlapFinder")
      .def(py::init<py::handle, std::vector<std::pair<size_t, bool>>, py::function>(), "library"_a,
           "watched"_a, "ranges_of"_a)
      .def("find", &OverlapFinder::find, "inputs"_a);
}

}  // namespace fusewright::python
