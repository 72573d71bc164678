// Products with a matrix that is given as a list of entries (rows[e], columns[e], values[e]), in any order.
#pragma once

#include "runtime/kernel.h"

namespace danlu {

// The sparse matrix is `rows` by `columns`; the dense matrices beside it are contiguous and `width` wide.
struct SparseShape {
  int64_t entries, rows, columns, width;
};

// y[rows[e]] += values[e] x[columns[e]], from zeros and in the order of the entries.
// With `even`, `rows` is absent: the entries come row by row, as many for each.
// Arguments: rows and columns as int64, values, x; then y. Null unless the dtype is float32 or float64.
KernelPtr make_sparse_product(Dtype dtype, const SparseShape& shape, bool even);

// y[e] = the dot product of a[rows[e]] and b[columns[e]].
// Arguments: rows and columns as int64, a, b; then y. Null unless the dtype is float32 or float64.
KernelPtr make_sampled_product(Dtype dtype, const SparseShape& shape);

}  // namespace danlu
