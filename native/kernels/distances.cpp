#include "kernels/distances.h"

#include <algorithm>

#include "runtime/threads.h"
#include "simd/floats.h"
#include "simd/math.h"

namespace danlu {
namespace {

constexpr int64_t kRun = 256;  // A long sum is made of runs, which keeps its error small.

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
  static constexpr int64_t kRows = 8;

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

template <class T, bool Euclidean>
class GapSums final : public Kernel {
 public:
  explicit GapSums(const Distances& shape) : s_(shape) {}

  int64_t cost() const override { return s_.batch * s_.rows * s_.columns * s_.depth; }

  // A task is a vector of rows by a band of the depth.
  void run(Arguments arguments) const override {
    const int64_t bands = (s_.depth + kBand - 1) / kBand, vectors = (s_.rows + kLanes - 1) / kLanes;
    parallel_for(s_.batch * vectors * bands, (1 << 12) / s_.columns + 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t item = task / (vectors * bands), i = task / bands % vectors * kLanes, k = task % bands * kBand;
        const int64_t at = (item * s_.depth + k) * s_.rows + i;
        tile(arguments[0].as<T>() + item * s_.columns * s_.rows + i, arguments[1].as<T>() + at,
             arguments[2].as<T>() + item * s_.columns * s_.depth + k, arguments[3].as<T>() + at,
             std::min(kLanes, s_.rows - i), std::min(kBand, s_.depth - k));
      }
    });
  }

 private:
  using V = simd::Vec<T>;
  static constexpr int64_t kLanes = simd::kLanes<T>, kBand = 4;

  void tile(const T* w, const T* a, const T* b, T* y, int64_t lanes, int64_t band) const {
    const V one = simd::broadcast<T>(1);
    V own[kBand], totals[kBand] = {};
    int64_t places[kBand];  // A short band repeats its last place.
    for (int64_t k = 0; k < kBand; ++k) {
      places[k] = std::min(k, band - 1);
      own[k] = simd::read(a + places[k] * s_.rows, lanes);
    }
    for (int64_t start = 0; start < s_.columns; start += kRun) {
      V sums[kBand] = {};
      for (int64_t j = start; j < std::min(start + kRun, s_.columns); ++j) {
        const V weight = simd::read(w + j * s_.rows, lanes);
#pragma GCC unroll 4
        for (int k = 0; k < kBand; ++k) {
          const V gap = own[k] - b[j * s_.depth + places[k]];
          sums[k] += weight * (Euclidean ? gap : gap > 0 ? one : gap < 0 ? -one : gap);
        }
      }
      for (int k = 0; k < kBand; ++k) totals[k] += sums[k];
    }
    for (int k = 0; k < band; ++k) simd::write(y + k * s_.rows, totals[k], lanes);
  }

  Distances s_;
};

template <template <class, bool> class Made, class T>
KernelPtr make_in(const Distances& shape) {
  if (shape.euclidean) return std::make_unique<Made<T, true>>(shape);
  return std::make_unique<Made<T, false>>(shape);
}

template <template <class, bool> class Made>
KernelPtr make(const Distances& shape) {
  if (shape.dtype == Dtype::Float32) return make_in<Made, float>(shape);
  return shape.dtype == Dtype::Float64 ? make_in<Made, double>(shape) : nullptr;
}

}  // namespace

KernelPtr make_distances(const Distances& shape) { return make<AllDistances>(shape); }

KernelPtr make_gap_sums(const Distances& shape) { return make<GapSums>(shape); }

}  // namespace danlu
