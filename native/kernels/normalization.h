// y = (x - mean) * rstd * weight + bias, where rstd = 1 / sqrt(variance + eps), and its gradients.
//
// All tensors are dense. x, y, dy and dx have the kernel's dtype; the others are float64 if it is, and else float32.
// An absent weight, bias or running statistic is a null pointer. The kernels take an epilogue; those of batch and
// group norm only one without scale, shift or rows among its operands.
#pragma once

#include "runtime/kernel.h"

namespace danlu {

// Layer norm, or RMS norm if not `centered`: statistics per row, weight and bias per column.
//   forward:  x, weight, bias -> y, mean, rstd
//   backward: dy, x, weight, mean, rstd -> dx, dweight, dbias
struct RowNorm {
  Dtype dtype;
  int64_t rows, columns;
  bool centered;
  double eps;
};

KernelPtr make_row_norm(const RowNorm& norm);
KernelPtr make_row_norm_backward(const RowNorm& norm);

// Batch and group norm, on (batch, channels, pixels) or, if channels-last, (batch, pixels, channels). Weight and bias
// are per channel. The batch falls into `sets` and the channels into `groups`, and each pair of those has statistics:
// batch norm has one set and a group per channel, group norm a set per sample.
//   forward:  x, weight, bias, running mean, running variance, momentum -> y, mean, rstd
//   backward: dy, x, weight, mean, rstd -> dx, dweight, dbias
//   gated:    dy, x, weight, mean, rstd, bias, low, high -> dx, dweight, dbias
// If `frozen`, the running statistics are used in place of the input's; otherwise they are updated. The gated form is
// for a norm that is not frozen and was followed by a clamp: it computes y again, and takes dy as zero where y is not
// strictly between the two numbers. For a `relu` those are nothing, and only the lower bound 0 holds.
struct ChannelNorm {
  Dtype dtype;
  int64_t batch, channels, pixels;
  bool channels_last;
  int64_t sets, groups;
  bool frozen;
  double eps;
};

KernelPtr make_channel_norm(const ChannelNorm& norm);
KernelPtr make_channel_norm_backward(const ChannelNorm& norm);
KernelPtr make_channel_norm_gated(const ChannelNorm& norm, bool relu);

}  // namespace danlu
