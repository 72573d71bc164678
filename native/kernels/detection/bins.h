// Which pixels each bin of each box reads. A bin is the product of a list of rows and a list of columns.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/detection.h"

namespace danlu::detection {

template <class T>
struct Tap {
  int64_t at;
  T weight;
};

// A product that is rounded before it is added to anything, so that no instruction set moves the edge of a bin.
template <class T>
T product(T a, T b) {
  const volatile T result = a * b;
  return result;
}

// The taps of all bins along one axis, box after box.
template <class T>
class AxisTaps {
 public:
  AxisTaps(const Regions& r, const T* boxes, int axis) : size_(r.maps[2 + axis]), bins_(r.pooled[2 + axis]) {
    starts_.reserve(r.pooled[0] * bins_ + 1), taps_.reserve(4 * r.pooled[0] * bins_);
    starts_.push_back(0);
    const auto scaled = [&](T value) { return std::clamp<T>(product(value, T(r.scale)), -kFar, kFar); };
    for (int64_t box = 0; box < r.pooled[0]; ++box) {
      const T low = scaled(boxes[5 * box + 2 - axis]), high = scaled(boxes[5 * box + 4 - axis]);
      r.cut == Cut::Sampled || r.cut == Cut::Centred ? sample(r, low, high) : cover(r.cut, low, high);
    }
  }

  // Of `count` bins from `bin` on.
  std::span<const Tap<T>> of(int64_t box, int64_t bin, int64_t count = 1) const {
    const int64_t* start = &starts_[box * bins_ + bin];
    return {taps_.data() + start[0], taps_.data() + start[count]};
  }

 private:
  static constexpr T kFar = 1 << 24;  // Beyond this, float32 cannot tell pixels apart.

  void sample(const Regions& r, T low, T high) {
    if (r.cut == Cut::Centred) low -= T(0.5), high -= T(0.5);
    const T step = (r.cut == Cut::Centred ? high - low : std::max<T>(high - low, 1)) / bins_;
    const int64_t count = r.samples ? r.samples : static_cast<int64_t>(std::ceil(step));
    for (int64_t bin = 0; bin < bins_; ++bin) {
      const T start = low + product<T>(bin, step);
      int64_t first = 0, last = count;
      if (!r.samples && count > 1) {  // Of a bin that is far larger than the map, skip what lies outside.
        const double gap = static_cast<double>(step) / count;
        first = std::max<int64_t>(0, (-8.0 - start) / gap),
        last = std::min<int64_t>(count, (size_ + 8.0 - start) / gap);
      }
      for (int64_t i = first; i < last; ++i) {
        const T place = start + (i + T(0.5)) * step / count;
        if (place < -1 || place > size_) continue;
        const T inside = std::clamp<T>(place, 0, size_ - 1);
        const int64_t before = std::min<int64_t>(inside, size_ - 1);
        add(before, (1 - (inside - before)) / count);
        if (before + 1 < size_) add(before + 1, (inside - before) / count);
      }
      starts_.push_back(taps_.size());
    }
  }

  void cover(Cut cut, T low, T high) {
    const int64_t start = std::round(low), end = std::round(high), limit = size_ - (cut == Cut::ExclusiveShort);
    const T step = T(std::max<int64_t>(end - start + (cut == Cut::Inclusive), 1)) / bins_;
    for (int64_t bin = 0; bin < bins_; ++bin) {
      const int64_t first = std::clamp<int64_t>(start + static_cast<int64_t>(std::floor(bin * step)), 0, limit);
      const int64_t last = std::clamp<int64_t>(start + static_cast<int64_t>(std::ceil((bin + 1) * step)), 0, limit);
      for (int64_t at = first; at < last; ++at) taps_.push_back({at, T(1) / (last - first)});
      starts_.push_back(taps_.size());
    }
  }

  // Neighbouring samples share pixels, which are then read once.
  void add(int64_t at, T weight) {
    if (weight == 0) return;
    const int64_t end = taps_.size();
    for (int64_t k = std::max(starts_.back(), end - 2); k < end; ++k) {
      if (taps_[k].at == at) return void(taps_[k].weight += weight);
    }
    taps_.push_back({at, weight});
  }

  int64_t size_, bins_;
  std::vector<int64_t> starts_;
  std::vector<Tap<T>> taps_;
};

// The positions of each image's boxes.
template <class T>
std::vector<std::vector<int64_t>> boxes_by_image(const Regions& r, const T* boxes) {
  std::vector<std::vector<int64_t>> members(r.maps[0]);
  for (int64_t box = 0; box < r.pooled[0]; ++box, boxes += 5) {
    if (!std::all_of(boxes, boxes + 5, [](T value) { return std::isfinite(value); })) {
      throw std::runtime_error("box " + std::to_string(box) + " holds NaN or an infinity.");
    }
    if (boxes[0] < 0 || boxes[0] >= r.maps[0]) {
      throw std::out_of_range("box " + std::to_string(box) + " belongs to none of the " + std::to_string(r.maps[0]) +
                              " images. Its first column must be the position of one.");
    }
    members[static_cast<int64_t>(boxes[0])].push_back(box);
  }
  return members;
}

}  // namespace danlu::detection
