// Walks a batch, and takes each matrix through a padded copy. Threads share out the batch, or else each matrix.
#include "kernels/linalg.h"
#include "kernels/linalg/elimination.h"

namespace danlu {
namespace {

using namespace linalg;

// target[r * stride + c] = source(r, c). A `padded` target's rows are filled up with zeros to whole vectors.
template <class T>
void copy(T* target, int64_t stride, Matrix<T> source, int64_t rows, int64_t columns, bool padded) {
  if (rows * columns > 100) {
    return (padded ? products::pack_matrix<T> : products::copy_matrix<T>)(target, stride, source, rows, columns);
  }
  for (int64_t r = 0; r < rows; ++r, target += stride) {
    simd::for_each_vector<T>(columns, [&](int64_t c, int64_t count) DANLU_ALWAYS {
      if (source.column_stride == 1) {
        return simd::write(target + c, simd::read(source.at(r, c), count), padded ? simd::kLanes<T> : count);
      }
      if (padded) simd::store(target + c, simd::Vec<T>{});
      for (int64_t j = c; j < c + count; ++j) target[j] = *source.at(r, j);
    });
  }
}

template <class T>
class Eliminating final : public Kernel {
 public:
  Eliminating(Elimination task, const Systems& systems) : task_(task), s_(systems), count_(count_of(systems)) {}

  int64_t cost() const override { return count_ * cost_of_one(); }

  void run(Arguments arguments) const override {
    const bool one_by_one = count_ < thread_count() && cost_of_one() > (1 << 20);
    parallel_for(count_, one_by_one ? INT64_MAX : (1 << 17) / cost_of_one() + 1, [&](int64_t begin, int64_t end) {
      const int64_t a_stride = Padded<T>::stride_for(s_.columns), x_stride = Padded<T>::stride_for(s_.sides);
      products::NearScratch<T> a(s_.rows * a_stride), x(s_.rows * x_stride);
      products::NearScratch<int32_t> pivots(s_.rows);
      const Bench bench{Eliminator<T>(one_by_one), {a.data(), a_stride}, {x.data(), x_stride}, pivots.data()};
      for (int64_t item = begin; item < end; ++item) work(bench, arguments, item);
    });
  }

 private:
  struct Bench {
    Eliminator<T> eliminator;
    Padded<T> a, x;
    int32_t* pivots;
  };

  int64_t cost_of_one() const { return s_.rows * (s_.columns + 8) * (s_.columns + s_.sides + 16); }

  void work(const Bench& bench, Arguments arguments, int64_t item) const {
    using enum Elimination;
    const int64_t n = s_.rows, sides = s_.sides;
    const int a_at = task_ == SolveCholesky ? 1 : 0, b_at = 1 - a_at;
    const Matrix<T> a = matrix_at<T>(arguments[a_at], s_, s_.a_strides, item);
    if (task_ == Cholesky) return cholesky(bench, a, arguments, item);
    if (task_ == Lu || task_ == Determinant || task_ == LogDeterminant) return factorise(bench, a, arguments, item);

    const Arguments outputs = arguments.subspan(task_ == Inverse ? 1 : 2);
    const auto substitute = [&](Matrix<T> triangle, bool upper, bool unit) {
      bench.eliminator.substitute(triangle, bench.x, n, sides, upper, unit);
    };
    if (task_ == Inverse) {
      std::fill_n(bench.x.data, n * bench.x.stride, T{0});
      for (int64_t i = 0; i < n; ++i) bench.x[i][i] = 1;
    } else {
      const Matrix<T> b = matrix_at<T>(arguments[b_at], s_, s_.b_strides, item);
      copy(bench.x.data, bench.x.stride, b, n, sides, true);
    }
    if (task_ == SolveTriangular) {
      substitute(a, s_.upper, s_.unit);
    } else if (task_ == SolveCholesky) {
      substitute(a, false, false), substitute(a.transposed(), true, false);
    } else {
      outputs[1].as<int32_t>()[item] = lu(bench, a);
      for (int64_t i = 0; i < n; ++i) Eliminator<T>::swap_rows(bench.x, i, bench.pivots[i] - 1);
      substitute(bench.a, false, true), substitute(bench.a, true, false);
    }
    copy<T>(outputs[0].as<T>() + item * n * sides, sides, bench.x, n, sides, false);
  }

  int32_t lu(const Bench& bench, Matrix<T> a) const {
    copy(bench.a.data, bench.a.stride, a, s_.rows, s_.columns, true);
    return bench.eliminator.lu(bench.a, s_.rows, s_.columns, bench.pivots);
  }

  void factorise(const Bench& bench, Matrix<T> a, Arguments arguments, int64_t item) const {
    const int64_t rows = s_.rows, columns = s_.columns, steps = std::min(rows, columns);
    // PyTorch's determinants are those of the transpose, which shows in the last bit: -2 for [[1, 2], [3, 4]].
    const int32_t info = lu(bench, task_ == Elimination::Lu ? a : a.transposed());
    if (task_ == Elimination::Lu) {
      copy<T>(arguments[1].as<T>() + item * rows * columns, columns, bench.a, rows, columns, false);
      std::copy_n(bench.pivots, steps, arguments[2].as<int32_t>() + item * steps);
      arguments[3].as<int32_t>()[item] = info;
      return;
    }
    // The product's exponent is set aside before it can leave the range.
    double product = 1;
    int64_t exponent = 0;
    for (int64_t i = 0; i < steps; ++i) {
      product *= moderated(bench.pivots[i] == i + 1 ? bench.a[i][i] : -bench.a[i][i], exponent);
      product = moderated(product, exponent);
    }
    if (task_ == Elimination::Determinant) {
      arguments[1].as<T>()[item] = static_cast<T>((exponent ? std::scalbln(product, exponent) : product) + 0);
    } else {
      arguments[1].as<T>()[item] = static_cast<T>((product > 0) - (product < 0));
      arguments[2].as<T>()[item] = static_cast<T>(std::log(std::abs(product)) + exponent * M_LN2);
    }
  }

  static double moderated(double x, int64_t& exponent) {
    if ((std::abs(x) > 1e-100 && std::abs(x) < 1e100) || !std::isfinite(x)) return x;
    int own;
    x = std::frexp(x, &own);
    return exponent += own, x;
  }

  void cholesky(const Bench& bench, Matrix<T> a, Arguments arguments, int64_t item) const {
    const int64_t n = s_.rows;
    T* factor = arguments[1].as<T>() + item * n * n;
    copy(bench.a.data, bench.a.stride, a.transposed(), n, n, true);
    arguments[2].as<int32_t>()[item] = bench.eliminator.cholesky(bench.a, n);
    for (int64_t i = 1; i < n; ++i) {
      simd::for_each_vector<T>(i, [&](int64_t j, int64_t count) DANLU_ALWAYS {
        simd::store(bench.a[i] + j, simd::first_lanes<T>(count) ? 0 : simd::load(bench.a[i] + j));
      });
    }
    copy(factor, n, Matrix<T>(bench.a).transposed(), n, n, false);
  }

  Elimination task_;
  Systems s_;
  int64_t count_;
};

}  // namespace

KernelPtr make_elimination(Elimination task, const Systems& systems) {
  if (KernelPtr tiny = make_tiny_elimination(task, systems)) return tiny;
  if (systems.dtype == Dtype::Float32) return std::make_unique<Eliminating<float>>(task, systems);
  return systems.dtype == Dtype::Float64 ? std::make_unique<Eliminating<double>>(task, systems) : nullptr;
}

}  // namespace danlu
