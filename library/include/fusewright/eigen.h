// Eigen's matrices and arrays, in and out without a copy.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <stdexcept>
#include <type_traits>

#include "fusewright.h"

namespace fusewright {
inline namespace v1 {

template <class T, class... Types>
constexpr size_t position_among() {
  static_assert((std::is_same_v<T, Types> || ...), "no fusion takes elements of this type");
  constexpr std::array kMatches = {std::is_same_v<T, Types>...};
  return std::ranges::find(kMatches, true) - kMatches.begin();
}

// The types are in the order of ElementType. Eigen has no floats of 8 bits.
template <class T>
constexpr ElementType element_type_of() {
  return static_cast<ElementType>(
      position_among<T, bool, uint8_t, int8_t, int16_t, int32_t, int64_t, void, void, Eigen::half,
                     Eigen::bfloat16, float, double, uint16_t, uint32_t, uint64_t, void, std::complex<float>,
                     std::complex<double>>());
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
