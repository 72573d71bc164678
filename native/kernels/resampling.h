// Resizing as a product with one sparse matrix for each axis, which serves every mode and every gradient.
#pragma once

#include <optional>
#include <vector>

#include "runtime/kernel.h"

namespace danlu {

// Turns a contiguous (outer, length, inner) item into (outer, rows, inner). The terms of row r are those from
// starts[r] to starts[r + 1].
struct ResamplingPass {
  int64_t outer, length, inner;
  std::vector<int64_t> starts, columns;
  std::vector<double> weights;
};

// Each of `items` consecutive items goes through all passes. Arguments: the input and the output, Float32 or Float64.
KernelPtr make_resampling(Dtype dtype, int64_t items, std::vector<ResamplingPass> passes);

// Bilinear samples of channels-last images, which are zero outside. Arguments: the images, the points' x and y as
// contiguous (batch, points, 2), and the output (batch, points, channels). Float32 or Float64.
struct PointSampling {
  int64_t batch, channels, height, width, points;
  std::optional<bool> align_corners;  // How -1 and 1 lie on the image. Without it, the points are in pixels.
};
KernelPtr make_point_sampling(Dtype dtype, const PointSampling& shape);

// The same for the nearest pixel, with contiguous images and an output (batch, channels, points).
KernelPtr make_nearest_sampling(Dtype dtype, const PointSampling& shape);

}  // namespace danlu
