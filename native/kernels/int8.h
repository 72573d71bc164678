// Integer inference. An activation is a byte `code` on a grid, two floats (scale, zero): value = scale (code - zero).
#pragma once

#include <array>

#include "kernels/packed_weight.h"

namespace danlu {

using Triple = std::array<int64_t, 3>;

// A window that slides over dense channels-last volumes.
struct ByteWindows {
  int64_t batch, channels;
  Triple size, output, kernel, stride, before, dilation;
};

// Takes (codes, weight, scale, bias, grid, residual, residual grid, unused, output grid, output). The weight is int8
// (outputs, channels / groups, *kernel). The residual and the output are codes where they have a grid, else float32.
struct Int8Convolution {
  ByteWindows windows;
  int64_t outputs, groups;
  std::array<int64_t, 5> weight_strides;
  float low, high;
};

KernelPtr make_int8_convolution(const Int8Convolution& convolution);
PackedWeight make_packed_int8_convolution(const Int8Convolution& convolution);

// The instructions that multiply bytes on this machine.
const char* int8_instructions();

KernelPtr make_fit_grid(int64_t count);                    // (values, grid)
KernelPtr make_quantize(int64_t count);                    // (values, grid, codes)
KernelPtr make_dequantize(int64_t count);                  // (codes, grid, values)
KernelPtr make_byte_max_pool(const ByteWindows& windows);  // (codes, unused, codes)

}  // namespace danlu
