// The distance from each row of one matrix to each column of another, summed from the differences themselves.
#pragma once

#include "runtime/kernel.h"

namespace danlu {

struct Distances {
  Dtype dtype;  // Float32 or Float64
  int64_t batch, rows, columns, depth;
  bool euclidean;  // or else the sum of magnitudes
};

// Takes (batch, rows, depth) and (batch, depth, columns), and gives (batch, rows, columns). All are contiguous.
KernelPtr make_distances(const Distances& distances);

// Their gradient: y[k, i] is the sum over j of w[j, i] times a[k, i] - b[j, k], or times its sign unless `euclidean`.
// Takes w (batch, columns, rows), a (batch, depth, rows) and b (batch, columns, depth), and gives y in the shape of a.
KernelPtr make_gap_sums(const Distances& distances);

}  // namespace danlu
