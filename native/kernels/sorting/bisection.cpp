#include <algorithm>
#include <bit>

#include "kernels/sorting.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

constexpr int64_t kGrain = 1 << 13;  // elements

template <class T>
class Bisector final : public Kernel {
 public:
  explicit Bisector(const Bisection& bisection) : s_(bisection) {}

  int64_t cost() const override { return s_.lines * s_.count * std::bit_width(uint64_t(s_.length)); }

  void run(Arguments arguments) const override {
    const T *bounds = arguments[0].as<T>(), *values = arguments[1].as<T>();
    int64_t* places = arguments[2].as<int64_t>();
    const int64_t length = s_.length, count = s_.count;
    parallel_for(s_.lines * count, kGrain, [&](int64_t i, int64_t end) {
      for (int64_t line = i / count; i < end; ++line) {
        const T* own = bounds + line * length;
        const int64_t stop = std::min(end, (line + 1) * count);
        for (; i + kTogether <= stop; i += kTogether) bisect<kTogether>(own, values + i, places + i);
        for (; i < stop; ++i) bisect<1>(own, values + i, places + i);
      }
    });
  }

 private:
  static constexpr int kTogether = 8;

  // Without branches, which would be coin tosses, and in step, so that the values hide each other's loads.
  template <int Count>
  void bisect(const T* bounds, const T* values, int64_t* places) const {
    int64_t firsts[Count] = {};
    const auto probe = [&, right = s_.right](int64_t width) {
      for (int k = 0; k < Count; ++k) {
        const T bound = bounds[firsts[k] + width - 1], value = values[k];
        const bool below = right ? (bound <= value) | (value != value) : !(bound >= value) & (bound == bound);
        firsts[k] += width & -int64_t{below};
      }
    };
    for (int64_t left = s_.length; left > 1; left -= left / 2) probe(left / 2);
    probe(1);
    std::copy_n(firsts, Count, places);
  }

  Bisection s_;
};

}  // namespace

KernelPtr make_bisection(const Bisection& bisection) {
  if (bisection.lines < 1 || bisection.length < 1 || bisection.count < 1) return nullptr;
  if (bisection.dtype == Dtype::Float32) return std::make_unique<Bisector<float>>(bisection);
  if (bisection.dtype == Dtype::Float64) return std::make_unique<Bisector<double>>(bisection);
  return bisection.dtype == Dtype::Int64 ? std::make_unique<Bisector<int64_t>>(bisection) : nullptr;
}

}  // namespace danlu
