#include "kernels/distances.h"

#include <algorithm>

#include "runtime/threads.h"
#include "simd/floats.h"
#include "simd/math.h"

namespace danlu {
namespace {

template <class T, bool Euclidean>
class AllDistances final : public Kernel {
 public:
  explicit AllDistances(const Distances& shape) : s_(shape) {}

  int64_t cost() const override { return s_.batch * s_.rows * s_.columns * s_.depth; }

  void run(Arguments arguments) const override {
    const int64_t bands = (s_.rows + kRows - 1) / kRows;
    parallel_for(s_.batch * bands, (1 << 16) / (s_.columns * (s_.depth + 4)) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t item = task / bands, first = task % bands * kRows, row = item * s_.rows + first;
        band(arguments[0].as<T>() + row * s_.depth, arguments[1].as<T>() + item * s_.depth * s_.columns,
             arguments[2].as<T>() + row * s_.columns, std::min(kRows, s_.rows - first));
      }
    });
  }

 private:
  using V = simd::Vec<T>;
  static constexpr int64_t kRows = 8, kRun = 256;  // A long sum is made of runs, which keeps its error small.

  void band(const T* a, const T* b, T* y, int64_t rows) const {
    const int64_t columns = s_.columns, depth = s_.depth;
    const T* own[kRows];  // A short band repeats its last row.
    for (int64_t r = 0; r < kRows; ++r) own[r] = a + std::min(r, rows - 1) * depth;
    simd::for_each_vector<T>(columns, [&](int64_t j, int64_t count) DANLU_ALWAYS {
      V totals[kRows] = {};
      for (int64_t start = 0; start < depth; start += kRun) {
        V sums[kRows] = {};
        for (int64_t k = start; k < std::min(start + kRun, depth); ++k) {
          const V other = simd::read(b + k * columns + j, count);
#pragma GCC unroll 8
          for (int r = 0; r < kRows; ++r) {
            const V gap = other - own[r][k];
            sums[r] += Euclidean ? gap * gap : simd::abs(gap);
          }
        }
        for (int r = 0; r < kRows; ++r) totals[r] += sums[r];
      }
      for (int r = 0; r < rows; ++r) {
        simd::write(y + r * columns + j, Euclidean ? simd::sqrt(totals[r]) : totals[r], count);
      }
    });
  }

  Distances s_;
};

template <class T>
KernelPtr make_in(const Distances& shape) {
  if (shape.euclidean) return std::make_unique<AllDistances<T, true>>(shape);
  return std::make_unique<AllDistances<T, false>>(shape);
}

}  // namespace

KernelPtr make_distances(const Distances& shape) {
  if (shape.dtype == Dtype::Float32) return make_in<float>(shape);
  return shape.dtype == Dtype::Float64 ? make_in<double>(shape) : nullptr;
}

}  // namespace danlu
