#include "kernels/scans.h"

#include <algorithm>

#include "runtime/threads.h"

namespace danlu {
namespace {

constexpr int64_t kGrain = 1 << 14;  // elements
constexpr int64_t kBand = 256;       // So many neighbouring lines are scanned side by side.
constexpr int kRows = 4;             // Rows that are scanned together, to hide the latency of each step.

template <class T, class Total, bool Product>
class Scan final : public Kernel {
 public:
  Scan(int64_t outer, int64_t length, int64_t inner) : outer_(outer), length_(length), inner_(inner) {}

  int64_t cost() const override { return outer_ * length_ * inner_; }

  void run(Arguments arguments) const override {
    const T* x = arguments[0].as<const T>();
    T* y = arguments[1].as<T>();
    const int64_t length = length_, inner = inner_, bands = (inner + kBand - 1) / kBand;
    parallel_for(outer_ * bands, kGrain / (length * std::min(inner, kBand)) + 1, [&](int64_t begin, int64_t end) {
      if (inner == 1) {
        for (; begin + kRows <= end; begin += kRows) along_rows<kRows>(x + begin * length, y + begin * length);
        for (; begin < end; ++begin) along_rows<1>(x + begin * length, y + begin * length);
      }
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % bands * kBand, start = task / bands * length * inner + column;
        along_columns(x + start, y + start, std::min(kBand, inner - column));
      }
    });
  }

 private:
  static constexpr Total kIdentity = Product ? 1 : 0;

  static Total accumulate(Total& total, T value) { return Product ? total *= value : total += value; }

  template <int Rows>
  void along_rows(const T* __restrict x, T* __restrict y) const {
    Total totals[Rows];
    std::fill_n(totals, Rows, kIdentity);
    for (int64_t i = 0, length = length_; i < length; ++i) {
      for (int row = 0; row < Rows; ++row) y[row * length + i] = accumulate(totals[row], x[row * length + i]);
    }
  }

  void along_columns(const T* __restrict x, T* __restrict y, int64_t width) const {
    Total totals[kBand];
    std::fill_n(totals, width, kIdentity);
    for (int64_t i = 0; i < length_; ++i, x += inner_, y += inner_) {
      for (int64_t j = 0; j < width; ++j) y[j] = accumulate(totals[j], x[j]);
    }
  }

  int64_t outer_, length_, inner_;
};

template <class T, class Total>
KernelPtr scan_of(bool product, int64_t outer, int64_t length, int64_t inner) {
  if (product) return std::make_unique<Scan<T, Total, true>>(outer, length, inner);
  return std::make_unique<Scan<T, Total, false>>(outer, length, inner);
}

template <class T>
class DiscountedSums final : public Kernel {
 public:
  DiscountedSums(int64_t outer, int64_t length, int64_t inner) : outer_(outer), length_(length), inner_(inner) {}

  int64_t cost() const override { return outer_ * length_ * inner_; }

  void run(Arguments arguments) const override {
    const int64_t length = length_, inner = inner_;
    const T *terms = arguments[0].as<T>(), *factors = arguments[1].as<T>();
    T* sums = arguments[2].as<T>();
    parallel_for(outer_ * inner, kGrain / length + 1, [=](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        int64_t at = (line / inner * length + length - 1) * inner + line % inner;
        double sum = sums[at] = terms[at];
        for (int64_t i = 1; i < length; ++i, at -= inner)
          sums[at - inner] = sum = terms[at - inner] + factors[at] * sum;
      }
    });
  }

 private:
  int64_t outer_, length_, inner_;
};

template <class T>
class RunningExtreme final : public Kernel {
 public:
  RunningExtreme(bool largest, int64_t outer, int64_t length, int64_t inner)
      : largest_(largest), outer_(outer), length_(length), inner_(inner) {}

  int64_t cost() const override { return outer_ * length_ * inner_; }

  void run(Arguments arguments) const override {
    const int64_t length = length_, inner = inner_;
    const T* x = arguments[0].as<T>();
    T* y = arguments[1].as<T>();
    int64_t* places = arguments[2].as<int64_t>();
    parallel_for(outer_ * inner, kGrain / length + 1, [=, largest = largest_](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        int64_t at = line / inner * length * inner + line % inner, place = 0;
        T best = x[at];
        for (int64_t i = 0; i < length; ++i, at += inner) {
          if (x[at] != x[at] || (largest ? x[at] >= best : x[at] <= best)) best = x[at], place = i;
          y[at] = best, places[at] = place;
        }
      }
    });
  }

 private:
  bool largest_;
  int64_t outer_, length_, inner_;
};

template <class T>
class Progression final : public Kernel {
 public:
  Progression(bool whole, int64_t count) : whole_(whole), count_(count) {}

  int64_t cost() const override { return count_; }

  void run(Arguments arguments) const override {
    const Argument start = arguments[0], step = arguments[1];
    T* y = arguments[2].as<T>();
    const uint64_t first = start.integer, by = step.integer, count = count_;  // Unsigned overflow is defined.
    if (whole_) {
      for (uint64_t i = 0; i < count; ++i) y[i] = static_cast<int64_t>(first + i * by);
    } else {
      for (int64_t i = 0; i < count_; ++i) y[i] = start.real + i * step.real;
    }
  }

 private:
  bool whole_;
  int64_t count_;
};

}  // namespace

KernelPtr make_scan(bool product, Dtype dtype, int64_t outer, int64_t length, int64_t inner) {
  if (outer < 1 || length < 1 || inner < 1) return nullptr;
  if (dtype == Dtype::Float32) return scan_of<float, double>(product, outer, length, inner);
  if (dtype == Dtype::Float64) return scan_of<double, double>(product, outer, length, inner);
  return dtype == Dtype::Int64 ? scan_of<uint64_t, uint64_t>(product, outer, length, inner) : nullptr;
}

KernelPtr make_discounted_sums(Dtype dtype, int64_t outer, int64_t length, int64_t inner) {
  if (outer < 1 || length < 1 || inner < 1) return nullptr;
  if (dtype == Dtype::Float32) return std::make_unique<DiscountedSums<float>>(outer, length, inner);
  return dtype == Dtype::Float64 ? std::make_unique<DiscountedSums<double>>(outer, length, inner) : nullptr;
}

KernelPtr make_running_extreme(bool largest, Dtype dtype, int64_t outer, int64_t length, int64_t inner) {
  if (outer < 1 || length < 1 || inner < 1) return nullptr;
  if (dtype == Dtype::Float32) return std::make_unique<RunningExtreme<float>>(largest, outer, length, inner);
  if (dtype == Dtype::Float64) return std::make_unique<RunningExtreme<double>>(largest, outer, length, inner);
  return dtype == Dtype::Int64 ? std::make_unique<RunningExtreme<int64_t>>(largest, outer, length, inner) : nullptr;
}

KernelPtr make_progression(bool whole, Dtype dtype, int64_t count) {
  if (dtype == Dtype::Float32) return std::make_unique<Progression<float>>(whole, count);
  if (dtype == Dtype::Float64) return std::make_unique<Progression<double>>(whole, count);
  return dtype == Dtype::Int64 && whole ? std::make_unique<Progression<int64_t>>(whole, count) : nullptr;
}

}  // namespace danlu
