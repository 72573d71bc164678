// The passes over activations that involve no weight.
#include "kernels/int8/codes.h"

#include <algorithm>
#include <cmath>

#include "kernels/int8.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace int8;

constexpr int64_t kGrain = 1 << 15;

class FlatPass final : public Kernel {
 public:
  using Loop = void (*)(Arguments, int64_t begin, int64_t end);

  FlatPass(Loop loop, int64_t count, int64_t grain) : loop_(loop), count_(count), grain_(grain) {}

  void run(Arguments arguments) const override {
    parallel_for(count_, grain_, [&](int64_t begin, int64_t end) { loop_(arguments, begin, end); });
  }
  int64_t cost() const override { return count_; }

 private:
  Loop loop_;
  int64_t count_, grain_;
};

void fit_grid(Arguments arguments, int64_t begin, int64_t end) {
  const float* x = arguments[0].as<float>();
  Floats least{}, most{}, poison{};  // the last is NaN if any value is not finite
  for (int64_t i = begin; i < end; i += kLanes) {
    const Floats v = i + kLanes <= end ? simd::load(x + i) : simd::load_partial(x + i, end - i);
    least = simd::min_or_second(v, least), most = simd::max_or_second(v, most), poison += v - v;
  }
  const float low = simd::reduce_min(least), step = simd::reduce_max(most) / 255 - low / 255;
  const float scale = step < 0x1p-126f ? 1 : step;
  *arguments[1].as<Grid>() = {scale + simd::reduce_sum(poison), std::isinf(scale) ? 0 : std::nearbyint(-low / scale)};
}

void quantize(Arguments arguments, int64_t begin, int64_t end) {
  const float* x = arguments[0].as<float>();
  const Grid grid = *arguments[1].as<Grid>();
  uint8_t* y = arguments[2].as<uint8_t>();
  const auto code = [&](Floats v) {
    const Floats steps = v / grid.scale + 0x1.8p23f - 0x1.8p23f;  // rounded before the shift, as ONNX does
    return simd::min_or_second(simd::max_or_second(steps + grid.zero, Floats{}), simd::broadcast(255.f));
  };
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) store_codes(y + i, code(simd::load(x + i)));
  uint8_t rest[kLanes];
  store_codes(rest, code(simd::load_partial(x + i, end - i)));
  std::memcpy(y + i, rest, end - i);
}

void dequantize(Arguments arguments, int64_t begin, int64_t end) {
  const uint8_t* x = arguments[0].as<uint8_t>();
  const Grid grid = *arguments[1].as<Grid>();
  float* y = arguments[2].as<float>();
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) {
    simd::store(y + i, (simd::convert<float>(load_codes(x + i)) - grid.zero) * grid.scale);
  }
  for (; i < end; ++i) y[i] = (x[i] - grid.zero) * grid.scale;
}

// Two dimensions: the first of the three has size 1.
class MaxPool final : public Kernel {
 public:
  explicit MaxPool(const ByteWindows& windows) : w_(windows) {}

  void run(Arguments arguments) const override {
    const int64_t width = w_.output[2] * w_.channels;
    parallel_for(w_.batch * w_.output[1], kGrain / width + 1, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const uint8_t* image = arguments[0].as<uint8_t>() + line / w_.output[1] * w_.size[1] * w_.size[2] * w_.channels;
        pool_line(image, line % w_.output[1], arguments[2].as<uint8_t>() + line * width);
      }
    });
  }
  int64_t cost() const override { return w_.batch * w_.size[1] * w_.size[2] * w_.channels; }

 private:
  void pool_line(const uint8_t* image, int64_t line, uint8_t* y) const {
    const ByteWindows w = w_;  // a copy, which no store of a byte can change
    std::memset(y, 0, w.output[2] * w.channels);
    for (int64_t i = 0; i < w.kernel[1]; ++i) {
      const int64_t row = line * w.stride[1] - w.before[1] + i * w.dilation[1];
      if (row < 0 || row >= w.size[1]) continue;
      for (int64_t j = 0; j < w.kernel[2]; ++j) {
        for (int64_t pixel = 0; pixel < w.output[2]; ++pixel) {
          const int64_t column = pixel * w.stride[2] - w.before[2] + j * w.dilation[2];
          if (column < 0 || column >= w.size[2]) continue;
          const uint8_t* from = image + (row * w.size[2] + column) * w.channels;
          uint8_t* to = y + pixel * w.channels;
          int64_t c = 0;
          for (; c + 16 <= w.channels; c += 16) {
            const auto a = simd::load<uint8_t, 16>(from + c), b = simd::load<uint8_t, 16>(to + c);
            simd::store(to + c, a > b ? a : b);
          }
          for (; c < w.channels; ++c) to[c] = std::max(to[c], from[c]);
        }
      }
    }
  }

  ByteWindows w_;
};

}  // namespace

// One range must see all values.
KernelPtr make_fit_grid(int64_t count) { return std::make_unique<FlatPass>(fit_grid, count, INT64_MAX); }
KernelPtr make_quantize(int64_t count) { return std::make_unique<FlatPass>(quantize, count, kGrain); }
KernelPtr make_dequantize(int64_t count) { return std::make_unique<FlatPass>(dequantize, count, kGrain); }
KernelPtr make_byte_max_pool(const ByteWindows& windows) { return std::make_unique<MaxPool>(windows); }

}  // namespace danlu
