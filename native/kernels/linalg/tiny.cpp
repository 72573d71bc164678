// Poses and covariances come by the thousand, and one alone only waits for its divisions. Here each has a lane.
#include <algorithm>

#include "kernels/linalg/batch.h"
#include "runtime/threads.h"
#include "simd/math.h"

namespace danlu::linalg {
namespace {

constexpr int kMost = 4;

template <class T>
class TinyEliminating final : public Kernel {
 public:
  TinyEliminating(Elimination task, const Systems& systems)
      : task_(task), s_(systems), count_(count_of(systems)), n_(systems.rows), sides_(systems.sides) {}

  int64_t cost() const override { return count_ * 64; }

  void run(Arguments arguments) const override {
    parallel_for((count_ + kLanes - 1) / kLanes, 1024 / kLanes, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) work(arguments, first);
    });
  }

 private:
  using V = simd::Vec<T>;
  using Rows = T[kMost][2 * kMost][simd::kLanes<T>];  // of A, and beside it B
  static constexpr int kLanes = simd::kLanes<T>;

  void work(Arguments arguments, int64_t first) const {
    const int lanes = static_cast<int>(std::min<int64_t>(kLanes, count_ - first));
    alignas(64) Rows rows;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t item = first + std::min(lane, lanes - 1);
      const Matrix<T> a = matrix_at<T>(arguments[0], s_, s_.a_strides, item);
      take(rows, lane, task_ == Elimination::Determinant ? a.transposed() : a, 0, n_);
      if (task_ == Elimination::Solve) take(rows, lane, matrix_at<T>(arguments[1], s_, s_.b_strides, item), n_, sides_);
    }
    for (int i = 0; task_ == Elimination::Inverse && i < n_; ++i) {
      for (int j = 0; j < n_; ++j) simd::store(rows[i][n_ + j], simd::broadcast<T>(i == j));
    }

    V info{}, determinant = simd::broadcast<T>(1);
    task_ == Elimination::Cholesky ? cholesky(rows, info) : eliminate(rows, info, determinant);
    const Arguments outputs = arguments.subspan(task_ == Elimination::Solve ? 2 : 1);
    if (task_ == Elimination::Determinant)
      return simd::store_partial(outputs[0].as<T>() + first, determinant + 0, lanes);

    const int start = sides_ ? n_ : 0, columns = sides_ ? sides_ : n_;
    T* y = outputs[0].as<T>() + first * n_ * columns;
    for (int i = 0; i < n_; ++i) {
      for (int j = 0; j < columns; ++j, ++y) {
        for (int lane = 0; lane < lanes; ++lane) y[lane * n_ * columns] = rows[i][start + j][lane];
      }
    }
    for (int lane = 0; lane < lanes; ++lane) outputs[1].as<int32_t>()[first + lane] = static_cast<int32_t>(info[lane]);
  }

  DANLU_INLINE void take(Rows& rows, int lane, Matrix<T> source, int start, int columns) const {
#pragma GCC unroll 16
    for (int at = 0; at < kMost * kMost; ++at) {
      if (const int i = at / kMost, j = at % kMost; i < n_ && j < columns) rows[i][start + j][lane] = *source.at(i, j);
    }
  }

  // Leaves the solution in the place of B.
  void eliminate(Rows& rows, V& info, V& determinant) const {
    using simd::load, simd::store;
    const int width = n_ + sides_;
    for (int k = 0; k < n_; ++k) {
      for (int i = k + 1; i < n_; ++i) {
        const auto larger = simd::abs(load(rows[i][k])) > simd::abs(load(rows[k][k]));
        for (int j = k; j < width; ++j) {
          const V upper = load(rows[k][j]), lower = load(rows[i][j]);
          store(rows[k][j], larger ? lower : upper), store(rows[i][j], larger ? upper : lower);
        }
        determinant = larger ? -determinant : determinant;
      }
      const V pivot = load(rows[k][k]);
      determinant *= pivot, info = ((info == 0) & (pivot == 0)) ? T(k + 1) : info;
      for (int i = k + 1; i < n_; ++i) {
        const V factor = load(rows[i][k]) / (pivot == 0 ? 1 : pivot);
        for (int j = k + 1; j < width; ++j)
          store(rows[i][j], load(rows[i][j]) - rounded_product(factor, load(rows[k][j])));
      }
    }
    for (int i = n_ - 1; i >= 0; --i) {
      for (int j = n_; j < width; ++j) {
        V x = load(rows[i][j]);
        for (int k = n_ - 1; k > i; --k) x -= load(rows[i][k]) * load(rows[k][j]);
        store(rows[i][j], x / load(rows[i][i]));
      }
    }
  }

  void cholesky(Rows& rows, V& info) const {
    using simd::load, simd::store;
    for (int j = 0; j < n_; ++j) {
      for (int i = 0; i < j; ++i) store(rows[i][j], V{});
      for (int i = j; i < n_; ++i) {
        V x = load(rows[i][j]);
        for (int k = 0; k < j; ++k) x -= load(rows[i][k]) * load(rows[j][k]);
        store(rows[i][j], i == j ? simd::sqrt(x) : x / load(rows[j][j]));
      }
      info = ((info != 0) | (load(rows[j][j]) > 0)) ? info : T(j + 1);
    }
  }

  Elimination task_;
  Systems s_;
  int64_t count_;
  int n_, sides_;
};

}  // namespace

KernelPtr make_tiny_elimination(Elimination task, const Systems& s) {
  using enum Elimination;
  const bool known = task == Inverse || task == Solve || task == Determinant || task == Cholesky;
  if (!known || s.rows > kMost || s.sides > kMost || count_of(s) < 8) return nullptr;
  if (s.dtype == Dtype::Float32) return std::make_unique<TinyEliminating<float>>(task, s);
  return s.dtype == Dtype::Float64 ? std::make_unique<TinyEliminating<double>>(task, s) : nullptr;
}

}  // namespace danlu::linalg
