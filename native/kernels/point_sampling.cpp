#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "kernels/resampling.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"
#include "simd/math.h"

namespace danlu {
namespace {

// The columns and the rows of up to a vector of points.
template <class T>
class InPixels {
 public:
  using V = simd::Vec<T>;

  explicit InPixels(const PointSampling& shape) {
    if (!shape.align_corners) return;
    const int corners = *shape.align_corners;
    shift_ = 1, offset_ = corners ? 0 : -0.5;
    across_ = T(shape.width - corners) / 2, down_ = T(shape.height - corners) / 2;
  }

  DANLU_INLINE std::pair<V, V> operator()(const T* points, int64_t count) const {
    constexpr int kLanes = simd::kLanes<T>;
    const V low = simd::read(points, std::min<int64_t>(2 * count, kLanes));
    const V high = 2 * count > kLanes ? simd::read(points + kLanes, 2 * count - kLanes) : V{};
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return std::pair{scaled(__builtin_shufflevector(low, high, (2 * I)...), across_),
                       scaled(__builtin_shufflevector(low, high, (2 * I + 1)...), down_)};
    }(std::make_integer_sequence<int, kLanes>{});
  }

 private:
  // The product is rounded, as it is where gradients are needed, so that both take the same pixel for the nearest.
  DANLU_INLINE V scaled(V at, T scale) const { return simd::fma(at + shift_, simd::broadcast(scale), V{}) + offset_; }

  T shift_ = 0, across_ = 1, down_ = 1, offset_ = 0;
};

template <class T>
class SamplePoints final : public Kernel {
 public:
  explicit SamplePoints(const PointSampling& shape) : shape_(shape) {}

  int64_t cost() const override { return shape_.batch * shape_.points * (shape_.channels + 16); }

  void run(Arguments arguments) const override {
    parallel_for(shape_.batch * shape_.points, (1 << 16) / (shape_.channels + 32) + 1, [&](int64_t begin, int64_t end) {
      const int64_t channels = shape_.channels, height = shape_.height, width = shape_.width;
      const InPixels<T> in_pixels(shape_);
      simd::Vec<T> columns{}, rows{};
      const Scratch<T> zeros(channels);
      std::memset(zeros.data(), 0, channels * sizeof(T));
      for (int64_t point = begin, image = begin / shape_.points; point < end; ++point) {
        if (point == (image + 1) * shape_.points) ++image;
        const T* pixels = arguments[0].as<T>() + image * height * width * channels;
        const int64_t lane = (point - begin) % simd::kLanes<T>, left = std::min<int64_t>(simd::kLanes<T>, end - point);
        if (lane == 0) std::tie(columns, rows) = in_pixels(arguments[1].as<T>() + 2 * point, left);
        const Between x(columns[lane], width), y(rows[lane], height);
        const T* from[4];
        simd::Vec<T> weights[4];
#pragma GCC unroll 4
        for (int tap = 0; tap < 4; ++tap) {
          const int64_t row = y.first + tap / 2, column = x.first + tap % 2;
          const bool inside = row >= 0 && row < height && column >= 0 && column < width;
          from[tap] = inside ? pixels + (row * width + column) * channels : zeros.data();
          weights[tap] = simd::broadcast(y.weights[tap / 2] * x.weights[tap % 2]);
        }
        T* target = arguments[2].as<T>() + point * channels;
        simd::for_each_vector<T>(channels, [&](int64_t c, int64_t count) DANLU_ALWAYS {
          simd::Vec<T> sum{};
#pragma GCC unroll 4
          for (int tap = 0; tap < 4; ++tap) sum = simd::fma(weights[tap], simd::read(from[tap] + c, count), sum);
          simd::write(target + c, sum, count);
        });
      }
    });
  }

 private:
  // The two pixels round a coordinate. Both lie outside for NaN.
  struct Between {
    Between(T at, int64_t size) {
      const T below = static_cast<T>(__builtin_floor(at));
      first = below >= -1 && below < size ? static_cast<int64_t>(below) : size;
      weights[0] = below + 1 - at, weights[1] = at - below;
    }

    int64_t first;
    T weights[2];
  };

  PointSampling shape_;
};

template <class T>
class NearestPoints final : public Kernel {
 public:
  explicit NearestPoints(const PointSampling& shape) : shape_(shape) {}

  int64_t cost() const override { return shape_.batch * shape_.points * (shape_.channels + 2); }

  void run(Arguments arguments) const override {
    const int64_t batch = shape_.batch, channels = shape_.channels, points = shape_.points;
    const int64_t blocks = (points + kBlock - 1) / kBlock;
    parallel_for(batch * blocks, (1 << 15) / (std::min(kBlock, points) + 1) / (channels + 2) + 1,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t task = begin; task < end; ++task)
                     sample(arguments, task / blocks, task % blocks * kBlock);
                 });
  }

 private:
  static constexpr int64_t kBlock = 4096;  // points
  using Whole = simd::Integer<T>;

  void sample(Arguments arguments, int64_t image, int64_t first) const {
    const int64_t channels = shape_.channels, height = shape_.height, width = shape_.width, points = shape_.points;
    const int64_t count = std::min(kBlock, points - first), start = image * points + first;
    const InPixels<T> in_pixels(shape_);
    Whole places[kBlock], found[kBlock];  // A point outside reads the first pixel, and is then cleared.
    for (int64_t i = 0; i < count; i += simd::kLanes<T>) {
      const int64_t n = std::min<int64_t>(simd::kLanes<T>, count - i);
      const auto [columns, rows] = in_pixels(arguments[1].as<T>() + 2 * (start + i), n);
      const auto x = simd::round(columns), y = simd::round(rows);
      const auto inside = (x >= 0) & (x < static_cast<T>(width)) & (y >= 0) & (y < static_cast<T>(height));
      const auto row = simd::convert<Whole>(inside ? y : 0), column = simd::convert<Whole>(inside ? x : 0);
      simd::store(found + i, simd::bit_cast<simd::Mask<T>>(inside));
      simd::store(places + i, row * static_cast<Whole>(width) + column);
    }
    for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane) {
      const T* pixels = arguments[0].as<T>() + plane * height * width;
      T* __restrict target = arguments[2].as<T>() + plane * points + first;
#pragma GCC unroll 8
      for (int64_t i = 0; i < count; ++i) {
        asm("" : "+r"(i));  // The compiler's gathers are slower.
        target[i] = pixels[places[i]];
      }
      simd::for_each_vector<T>(count, [&](int64_t i, int64_t n) DANLU_ALWAYS {
        simd::write(target + i, simd::load(found + i) ? simd::read(target + i, n) : 0, n);
      });
    }
  }

  PointSampling shape_;
};

}  // namespace

KernelPtr make_nearest_sampling(Dtype dtype, const PointSampling& shape) {
  constexpr int64_t kExact = 1 << 24;  // the whole numbers that a float holds
  if (std::max(shape.height, shape.width) > kExact || shape.height * shape.width > INT32_MAX) return nullptr;
  if (dtype == Dtype::Float32) return std::make_unique<NearestPoints<float>>(shape);
  return dtype == Dtype::Float64 ? std::make_unique<NearestPoints<double>>(shape) : nullptr;
}

KernelPtr make_point_sampling(Dtype dtype, const PointSampling& shape) {
  if (dtype == Dtype::Float32) return std::make_unique<SamplePoints<float>>(shape);
  return dtype == Dtype::Float64 ? std::make_unique<SamplePoints<double>>(shape) : nullptr;
}

}  // namespace danlu
