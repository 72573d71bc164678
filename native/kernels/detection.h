// The operators of object detection, on Float32 or Float64. Their definitions are in Python, beside their primitives.
#pragma once

#include <array>

#include "runtime/kernel.h"

namespace danlu {

// How a box is cut into bins along one axis: the `Cut` of _ops/regions.py.
enum class Cut { Sampled, Centred, Inclusive, Exclusive, ExclusiveShort };

// The arguments of each pass. Boxes are contiguous rows of (image, x1, y1, x2, y2).
enum class RegionPass {
  Average,          // maps, boxes; pooled
  AverageBackward,  // pooled, boxes; maps
  Max,              // maps, boxes; pooled, and places of the same layout and the same width
  MaxBackward,      // pooled, boxes, int32 places; maps. All are contiguous.
};

struct Regions {
  RegionPass pass;
  Dtype dtype;
  std::array<int64_t, 4> maps;            // images, channels, height, width
  std::array<int64_t, 3> map_strides;     // of an image, a channel and a pixel; one of the last two is 1
  std::array<int64_t, 4> pooled;          // boxes, channels, rows and columns of bins
  std::array<int64_t, 3> pooled_strides;  // of a box, a channel and a bin; one of the last two is 1
  Cut cut;
  double scale;
  int64_t samples;  // along each side of a bin, or 0 for about one in each pixel
  bool sensitive;   // each bin reads channels of its own
};

KernelPtr make_regions(const Regions& regions);

// Arguments: boxes (count, 4), scores, int64 groups or nothing, and the threshold; the int64 positions of the boxes
// that are kept, filled up with -1, and their number.
KernelPtr make_suppression(Dtype dtype, int64_t count);

// The arguments of each pass; mask and bias may be missing. Images and the weight are channels-last, and patches are
// (groups, output pixels, taps, channels of a group).
enum class DeformationPass {
  Convolve,  // x, offset, mask, weight, bias; y
  Gather,    // x, offset, mask; patches
  Scatter,   // patches, offset, mask; x
  Slopes,    // x, offset, mask, patches; the gradients of offset and mask
};

struct Deformation {
  using Pair = std::array<int64_t, 2>;

  DeformationPass pass;
  Dtype dtype;
  int64_t batch, channels, outputs, groups, offset_groups;
  Pair size, output_size, kernel, stride, padding, dilation;
};

KernelPtr make_deformation(const Deformation& deformation);

}  // namespace danlu
