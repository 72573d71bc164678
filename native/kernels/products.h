// Batches of matrix products in float32, float64 and bfloat16, which is summed in float32.
#pragma once

#include <array>
#include <vector>

#include "kernels/packed_weight.h"

namespace danlu {

// out[..., i, j] = sum_k a[..., i, k] b[..., k, j] + bias[j]
//
// Arguments: a, b, then optionally the bias, which may be nothing, and last the output. The bias and the output are
// contiguous. Strides are in elements, and zero where an operand is broadcast. The kernels take an epilogue.
struct MatrixProduct {
  Dtype dtype;
  std::vector<int64_t> batch;
  int64_t m, n, k;
  std::vector<int64_t> a_strides, b_strides;  // the batch's, then the rows', then the columns'
};

KernelPtr make_matrix_product(const MatrixProduct& product);

// The weight is b.
PackedWeight make_packed_product(const MatrixProduct& product);

}  // namespace danlu
