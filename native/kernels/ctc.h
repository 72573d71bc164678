// The two recursions of connectionist temporal classification, which `_ops/ctc_loss.py` defines.
#pragma once

#include "runtime/kernel.h"

namespace danlu {

struct Ctc {
  Dtype dtype;  // Float32 or Float64
  int64_t times, samples, classes, labels, blank;
};

// All tensors are contiguous. Both kernels take the log-probabilities (times, samples, classes), and in int64 the
// labels (samples, labels) and each sample's number of frames and of labels.

// Then the losses (samples) and the arrivals (times + 1, samples, 2 labels + 1).
KernelPtr make_ctc_loss(const Ctc& ctc);

// Then those two as inputs, and the slope, which has the shape of the log-probabilities.
KernelPtr make_ctc_slope(const Ctc& ctc);

}  // namespace danlu
