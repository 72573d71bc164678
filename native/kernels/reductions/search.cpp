// The position of the largest or smallest element.
#include <algorithm>

#include "kernels/reductions.h"
#include "runtime/threads.h"
#include "simd/windows.h"

namespace danlu {
namespace {

using namespace simd;

constexpr int64_t kWorkPerThread = 65536;
constexpr int64_t kStrip = 512, kEnoughStrips = 8;  // Columns that are searched together, a row at a time.

template <class T, bool Largest>
class Searcher final : public Kernel {
 public:
  explicit Searcher(const Search& plan) : plan_(plan) {}

  int64_t cost() const override { return plan_.outer * plan_.length * plan_.inner; }

  void run(Arguments arguments) const override {
    const T* x = arguments[0].as<T>();
    T* values = plan_.with_values ? arguments[1].as<T>() : nullptr;
    int64_t* indices = arguments.back().as<int64_t>();
    const int64_t length = plan_.length, inner = plan_.inner;
    const int64_t strip = std::min(kStrip, (inner * plan_.outer / kEnoughStrips / 16 + 1) * 16);
    const int64_t strips = (inner + strip - 1) / strip;
    const int64_t grain = kWorkPerThread / (length * std::min(inner, strip) + 16) + 1;
    parallel_for(plan_.outer * strips, grain, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        if (inner == 1) {
          indices[task] = search_row(x + task * length, length);
          if (values != nullptr) values[task] = x[task * length + indices[task]];
          continue;
        }
        const int64_t plane = task / strips, column = task % strips * strip, at = plane * inner + column;
        const int64_t width = std::min(inner - column, strip);
        search_columns(x + plane * length * inner + column, width, values != nullptr ? values + at : nullptr,
                       indices + at);
      }
    });
  }

 private:
  // Finds the extreme value first, and then where it is.
  static int64_t search_row(const T* x, int64_t length) {
    Vec<T> running = broadcast(x[0]);
    for_each_window<T>(0, length, [&](auto window) {
      running = Largest ? max(window.load(x, x[0]), running) : min(window.load(x, x[0]), running);
    });
    const T best = Largest ? reduce_max(running) : reduce_min(running);
    int64_t i = 0;
    const auto matches = [best](Vec<T> v) { return (v == best) | (v != v); };
    while (i + kLanes<T> < length && !any(matches(load(x + i)))) i += kLanes<T>;
    const int64_t count = length - i < kLanes<T> ? length - i : kLanes<T>;
    const auto last = broadcast(static_cast<Integer<T>>(count - 1));
    return i + reduce_min(matches(load_partial(x + i, count)) ? iota<Integer<T>>() : last);
  }

  void search_columns(const T* x, int64_t width, T* values, int64_t* indices) const {
    alignas(64) T best[kStrip];
    alignas(64) Integer<T> positions[kStrip];
    for_each_window<T>(0, width, [&](auto window) {
      store(best + window.offset, window.load(x)), store(positions + window.offset, Mask<T>{});
    });
    for (int64_t i = 1, length = plan_.length, inner = plan_.inner; i < length; ++i) {
      const Mask<T> here = broadcast(static_cast<Integer<T>>(i));
      for_each_window<T>(0, width, [&](auto window) __attribute__((always_inline)) {
        const Vec<T> v = window.load(x + i * inner), held = load(best + window.offset);
        Mask<T> stays = Largest ? v <= held : v >= held;
        if constexpr (std::is_floating_point_v<T>) stays |= held != held;
        store(best + window.offset, stays ? held : v);
        store(positions + window.offset, stays ? load(positions + window.offset) : here);
      });
    }
    if (values != nullptr) std::copy_n(best, width, values);
    std::copy_n(positions, width, indices);
  }

  Search plan_;
};

template <class T>
KernelPtr make_searcher(const Search& plan) {
  if (plan.inner > 1 && plan.length > INT32_MAX) return nullptr;  // Positions are kept in lanes as narrow as 32 bits.
  if (plan.largest) return std::make_unique<Searcher<T, true>>(plan);
  return std::make_unique<Searcher<T, false>>(plan);
}

}  // namespace

KernelPtr make_search(const Search& plan) {
  if (plan.dtype == Dtype::Float32) return make_searcher<float>(plan);
  if (plan.dtype == Dtype::Float64) return make_searcher<double>(plan);
  return plan.dtype == Dtype::Int64 ? make_searcher<int64_t>(plan) : nullptr;
}

}  // namespace danlu
