// Brings a vector of lines at a time to the butterflies and back. The inverse is the forward transform between two
// conjugations. A real line of even length is read as a complex one of half the length, and then untangled.
#include <bit>

#include "kernels/fourier.h"
#include "kernels/fourier/butterflies.h"
#include "kernels/products/packing.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"

namespace danlu {
namespace {

using namespace fourier;

// The length of the complex transform.
int64_t points_of(const FourierPass& pass) {
  return pass.signal != Signal::Complex && pass.length % 2 == 0 ? pass.length / 2 : pass.length;
}

template <class T>
class Pass {
 public:
  Pass(const FourierPass& shape, bool inverse, T scale)
      : shape_(shape), points_(points_of(shape)), butterflies_(points_), sign_(inverse ? -1 : 1), scale_(scale) {
    for (int64_t k = 0; k < points_; ++k) places_.push_back(static_cast<int32_t>(butterflies_.place_of(k)));
    places_.push_back(static_cast<int32_t>(points_));  // for the highest frequency of a halved line
    for (int64_t k = 0; halved() && k <= points_ / 2; ++k) roots_.push_back(root_of_unity<T>(k, shape.length));
  }

  Signal signal() const { return shape_.signal; }
  int64_t cost() const { return shape_.outer * shape_.inner * line_cost(); }
  int64_t output_size() const { return shape_.outer * shape_.inner * scalars(signal() == Signal::ToReal); }

  // A complex pass may run in place.
  void run(const T* source, T* target) const {
    const auto [signal, outer, length, inner] = shape_;
    const int64_t across = (inner + kLanes - 1) / kLanes;
    const int64_t groups = inner > 1 ? outer * across : (outer + kLanes - 1) / kLanes;
    parallel_for(groups, (1 << 13) / line_cost() + 1, [&](int64_t begin, int64_t end) {
      const Scratch<Z> z(points_ + 1);
      for (int64_t group = begin; group < end; ++group) {
        if (shape_.inner == 1) {
          along_rows(source, target, group * kLanes, z.data());
        } else {
          down_columns(source, target, group / across, group % across * kLanes, z.data());
        }
      }
    });
  }

 private:
  using V = simd::Vec<T>;
  using Z = Complex<V>;
  static constexpr int kLanes = simd::kLanes<T>;

  bool reads_reals() const { return signal() == Signal::FromReal || signal() == Signal::WholeFromReal; }
  bool halved() const { return points_ != shape_.length; }
  int64_t line_cost() const { return points_ * (std::bit_width(static_cast<uint64_t>(points_)) + 2); }

  // In one line of the input or the output.
  int64_t scalars(bool real) const {
    const bool whole = signal() == Signal::Complex || signal() == Signal::WholeFromReal;
    return real ? shape_.length : whole ? 2 * shape_.length : shape_.length / 2 * 2 + 2;
  }

  void along_rows(const T* source, T* target, int64_t first, Z* z) const {
    const int64_t rows = std::min<int64_t>(kLanes, shape_.outer - first);
    const int64_t read = scalars(reads_reals()), written = scalars(signal() == Signal::ToReal);
    const bool widens = reads_reals() && !halved(), narrows = signal() == Signal::ToReal && !halved();
    const T odd_sign = reads_reals() ? 1 : sign_;
    for (int64_t j = 0; j < read; j += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, read - j);
      // Tiles cross the rows, in an order that the hardware does not foresee.
      products::prefetch(source + (first + kLanes) * read + j * kLanes, kLanes * kLanes);
      V tile[kLanes];
#pragma GCC unroll 16
      for (int r = 0; r < kLanes; ++r) tile[r] = r < rows ? simd::read(source + (first + r) * read + j, count) : V{};
      simd::transpose(tile);
      if (widens) {
        for (int64_t i = 0; i < count; ++i) z[j + i] = {tile[i], V{}};
      } else {
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; i += 2) {
          if (i < count) z[(j + i) / 2] = {tile[i], tile[i + 1] * odd_sign};
        }
      }
    }

    if (signal() == Signal::ToReal) halved() ? tangle(z) : mirror(z);
    butterflies_.run(z);
    if (reads_reals() && halved()) untangle(z);

    for (int64_t j = 0; j < written; j += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, written - j);
      products::prefetch(target + (first + kLanes) * written + j * kLanes, kLanes * kLanes);
      V tile[kLanes];
      if (narrows) {
        for (int i = 0; i < kLanes; ++i) tile[i] = i < count ? result(z, j + i).re : V{};
      } else {
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; i += 2) {
          const Z y = i < count ? result(z, (j + i) / 2) : Z{};
          tile[i] = y.re, tile[i + 1] = y.im;
        }
      }
      simd::transpose(tile);
#pragma GCC unroll 16
      for (int r = 0; r < kLanes; ++r) {
        if (r < rows) simd::write(target + (first + r) * written + j, tile[r], count);
      }
    }
  }

  void down_columns(const T* source, T* target, int64_t item, int64_t first, Z* z) const {
    const int64_t count = 2 * std::min<int64_t>(kLanes, shape_.inner - first), step = 2 * shape_.inner;
    const int64_t low = std::min<int64_t>(count, kLanes), high = count - low, start = item * points_ * step + 2 * first;
    [&]<int... I>(std::integer_sequence<int, I...>) {
      for (int64_t j = 0, at = start; j < points_; ++j, at += step) {
        const V a = simd::read(source + at, low), b = high ? simd::read(source + at + kLanes, high) : V{};
        z[j] = {__builtin_shufflevector(a, b, (2 * I)...), __builtin_shufflevector(a, b, (2 * I + 1)...) * sign_};
      }
      butterflies_.run(z);
      for (int64_t k = 0, at = start; k < points_; ++k, at += step) {
        const Z y = result(z, k);
        simd::write(target + at, __builtin_shufflevector(y.re, y.im, (I / 2 + I % 2 * kLanes)...), low);
        const V rest = __builtin_shufflevector(y.re, y.im, ((kLanes + I) / 2 + I % 2 * kLanes)...);
        if (high) simd::write(target + at + kLanes, rest, high);
      }
    }(std::make_integer_sequence<int, kLanes>{});
  }

  // Adding zero keeps the conjugation from making a -0, whose angle would differ.
  DANLU_INLINE Z result(const Z* z, int64_t k) const {
    const Z y = k <= points_ ? z[places_[k]] : z[places_[2 * points_ - k]].conjugate();
    return {y.re * scale_, y.im * (scale_ * sign_) + 0};
  }

  // From Z, the transform of even + i odd, to X[k] = E[k] + root^k O[k].
  void untangle(Z* z) const {
    const Z first = z[0];
    z[0] = {first.re + first.im, V{}}, z[points_] = {first.re - first.im, V{}};
    for (int64_t k = 1; 2 * k <= points_; ++k) {
      Z &low = z[places_[k]], &high = z[places_[points_ - k]];
      const Z a = low.scaled(T{0.5}), b = high.conjugate().scaled(T{0.5}), odd = ((b - a) * roots_[k]).times_i();
      low = (a + b) + odd, high = ((a + b) - odd).conjugate();
    }
  }

  // The way back, on a conjugated spectrum. The imaginary parts of its two ends do not count.
  void tangle(Z* z) const {
    z[0] = {z[0].re + z[points_].re, z[points_].re - z[0].re};
    for (int64_t k = 1; 2 * k <= points_; ++k) {
      const Z a = z[k], b = z[points_ - k].conjugate(), odd = ((b - a) * roots_[k]).times_i();
      z[k] = (a + b) + odd, z[points_ - k] = ((a + b) - odd).conjugate();
    }
  }

  void mirror(Z* z) const {
    z[0].im = V{};
    for (int64_t k = 1; 2 * k < points_; ++k) z[points_ - k] = z[k].conjugate();
  }

  FourierPass shape_;
  int64_t points_;
  Butterflies<T> butterflies_;
  T sign_, scale_;
  std::vector<int32_t> places_;
  std::vector<Complex<T>> roots_;
};

template <class T>
class Fourier final : public Kernel {
 public:
  Fourier(const std::vector<FourierPass>& shapes, bool inverse, double scale) {
    for (const FourierPass& shape : shapes) {
      passes_.emplace_back(shape, inverse, static_cast<T>(passes_.empty() ? scale : 1));
    }
  }

  int64_t cost() const override { return passes_[0].cost() * std::ssize(passes_); }

  void run(Arguments arguments) const override {
    const bool shrinks = passes_.size() > 1 && passes_.back().signal() == Signal::ToReal;
    const Scratch<T> spectrum = shrinks ? Scratch<T>(passes_[0].output_size()) : Scratch<T>();
    const T* source = arguments[0].as<T>();
    for (const Pass<T>& pass : passes_) {
      T* target = shrinks && pass.signal() == Signal::Complex ? spectrum.data() : arguments[1].as<T>();
      pass.run(source, target);
      source = target;
    }
  }

 private:
  std::vector<Pass<T>> passes_;
};

// With few lines most lanes are idle, which costs nothing only while they stay in the cache.
bool suits(const FourierPass& pass) {
  const int64_t points = points_of(pass), most = pass.outer * pass.inner < 4 ? 1 << 12 : 1 << 15;
  return points <= most && std::ranges::all_of(radices_of(points), [](int64_t r) { return r <= kLargestRadix; });
}

}  // namespace

KernelPtr make_fourier(Dtype dtype, const std::vector<FourierPass>& passes, bool inverse, double scale) {
  if (!std::ranges::all_of(passes, suits)) return nullptr;
  if (dtype == Dtype::Float32) return std::make_unique<Fourier<float>>(passes, inverse, scale);
  return dtype == Dtype::Float64 ? std::make_unique<Fourier<double>>(passes, inverse, scale) : nullptr;
}

}  // namespace danlu
