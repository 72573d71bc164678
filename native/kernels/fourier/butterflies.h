// A forward transform in place, by decimation in frequency. Each lane of a vector belongs to a signal of its own, so
// nothing is shuffled, and signals never mix.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "simd/vector.h"

namespace danlu::fourier {

inline constexpr int64_t kLargestRadix = 251;

template <class V>
struct Complex {
  V re, im;

  DANLU_INLINE Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  DANLU_INLINE Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  DANLU_INLINE Complex conjugate() const { return {re, -im}; }
  DANLU_INLINE Complex times_i() const { return {-im, re}; }

  template <class T>
  DANLU_INLINE Complex operator*(Complex<T> factor) const {
    return {re * factor.re - im * factor.im, re * factor.im + im * factor.re};
  }

  template <class T>
  DANLU_INLINE Complex scaled(T factor) const {
    return {re * factor, im * factor};
  }
};

// e^(-2 pi i k / n), exact at each quarter of the circle.
template <class T>
Complex<T> root_of_unity(int64_t k, int64_t n) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex<T> root{static_cast<T>(std::cos(angle)), static_cast<T>(-std::sin(angle))};
  for (int64_t quarter = 4 * k / n % 4; quarter > 0; --quarter) root = {root.im, -root.re};
  return root;
}

// The odd primes of n, at most one 2, and 4s.
inline std::vector<int64_t> radices_of(int64_t n) {
  std::vector<int64_t> radices;
  for (; n % 4 == 0; n /= 4) radices.push_back(4);
  for (int64_t prime = 2; n > 1; ++prime) {
    for (; n % prime == 0; n /= prime) radices.push_back(prime);
  }
  std::reverse(radices.begin(), radices.end());
  return radices;
}

template <class T>
class Butterflies {
 public:
  using Z = Complex<simd::Vec<T>>;

  explicit Butterflies(int64_t n) {
    for (int64_t radix : radices_of(n)) {
      Stage& stage = stages_.emplace_back(Stage{radix, n / radix, {}, {}});
      for (int64_t j = 0; j < stage.span; ++j) {
        for (int64_t q = 1; q < radix; ++q) stage.twiddles.push_back(root_of_unity<T>(j * q, n));
      }
      for (int64_t q = 0; q < radix; ++q) stage.roots.push_back(root_of_unity<T>(q, radix));
      n = stage.span;
    }
  }

  // Where `run` leaves frequency k: its digits are reversed.
  int64_t place_of(int64_t k) const {
    int64_t place = 0;
    for (const Stage& stage : stages_) place += k % stage.radix * stage.span, k /= stage.radix;
    return place;
  }

  // Depth first, until a block fits the first cache.
  void run(Z* z, size_t level = 0) const {
    if (level == stages_.size()) return;
    const int64_t span = stages_[level].span, n = stages_[level].radix * span;
    if (n * sizeof(Z) <= kCachedBytes) {
      for (; level < stages_.size(); ++level) sweep(stages_[level], z, n);
      return;
    }
    sweep(stages_[level], z, n);
    for (int64_t start = 0; start < n; start += span) run(z + start, level + 1);
  }

 private:
  static constexpr size_t kCachedBytes = 24 << 10;

  struct Stage {
    int64_t radix, span;  // A butterfly joins `radix` points that lie `span` apart.
    std::vector<Complex<T>> twiddles, roots;
  };

  static void sweep(const Stage& stage, Z* z, int64_t n) {
    if (stage.radix == 4) return sweep_with<4>(stage, z, n);
    if (stage.radix == 2) return sweep_with<2>(stage, z, n);
    if (stage.radix == 3) return sweep_with<3>(stage, z, n);
    stage.radix == 5 ? sweep_with<5>(stage, z, n) : sweep_with<0>(stage, z, n);
  }

  // A `Radix` of 0 stands for the stage's own.
  template <int Radix>
  static void sweep_with(const Stage& stage, Z* z, int64_t n) {
    const int64_t radix = Radix ? Radix : stage.radix, span = stage.span;
    for (Z* block = z; block < z + n; block += radix * span) {
      for (int64_t j = 0; j < span; ++j) {
        Z* x = block + j;
        const Complex<T>* twiddles = stage.twiddles.data() + j * (radix - 1);
        const auto put = [&](int64_t q, Z y)
                             __attribute__((always_inline)) { x[q * span] = j ? y * twiddles[q - 1] : y; };
        if constexpr (Radix == 2) {
          const Z a = x[0], b = x[span];
          x[0] = a + b, put(1, a - b);
        } else if constexpr (Radix == 4) {
          const Z a = x[0], b = x[span], c = x[2 * span], d = x[3 * span], turned = (b - d).times_i();
          x[0] = (a + c) + (b + d), put(2, (a + c) - (b + d));
          put(1, (a - c) - turned), put(3, (a - c) + turned);
        } else {
          odd_butterfly<(Radix ? Radix : kLargestRadix) / 2>(x, radix, span, stage.roots.data(), put);
        }
      }
    }
  }

  // Points q and radix - q meet the same cosines and opposite sines, and so do those two frequencies.
  template <int MostPairs, class Put>
  static DANLU_INLINE void odd_butterfly(Z* x, int64_t radix, int64_t span, const Complex<T>* roots, Put put) {
    const int64_t pairs = radix / 2;
    const Z first = x[0];
    Z sums[MostPairs], differences[MostPairs], total = first;
    for (int64_t q = 0; q < pairs; ++q) {
      const Z a = x[(q + 1) * span], b = x[(radix - 1 - q) * span];
      sums[q] = a + b, differences[q] = a - b, total = total + sums[q];
    }
    x[0] = total;
    for (int64_t k = 1; k <= pairs; ++k) {
      Z even = first, odd{};
      for (int64_t q = 0, turn = k; q < pairs; ++q, turn += turn + k < radix ? k : k - radix) {
        even = even + sums[q].scaled(roots[turn].re), odd = odd + differences[q].scaled(roots[turn].im);
      }
      put(k, even + odd.times_i()), put(radix - k, even - odd.times_i());
    }
  }

  std::vector<Stage> stages_;
};

}  // namespace danlu::fourier
