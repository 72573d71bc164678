// Discrete Fourier transforms of dense arrays, one dimension after the other.
#pragma once

#include <vector>

#include "runtime/kernel.h"

namespace danlu {

// A real signal has length / 2 + 1 frequencies, or all of them for WholeFromReal.
enum class Signal { Complex, FromReal, WholeFromReal, ToReal };

// The middle dimension of (outer, length, inner). A real signal has no inner one.
struct FourierPass {
  Signal signal;
  int64_t outer, length, inner;
};

// Takes the input and the output; `dtype` is that of their real parts. Only the first pass may read reals, and only
// the last write them. Null for lengths that it would be slow at: very long ones, and those with a large prime factor.
KernelPtr make_fourier(Dtype dtype, const std::vector<FourierPass>& passes, bool inverse, double scale);

}  // namespace danlu
