// Factorisations and systems of equations, for batches of real matrices. `_ops/linalg` defines the results.
#pragma once

#include <vector>

#include "runtime/kernel.h"

namespace danlu {

// What a kernel takes and gives. Outputs are contiguous; pivots and info are int32.
enum class Elimination {
  Lu,               // A; LU, pivots, info
  Determinant,      // A; det
  LogDeterminant,   // A; sign, log |det|
  Inverse,          // A; X, info
  Solve,            // A, B; X, info
  SolveTriangular,  // A, B; X
  Cholesky,         // A; L, info
  SolveCholesky,    // B, L; X
};

struct Systems {
  Dtype dtype;  // Float32 or Float64
  std::vector<int64_t> batch;
  int64_t rows, columns, sides;               // A is (rows, columns), and B is (rows, sides)
  std::vector<int64_t> a_strides, b_strides;  // for the batch, and then for rows and columns
  bool upper, unit;                           // of a triangular A
};

KernelPtr make_elimination(Elimination task, const Systems& systems);

}  // namespace danlu
