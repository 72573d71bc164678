#include <cstring>

#include "kernels/resampling.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"

namespace danlu {
namespace {

template <class T>
class SamplePoints final : public Kernel {
 public:
  explicit SamplePoints(const PointSampling& shape) : shape_(shape) {}

  int64_t cost() const override { return shape_.batch * shape_.points * (shape_.channels + 16); }

  void run(Arguments arguments) const override {
    parallel_for(shape_.batch * shape_.points, (1 << 16) / (shape_.channels + 32) + 1, [&](int64_t begin, int64_t end) {
      const int64_t channels = shape_.channels, height = shape_.height, width = shape_.width;
      const T *columns = arguments[1].as<T>(), *rows = arguments[2].as<T>();
      const Scratch<T> zeros(channels);
      std::memset(zeros.data(), 0, channels * sizeof(T));
      for (int64_t point = begin, image = begin / shape_.points; point < end; ++point) {
        if (point == (image + 1) * shape_.points) ++image;
        const T* pixels = arguments[0].as<T>() + image * height * width * channels;
        const Between x(columns[point], width), y(rows[point], height);
        const T* from[4];
        simd::Vec<T> weights[4];
#pragma GCC unroll 4
        for (int tap = 0; tap < 4; ++tap) {
          const int64_t row = y.first + tap / 2, column = x.first + tap % 2;
          const bool inside = row >= 0 && row < height && column >= 0 && column < width;
          from[tap] = inside ? pixels + (row * width + column) * channels : zeros.data();
          weights[tap] = simd::broadcast(y.weights[tap / 2] * x.weights[tap % 2]);
        }
        T* target = arguments[3].as<T>() + point * channels;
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

}  // namespace

KernelPtr make_point_sampling(Dtype dtype, const PointSampling& shape) {
  if (dtype == Dtype::Float32) return std::make_unique<SamplePoints<float>>(shape);
  return dtype == Dtype::Float64 ? std::make_unique<SamplePoints<double>>(shape) : nullptr;
}

}  // namespace danlu
