// A row comes from memory once, and its further passes find it in the cache.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/chain/producer.h"
#include "kernels/normalization.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"

namespace danlu {
namespace {

using namespace simd;

constexpr int64_t kGrain = 1 << 16;
// The last pass over a row asks for the elements that lie this far into the next, so that memory never idles.
constexpr int64_t kAhead = 512;

// The sums of the N vectors that terms(start, count) gives along a row. Short runs are summed in T, and the runs in
// double.
template <class T, int N, class Terms>
DANLU_INLINE std::array<double, N> sums_of(int64_t n, Terms terms) {
  constexpr int64_t lanes = kLanes<T>, kRun = 64 * lanes;
  std::array<double, N> totals = {};
  for (int64_t i = 0; i < n;) {
    const int64_t end = std::min(n, i + kRun);
    Vec<T> even[N] = {}, odd[N] = {};
    const auto add = [&](Vec<T>* sums, int64_t at, int64_t count) DANLU_ALWAYS {
      const std::array<Vec<T>, N> values = terms(at, count);
      for (int k = 0; k < N; ++k)
        sums[k] += count == lanes ? values[k] : select(first_lanes<T>(count), values[k], Vec<T>{});
    };
    for (; i + 2 * lanes <= end; i += 2 * lanes) add(even, i, lanes), add(odd, i + lanes, lanes);
    if (i + lanes <= end) add(even, i, lanes), i += lanes;
    if (i < end) add(odd, i, end - i);
    for (int k = 0; k < N; ++k) totals[k] += reduce_sum(even[k] + odd[k]);
    i = end;
  }
  return totals;
}

template <class T, class Term>
DANLU_INLINE double sum_of(int64_t n, Term term) {
  return sums_of<T, 1>(n, [=](int64_t i, int64_t count) DANLU_ALWAYS { return std::array{term(i, count)}; })[0];
}

// A weight or a bias, or for an absent one the value that changes nothing, which keeps tests out of the loops.
template <class T>
class Parameter {
 public:
  Parameter(const Argument& given, int64_t n, T neutral) : data_(given.as<T>()) {
    if (data_) return;
    filled_ = Scratch<T>(n);
    std::fill_n(data_ = filled_.data(), n, neutral);
  }
  const T* data() const { return data_; }

 private:
  T* data_;
  Scratch<T> filled_;
};

template <class S>
class Forward : public Producing<> {
  using T = Compute<S>;

 public:
  explicit Forward(const RowNorm& norm) : norm_(norm) {}
  int64_t cost() const override { return 4 * norm_.rows * norm_.columns; }

  void produce(Arguments arguments, const Finish& finish) const override {
    const int64_t n = norm_.columns;
    const Parameter<T> weights(arguments[1], n, 1), biases(arguments[2], n, 0);
    const double share = 1.0 / n;
    parallel_for(norm_.rows, kGrain / (n + 64) + 1, [&](int64_t begin, int64_t end) {
      const T *weight = weights.data(), *bias = biases.data();
      for (int64_t row = begin; row < end; ++row) {
        const S* x = arguments[0].as<S>() + row * n;
        S* y = arguments[3].as<S>() + row * n;
        // Summing distances from the first element keeps a constant row exact, and a large offset harmless.
        const T shift = norm_.centered && n > 0 ? read_one(x) : 0;
        const auto shifted = [=](int64_t i, int64_t count) DANLU_ALWAYS { return read(x + i, count) - shift; };
        const T mean = norm_.centered ? static_cast<T>(shift + sum_of<T>(n, shifted) * share) : 0;
        const double squares = sum_of<T>(n, [=](int64_t i, int64_t count) DANLU_ALWAYS {
          const Vec<T> deviation = read(x + i, count) - mean;
          return deviation * deviation;
        });
        const T rstd = 1 / std::sqrt(static_cast<T>(squares * share + norm_.eps));
        for_each_vector<T>(n, [=](int64_t i, int64_t count) DANLU_ALWAYS {
          __builtin_prefetch(x + i + n + kAhead);
          write(y + i, fma((read(x + i, count) - mean) * rstd, read(weight + i, count), read(bias + i, count)), count);
        });
        finish_stored(finish, arguments[3].as<S>(), row * n, 0, n, 1, n);
        arguments[4].as<T>()[row] = mean;
        arguments[5].as<T>()[row] = rstd;
      }
    });
  }

 private:
  RowNorm norm_;
};

// With z = (x - mean) rstd and h = dy weight: dx = rstd (h - mean(h) - z mean(h z)).
template <class S>
class Backward : public Producing<> {
  using T = Compute<S>;
  static constexpr int64_t kRowsPerRun = 128;

 public:
  explicit Backward(const RowNorm& norm) : norm_(norm) {}
  int64_t cost() const override { return 8 * norm_.rows * norm_.columns; }

  void produce(Arguments arguments, const Finish& finish) const override {
    const int64_t n = norm_.columns, rows = norm_.rows, padded = (n + 15) / 16 * 16;
    const int64_t parts = std::clamp<int64_t>(std::min(rows, rows * (n + 64) / kGrain), 1, thread_count());
    const Parameter<T> weights(arguments[2], n, 1);
    // Each part sums dweight and dbias for itself: runs of rows in T, and the runs in double.
    Scratch<double> totals(parts * 2 * padded);
    parallel_for(parts, 1, [&](int64_t first_part, int64_t last_part) {
      Scratch<T> sums(2 * padded);
      for (int64_t part = first_part; part < last_part; ++part) {
        double* total = totals.data() + part * 2 * padded;
        std::fill_n(total, 2 * padded, 0.0);
        for (int64_t row = rows * part / parts, end = rows * (part + 1) / parts; row < end;) {
          std::fill_n(sums.data(), 2 * padded, T{});
          for (const int64_t stop = std::min(end, row + kRowsPerRun); row < stop; ++row) {
            run_row(arguments, row, weights.data(), sums.data(), sums.data() + padded);
            finish_stored(finish, arguments[5].as<S>(), row * n, 0, n, 1, n);
          }
          for (int64_t i = 0; i < 2 * padded; ++i) total[i] += sums[i];
        }
      }
    });
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < 2 * padded; ++i) totals[i] += totals[part * 2 * padded + i];
    }
    std::copy_n(totals.data(), n, arguments[6].as<T>());
    std::copy_n(totals.data() + padded, n, arguments[7].as<T>());
  }

 private:
  void run_row(Arguments arguments, int64_t row, const T* weight, T* dweight, T* dbias) const {
    const int64_t n = norm_.columns;
    const S *dy = arguments[0].as<S>() + row * n, *x = arguments[1].as<S>() + row * n;
    const T mean = arguments[3].as<T>()[row], rstd = arguments[4].as<T>()[row];
    S* dx = arguments[5].as<S>() + row * n;
    const auto [plain, weighted] = sums_of<T, 2>(n, [=](int64_t i, int64_t count) DANLU_ALWAYS {
      const Vec<T> g = read(dy + i, count), z = (read(x + i, count) - mean) * rstd, h = g * read(weight + i, count);
      store(dweight + i, fma(g, z, load(dweight + i)));
      store(dbias + i, g + load(dbias + i));
      return std::array{h, h * z};
    });
    const T level = norm_.centered ? plain / n : 0, slope = weighted / n * rstd;
    for_each_vector<T>(n, [=](int64_t i, int64_t count) DANLU_ALWAYS {
      const Vec<T> h = read(dy + i, count) * read(weight + i, count);
      __builtin_prefetch(x + i + n + kAhead);
      __builtin_prefetch(dy + i + n + kAhead);
      write(dx + i, (h - level - (read(x + i, count) - mean) * slope) * rstd, count);
    });
  }

  RowNorm norm_;
};

}  // namespace

KernelPtr make_row_norm(const RowNorm& norm) { return make_for_floats<Forward>(norm.dtype, norm); }
KernelPtr make_row_norm_backward(const RowNorm& norm) { return make_for_floats<Backward>(norm.dtype, norm); }

}  // namespace danlu
