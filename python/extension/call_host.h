// The Host of one call from Python: memory comes from the inputs' own library.
#pragma once

#include "python/extension/call_inputs.h"
#include "python/extension/prepared_call.h"
#include "runtime/program.h"

namespace fusewright::python {

// What an executor calls: PreparedCalls, and functions from (numbers, *operands) to a sequence of results.
struct Callees {
  explicit Callees(pybind11::tuple given);

  pybind11::tuple objects;
  std::vector<const PreparedCall*> prepared;  // null for a function
};

// The inputs that kernels may overwrite.
struct Donation {
  std::vector<int> inputs;  // by position
  // On a GPU. Counting the references to a smaller tensor takes longer than its memory is worth.
  int64_t min_bytes = int64_t{4} << 20;
};

// It is made and destroyed with the GIL. Between the two, it takes the GIL itself if `takes_gil`.
class CallHost final : public Host {
 public:
  // Takes the inputs' objects over.
  CallHost(CallInputs& inputs, const Donation& donation, const Program& program, const Callees& callees,
           bool takes_gil, std::pmr::memory_resource& memory);

  Handle allocate(DType type, const Shape& sizes, const Shape& strides) override;
  Handle view(const Handle& base, const Shape& sizes, const Shape& strides, int64_t offset) override;
  std::vector<Handle> call(const Opaque& callee, std::span<const Handle> arguments) override;
  void release(const Handle& handle) override;
  bool can_donate(const Handle& handle, int64_t bytes) override;
  void check_for_interrupt() override;
  bool uses_openmp() const override;

  const pybind11::object& object(const Handle& handle) const { return slot(handle).object; }

 private:
  struct Slot {
    pybind11::object object;
    DType dtype = DType::Object;
    // Unknown code has seen it, and may still use it on another stream, which no reference count shows.
    bool is_exposed = false;
    size_t base = 0;  // the slot of which it is a view, or its own
  };

  const Slot& slot(const Handle& handle) const;
  Handle hold(pybind11::object object, DType type, void* data);
  void expose(std::span<const Handle> handles);
  Objects invoke(const Opaque& callee, std::span<const Handle> arguments,
                 std::pmr::memory_resource& memory) const;
  Handle as_declared(pybind11::handle result, const Buffer& declared, Label label);

  Library& library_;
  int device_;
  int64_t min_donated_bytes_;
  const Program& program_;
  const Callees& callees_;
  bool takes_gil_;
  int calls_made_ = 0;
  std::pmr::vector<Slot> slots_;
};

}  // namespace fusewright::python
