// One optimizer step for many parameters in one call.
//
// The arguments are the optimizer's numbers, then lists of tensors, each with one entry per parameter: the parameters,
// their gradients, the scalars of the state (first the step count, to which the kernel adds one), and its arrays. A
// parameter and its arrays are dense and in the same order. _ops/updates.py gives each rule's arguments and formula.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/kernel.h"

namespace danlu {

struct Parameters {
  Dtype dtype, scalar_dtype;  // float32 or float64; for any other there is no kernel.
  std::vector<int64_t> sizes;
  bool maximize;
};

// `rule` is the primitive's name, and the options are its params after `maximize`.
KernelPtr make_update(std::string_view rule, const Parameters& parameters, bool first_option, bool second_option);

}  // namespace danlu
