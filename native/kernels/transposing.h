// Copies that exchange rows and columns, for elements of 1, 2, 4 or 8 bytes. Strides are in elements.
#pragma once

#include <cstdint>

namespace danlu {

// target[r * target_stride + c] = source[c * source_stride + r]. `T` is an unsigned integer.
template <class T>
void transpose_elements(const T* source, int64_t source_stride, T* target, int64_t target_stride, int64_t rows,
                        int64_t columns);

// The same for any type of such a size.
template <class T>
void copy_transposed(const T* source, int64_t source_stride, T* target, int64_t target_stride, int64_t rows,
                     int64_t columns) {
  const auto as = [&]<class Bits>(Bits) {
    transpose_elements(reinterpret_cast<const Bits*>(source), source_stride, reinterpret_cast<Bits*>(target),
                       target_stride, rows, columns);
  };
  if constexpr (sizeof(T) == 1) as(uint8_t{});
  if constexpr (sizeof(T) == 2) as(uint16_t{});
  if constexpr (sizeof(T) == 4) as(uint32_t{});
  if constexpr (sizeof(T) == 8) as(uint64_t{});
}

}  // namespace danlu
