// What the kernels for tiny matrices and for all others share.
#pragma once

#include <functional>
#include <numeric>

#include "kernels/linalg.h"
#include "kernels/products/packing.h"

namespace danlu::linalg {

using products::Matrix;

inline int64_t count_of(const Systems& s) {
  return std::accumulate(s.batch.begin(), s.batch.end(), int64_t{1}, std::multiplies());
}

template <class T>
Matrix<T> matrix_at(const Argument& operand, const Systems& s, const std::vector<int64_t>& strides, int64_t item) {
  const T* data = operand.as<T>();
  for (int dim = static_cast<int>(s.batch.size()) - 1; dim > 0; --dim) {
    data += item % s.batch[dim] * strides[dim];
    item /= s.batch[dim];
  }
  return {data + item * strides[0], strides.end()[-2], strides.back()};
}

// Not fused with a subtraction, so that x - (x / y) y is most often zero, and a singular matrix is seen to be.
template <simd::Vector V>
DANLU_INLINE V rounded_product(V a, V b) {
  return simd::fma(a, b, V{});
}

// Null unless there are many matrices of up to 4 by 4, and the task is one that it knows.
KernelPtr make_tiny_elimination(Elimination task, const Systems& systems);

}  // namespace danlu::linalg
