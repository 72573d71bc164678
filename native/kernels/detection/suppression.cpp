// Greedy non-maximum suppression. Each box, from the best down, meets the kept boxes of its group a vector at a time.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <vector>

#include "kernels/detection.h"
#include "simd/vector.h"

namespace danlu {
namespace {

using namespace simd;

template <class T>
struct Ranked {
  std::make_unsigned_t<Integer<T>> key;
  int64_t position;
};

// By falling score, with NaN first and ties in their order: a radix sort, a byte at a time.
template <class T>
std::vector<Ranked<T>> ranking(const T* scores, int64_t count) {
  using Key = decltype(Ranked<T>::key);
  std::vector<Ranked<T>> from(count), to(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = bit_cast<Key>(scores[i] + T(0));  // -0 becomes 0
    from[i] = {scores[i] != scores[i] ? 0 : scores[i] < 0 ? bits : ~bits & (~Key{0} >> 1), i};
  }
  for (size_t shift = 0; shift < 8 * sizeof(Key); shift += 8) {
    int64_t starts[257] = {};
    for (const Ranked<T>& entry : from) ++starts[(entry.key >> shift & 255) + 1];
    for (int digit = 1; digit < 256; ++digit) starts[digit] += starts[digit - 1];
    for (const Ranked<T>& entry : from) to[starts[entry.key >> shift & 255]++] = entry;
    from.swap(to);
  }
  return from;
}

// For each vector of boxes: their x1, y1, x2, y2 and areas. Unused lanes hold NaN, which overlaps nothing.
template <class T>
class Kept {
 public:
  // Keeps the box, unless its IoU with one that is kept exceeds `threshold`.
  bool admit(const T* box, T threshold) {
    using V = Vec<T>;
    const T area = (box[2] - box[0]) * (box[3] - box[1]);
    const V x1 = broadcast(box[0]), y1 = broadcast(box[1]), x2 = broadcast(box[2]), y2 = broadcast(box[3]);
    for (const T *at = values_.data(), *end = at + values_.size(); at < end; at += 5 * kWidth) {
      const V width = min_or_second(x2, load(at + 2 * kWidth)) - max_or_second(x1, load(at));
      const V height = min_or_second(y2, load(at + 3 * kWidth)) - max_or_second(y1, load(at + kWidth));
      const V shared = max_or_second(width, V{}) * max_or_second(height, V{});
      if (any(shared / (load(at + 4 * kWidth) + area - shared) > threshold)) return false;
    }
    if (count_ % kWidth == 0) values_.resize(values_.size() + 5 * kWidth, std::numeric_limits<T>::quiet_NaN());
    T* lane = &values_[values_.size() - 5 * kWidth + count_++ % kWidth];
    for (int k = 0; k < 5; ++k) lane[k * kWidth] = k < 4 ? box[k] : area;
    return true;
  }

 private:
  static constexpr int kWidth = kLanes<T>;

  std::vector<T> values_;
  int64_t count_ = 0;
};

template <class T>
class Suppression final : public Kernel {
 public:
  explicit Suppression(int64_t count) : count_(count) {}

  int64_t cost() const override { return count_ * std::min<int64_t>(count_, 1 << 16); }

  void run(Arguments arguments) const override {
    const T* boxes = arguments[0].as<const T>();
    const int64_t* groups = arguments[2].as<const int64_t>();
    // Rounded down, so that comparing in T is comparing with the exact threshold.
    T threshold = arguments[3].real;
    if (threshold > arguments[3].real) threshold = std::nextafter(threshold, -std::numeric_limits<T>::infinity());

    std::unordered_map<int64_t, Kept<T>> by_group;
    Kept<T> all;
    int64_t *const positions = arguments[4].as<int64_t>(), *next = positions;
    for (const auto [key, position] : ranking(arguments[1].as<const T>(), count_)) {
      if ((groups ? by_group[groups[position]] : all).admit(boxes + 4 * position, threshold)) *next++ = position;
    }
    std::fill(next, positions + count_, -1);
    *arguments[5].as<int64_t>() = next - positions;
  }

 private:
  int64_t count_;
};

}  // namespace

KernelPtr make_suppression(Dtype dtype, int64_t count) {
  if (dtype == Dtype::Float32) return std::make_unique<Suppression<float>>(count);
  return dtype == Dtype::Float64 ? std::make_unique<Suppression<double>>(count) : nullptr;
}

}  // namespace danlu
