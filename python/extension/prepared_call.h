// `_core.PreparedCall`: a callee whose arguments are laid out beforehand, so that it needs no Python frame.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "python/extension/arrays.h"

namespace fusewright::python {

// Everything here needs the GIL.
class PreparedCall {
 public:
  // fusewright/_core.pyi describes the arguments.
  PreparedCall(pybind11::object function, const pybind11::list& arguments, pybind11::tuple keywords,
               bool many, pybind11::handle counted_as, pybind11::object realign, bool self_contained);

  // Gives what the function returns: a sequence of results if `returns_many`, and else the one result.
  pybind11::object operator()(const Library& library, std::span<PyObject* const> operands,
                              std::span<const Scalar> numbers) const;
  bool returns_many() const { return many_; }
  bool is_self_contained() const { return self_contained_; }

 private:
  struct Argument {
    enum class Kind : uint8_t { Constant, Operand, Int, Float, Bool, List, Tuple, Dict };

    explicit Argument(pybind11::handle description);
    pybind11::object filled(std::span<PyObject* const> operands, std::span<const Scalar> numbers) const;

    Kind kind = Kind::Constant;
    pybind11::object constant;
    size_t position = 0;          // among the operands, or the numbers
    std::vector<Argument> items;  // of a dict, its pairs
  };

  pybind11::object function_;
  std::vector<Argument> arguments_;  // those of the keywords come last
  pybind11::tuple keywords_;
  bool many_;
  bool self_contained_;
  int64_t* count_;  // null if the call is no fallback
  pybind11::object realign_;
};

}  // namespace fusewright::python
