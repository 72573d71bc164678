// Convolution and its two gradients in float32, float64 and bfloat16, which is summed in float32.
// One and two dimensions are three with leading sizes of 1.
#pragma once

#include <array>

#include "kernels/packed_weight.h"

namespace danlu {

using Axes = std::array<int64_t, 3>;  // depth, height, width

// A batch of images in memory. Strides are in elements.
struct Images {
  int64_t channels;
  Axes size;
  int64_t image_stride, channel_stride;
  Axes strides;
};

// output[n, o, i] = bias[o] + the sum over c and t of weight[o, c, t] input[n, c, i stride + t dilation - padding],
// where the input is zero outside its bounds. The weight and the bias are contiguous.
struct Convolution {
  Dtype dtype;
  int64_t batch, groups;
  Images input, output;
  Axes kernel, stride, padding, dilation;
  // The dtype is bfloat16, but the images whose elements are broadcast are float32: the output for the role Input and
  // for Mirrored, which always needs this, else the input. Direct does without it for channels-last images: always for
  // the role Weight, and otherwise if the CPU multiplies pairs and a group's channels and the strides are even.
  bool widened;

  int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  int64_t weights() const { return output.channels * (input.channels / groups) * taps(); }
  double multiply_adds() const { return 1.0 * batch * output.size[0] * output.size[1] * output.size[2] * weights(); }
};

// Which of the three tensors a kernel computes from the other two.
enum class Role : int {
  Output,  // arguments: input, weight, bias or nothing, output
  Input,   // arguments: output, weight, bias or nothing, input: the input's gradient, or a transposed convolution
  Weight,  // arguments: output, input, weight
};

enum class Method : int {
  Direct,     // Vectors run along channels. Images that it writes are channels-last.
  Planar,     // Vectors run along rows, for few channels. Only the role Input may have a stride.
  Depthwise,  // Groups of 1, 2, 4 or 8 channels, in and out, that divide a vector. Writes channels-last.
  Winograd,   // Not float64. 3 x 3, no stride, dilation or groups; channels-last, in whole vectors.
  Scatter,    // The role Input for few input channels, which it writes as planes. One or two dimensions.
  Mirrored,   // The role Weight for few output channels: Direct, with vectors along the input's channels.
  Planes,     // Depthwise, with vectors along the rows of contiguous planes of float32.
};

// Throws std::invalid_argument if the method cannot compute this convolution. For images, the methods Direct,
// Depthwise and Winograd take an epilogue.
KernelPtr make_convolution(const Convolution& convolution, Role role, Method method);

PackedWeight make_packed_convolution(const Convolution& convolution, Role role, Method method);

// The length of a vector in bytes, on which the choice of a method depends.
int64_t vector_bytes();

// Whether this instruction set has dot products of pairs of bfloat16.
bool multiplies_pairs();

}  // namespace danlu
