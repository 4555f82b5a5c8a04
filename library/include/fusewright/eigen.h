// Eigen's matrices and arrays, in and out without a copy.
#pragma once

#include <Eigen/Core>
#include <stdexcept>
#include <type_traits>

#include "fusewright.h"

namespace fusewright {
inline namespace v1 {

template <class T>
constexpr ElementType element_type_of() {
  if constexpr (std::is_same_v<T, bool>)
    return ElementType::Bool;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return ElementType::UInt8;
  else if constexpr (std::is_same_v<T, int8_t>)
    return ElementType::Int8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return ElementType::Int16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return ElementType::Int32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return ElementType::Int64;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return ElementType::UInt16;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return ElementType::UInt32;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return ElementType::UInt64;
  else if constexpr (std::is_same_v<T, std::complex<float>>)
    return ElementType::Complex64;
  else if constexpr (std::is_same_v<T, std::complex<double>>)
    return ElementType::Complex128;
  else if constexpr (std::is_same_v<T, Eigen::half>)
    return ElementType::Float16;
  else if constexpr (std::is_same_v<T, Eigen::bfloat16>)
    return ElementType::BFloat16;
  else if constexpr (std::is_same_v<T, float>)
    return ElementType::Float32;
  else {
    static_assert(std::is_same_v<T, double>, "no fusion takes elements of this type");
    return ElementType::Float64;
  }
}

// Refers to a matrix, array, block or map, which must outlive the result. A vector type has rank 1.
template <class Derived>
Array from_eigen(const Eigen::DenseBase<Derived>& dense) {
  static_assert((Derived::Flags & Eigen::DirectAccessBit) != 0,
                "evaluate the expression into a matrix first");
  using Element = typename Derived::Scalar;
  const Derived& x = dense.derived();
  void* const data = const_cast<Element*>(x.data());
  if constexpr (Derived::IsVectorAtCompileTime) {
    return {data, element_type_of<Element>(), {x.size()}, {x.innerStride()}};
  } else {
    return {data, element_type_of<Element>(), {x.rows(), x.cols()}, {x.rowStride(), x.colStride()}};
  }
}

// Refers to a result of rank 2 or less in host memory, which must outlive it. Rank 1 gives a column.
template <class T>
auto to_eigen(const Array& array) {
  const size_t rank = array.sizes.size();
  if (array.type != element_type_of<T>() || array.device != kHost || rank > 2) {
    throw std::invalid_argument(
        "to_eigen: expected an array of this element type, on the host, of rank 2 or less");
  }
  const int64_t rows = rank > 0 ? array.sizes[0] : 1;
  const int64_t columns = rank > 1 ? array.sizes[1] : 1;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  const Strides strides(array.strides.empty() ? columns : array.strides[0],
                        array.strides.size() > 1 ? array.strides[1] : 1);
  using Elements = Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<const Elements, Eigen::Unaligned, Strides>(static_cast<const T*>(array.data), rows,
                                                               columns, strides);
}

template <class T>
void to_eigen(const Array&& array) = delete;  // its memory would go before the map does

}  // namespace v1
}  // namespace fusewright
