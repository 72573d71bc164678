// Moves images and weights to and from the 36 points at which Winograd's method multiplies them.
#pragma once

#include "kernels/convolution/methods.h"

namespace danlu::convolution::winograd {

inline constexpr int64_t kPointCount = 36;

// 36 row-major matrices. Their distance is no multiple of a cache's way size, since a transform touches all at once.
class Points {
 public:
  Points(int64_t rows, int64_t row_stride) : Points(rows, row_stride, nullptr) {
    memory_ = Scratch<float>(size());
    data_ = memory_.data();
  }

  // In another's memory, of `size()` elements.
  Points(int64_t rows, int64_t row_stride, float* data)
      : row_stride(row_stride), point_stride(round_up(rows * row_stride, 32) + 16), data_(data) {}

  float* at(int64_t point, int64_t row = 0) const { return data_ + point * point_stride + row * row_stride; }
  int64_t size() const { return kPointCount * point_stride; }

  int64_t row_stride, point_stride;

 private:
  float* data_;
  Scratch<float> memory_;
};

struct Range {
  int64_t first, count;
};

// The target's 4 x 4 tiles are numbered through the batch. Each function moves a range of tiles or of channels, to or
// from consecutive rows of the points.
class Tiling {
 public:
  explicit Tiling(const Sweep& sweep);

  int64_t count() const { return sweep_.batch * down_ * across_; }

  // Row `row + i` takes all channels of the source's 6 x 6 patch under tile i.
  template <class S>
  void load_patches(const Points& points, int64_t row, const S* source, Range tiles) const;
  // Row i takes or gives some channels of the target's tile i.
  template <class S>
  void load_tiles(const Points& points, const S* target, Range tiles, Range channels) const;
  template <class S>
  void store_tiles(const Points& points, S* target, const S* bias, Range tiles, Range channels,
                   const Head<float>& head) const;
  void finish_tiles(const Tail& tail, Range tiles, Range channels) const;
  // Row `row + i` takes or gives the filters from source channel i to some target channels.
  template <class S>
  void load_filters(const Points& points, int64_t row, const S* weight, Range sources, Range targets) const;
  template <class S>
  void store_filters(const Points& points, int64_t row, S* weight, Range sources, Range targets) const;

 private:
  struct Place {
    int64_t image, top, left;
  };
  Place place_of(int64_t tile) const;

  const Sweep& sweep_;
  int64_t down_, across_;
};

}  // namespace danlu::convolution::winograd
