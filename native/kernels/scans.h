// Running sums, products and extremes, and arithmetic progressions.
#pragma once

#include "runtime/kernel.h"

namespace danlu {

// Along the middle of a contiguous (outer, length, inner) tensor. Arguments: the input and the output.
// Float32, which is accumulated in float64; Float64; or Int64, which wraps round.
KernelPtr make_scan(bool product, Dtype dtype, int64_t outer, int64_t length, int64_t inner);

// sums[i] = terms[i] + factors[i + 1] sums[i + 1], in the same layout. Arguments: the terms, the factors and the sums,
// in Float32 or Float64.
KernelPtr make_discounted_sums(Dtype dtype, int64_t outer, int64_t length, int64_t inner);

// The largest or the smallest value so far, in the layout and dtypes of a scan. NaN wins. Arguments: the input, the
// values, and the int64 positions at which they last occurred.
KernelPtr make_running_extreme(bool largest, Dtype dtype, int64_t outer, int64_t length, int64_t inner);

// y[i] = start + i step. Arguments: the two numbers and the output, in one of the same dtypes. The arithmetic is in
// int64 if the numbers are `whole`, and else in float64.
KernelPtr make_progression(bool whole, Dtype dtype, int64_t count);

}  // namespace danlu
