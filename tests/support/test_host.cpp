#include "tests/support/test_host.h"

#include <algorithm>

#include "ir/support/error.h"
#include "runtime/evaluator/primitives.h"

namespace fusewright {
namespace {

using evaluator::HostTensor;

HostTensor offsets_of(const TestHost::Tensor& tensor) {
  return evaluator::strided_offsets(tensor.sizes, tensor.strides);
}

}  // namespace

Handle TestHost::tensor(DType type, const Shape& sizes, const std::vector<double>& values) {
  const Handle handle = allocate(type, sizes, row_major_strides(sizes));
  fill(handle, values);
  return handle;
}

Handle TestHost::allocate_input(const Node& input) {
  return allocate_aligned(input.dtype, input.shape, input.as<Input>().strides, input.as<Input>().alignment);
}

void TestHost::fill(const Handle& handle, const std::vector<double>& values) {
  const Tensor& tensor = (*this)[handle];
  ensure(length(values) == element_count(tensor.sizes), values.size(), " values for ",
         shape_text(tensor.sizes));
  HostTensor elements(values.size());
  std::ranges::transform(values, elements.data(), evaluator::to_element);
  evaluator::store(tensor.data, tensor.dtype, offsets_of(tensor),
                   evaluator::converted(elements, DType::Float64, tensor.dtype, Precision::Declared));
}

std::vector<double> TestHost::read(const Handle& handle) const {
  const bool is_real = is_floating((*this)[handle].dtype);
  std::vector<double> values;
  for (const int64_t element : read_integers(handle)) {
    values.push_back(is_real ? evaluator::to_real(element) : static_cast<double>(element));
  }
  return values;
}

std::vector<int64_t> TestHost::read_integers(const Handle& handle) const {
  const Tensor& tensor = (*this)[handle];
  const HostTensor elements = evaluator::load(tensor.data, tensor.dtype, offsets_of(tensor));
  return {elements.begin(), elements.end()};
}

const TestHost::Tensor& TestHost::operator[](const Handle& handle) const {
  const Tensor& tensor = tensors_.at(handle.id);
  ensure(tensor.memory != nullptr, "handle ", handle.id, " is used after its release");
  return tensor;
}

int TestHost::live_handles() const {
  return static_cast<int>(
      std::ranges::count_if(tensors_, [](const Tensor& t) { return t.memory != nullptr; }));
}

Handle TestHost::allocate(DType type, const Shape& sizes, const Shape& strides) {
  return allocate_aligned(type, sizes, strides, kMaxAlignment);
}

Handle TestHost::view(const Handle& base, const Shape& sizes, const Shape& strides, int64_t offset) {
  const Tensor& whole = (*this)[base];
  return add({whole.dtype, sizes, strides, whole.data + offset * size_of(whole.dtype), whole.memory});
}

std::vector<Handle> TestHost::call(const Opaque& callee, std::span<const Handle> arguments) {
  return on_call(callee, arguments);
}

void TestHost::release(const Handle& handle) {
  ensure(tensors_.at(handle.id).memory != nullptr, "handle ", handle.id, " is released twice");
  tensors_[handle.id].memory = nullptr;
}

Handle TestHost::allocate_aligned(DType type, const Shape& sizes, const Shape& strides, int alignment) {
  static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= kMaxAlignment);
  const int64_t span = element_span(sizes, strides);
  int64_t below = 0;  // the elements that negative strides put before element 0
  for (size_t axis = 0; axis < sizes.size() && span > 0; ++axis) {
    below -= std::min<int64_t>(strides[axis], 0) * (sizes[axis] - 1);
  }
  const int64_t start =
      ceil_div(below * size_of(type), kMaxAlignment) * kMaxAlignment + alignment % kMaxAlignment;
  auto memory =
      std::make_shared<std::vector<std::byte>>(start + (span - below) * size_of(type), std::byte{0xff});
  return add({type, sizes, strides, memory->data() + start, memory});
}

Handle TestHost::add(Tensor tensor) {
  tensors_.push_back(std::move(tensor));
  return {tensors_.size() - 1, tensors_.back().data};
}

}  // namespace fusewright
