// Sorts the lines of a contiguous (outer, length, inner) tensor, and searches sorted lines. NaN is the largest value.
#pragma once

#include "runtime/kernel.h"

namespace danlu {

enum class SortMethod {
  Stable,    // Equal values keep their order.
  Unstable,  // Equal values come in the order that the standard library leaves them in.
  Select,    // As Unstable, but only the first `count` are put in order.
};

struct Sorting {
  SortMethod method;
  Dtype dtype;  // Float32, Float64 or Int64
  int64_t outer, length, inner;
  int64_t count;  // How many of each line are written, at least one.
  bool descending;
};

// Arguments: the input, then the values and their int64 positions, both (outer, count, inner).
KernelPtr make_sorting(const Sorting& sorting);

// Where the value stands that a stable sort would put at a given rank. Arguments: the input, of one of the same dtypes,
// and in int64 a rank and the position for each line.
KernelPtr make_ranking(Dtype dtype, int64_t outer, int64_t length, int64_t inner);

// For each of a line's `count` values: how many of its `length` sorted bounds lie below it, or with `right` not above.
struct Bisection {
  Dtype dtype;  // Float32, Float64 or Int64
  int64_t lines, length, count;
  bool right;
};

// Arguments: the bounds, the values and their int64 places, all contiguous.
KernelPtr make_bisection(const Bisection& bisection);

}  // namespace danlu
