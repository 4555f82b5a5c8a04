// A Host that owns tensors in host memory, which tests fill and read as doubles, in row-major order.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/host.h"

namespace fusewright {

class TestHost : public Host {
 public:
  struct Tensor {
    DType dtype = DType::Float32;
    Shape sizes;
    Shape strides;
    std::byte* data = nullptr;
    std::shared_ptr<std::vector<std::byte>> memory;  // null once released
  };

  // Row-major. Values are rounded, or wrapped, to the type.
  Handle tensor(DType type, const Shape& sizes, const std::vector<double>& values);
  // Unfilled, with the input's strides, and no more aligned than the input promises.
  Handle allocate_input(const Node& input);
  void fill(const Handle& handle, const std::vector<double>& values);
  std::vector<double> read(const Handle& handle) const;
  // Exact for the integers that a double cannot hold.
  std::vector<int64_t> read_integers(const Handle& handle) const;
  // Throws if the handle was released.
  const Tensor& operator[](const Handle& handle) const;
  int live_handles() const;

  // Fresh memory holds NaN, or -1.
  Handle allocate(DType type, const Shape& sizes, const Shape& strides) override;
  Handle view(const Handle& base, const Shape& sizes, const Shape& strides, int64_t offset) override;
  std::vector<Handle> call(const Opaque& callee, std::span<const Handle> arguments) override;
  void release(const Handle& handle) override;

  std::function<std::vector<Handle>(const Opaque&, std::span<const Handle>)> on_call;

 private:
  Handle allocate_aligned(DType type, const Shape& sizes, const Shape& strides, int alignment);
  Handle add(Tensor tensor);

  std::vector<Tensor> tensors_;
};

}  // namespace fusewright
