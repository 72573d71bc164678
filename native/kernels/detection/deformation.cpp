// Deformable convolution. Each tap of each output pixel is a bilinear mix of four input pixels, whose channels lie side
// by side. The forward pass multiplies a few rows of such patches at a time, while they are in the cache.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/detection.h"
#include "kernels/products/gemm.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace simd;

constexpr int64_t kGrain = 1 << 15;      // elements of patches
constexpr int64_t kTileBytes = 1 << 18;  // of the patches that are multiplied at once

// One tap, for channels that share both their offset and their group.
template <class T>
struct Sample {
  int64_t corners[4];  // where the first channel lies in x, or -1 outside: top left, top right, bottom left, ...
  T down, right;       // from the top left corner
  T factor;            // the mask
  int64_t entry;       // of the mask; that of the offset is twice this
  int64_t column;      // within the pixel's patch for its group
  int64_t group, count;

  T weight(int k) const { return factor * (k & 2 ? down : 1 - down) * (k & 1 ? right : 1 - right); }
};

template <class T>
class Deformable final : public Kernel {
 public:
  explicit Deformable(const Deformation& d)
      : d_(d),
        taps_(d.kernel[0] * d.kernel[1]),
        plane_(d.output_size[0] * d.output_size[1]),
        pixels_(d.batch * plane_),
        depth_(taps_ * d.channels / d.groups),
        zeros_(d.channels) {}

  int64_t cost() const override { return 8 * pixels_ * taps_ * d_.channels; }

  void run(Arguments arguments) const override {
    if (d_.pass == DeformationPass::Convolve) return convolve(arguments);
    if (d_.pass == DeformationPass::Scatter) return scatter(arguments);
    parallel_for(pixels_, kGrain / (taps_ * d_.channels) + 1, [&](int64_t begin, int64_t end) {
      if (d_.pass == DeformationPass::Slopes) return slopes(arguments, begin, end);
      gather(arguments, begin, end, arguments[3].as<T>() + begin * depth_, pixels_ * depth_);
    });
  }

 private:
  // Calls f(sample) for the channels [first, last) of every tap of one output pixel.
  template <class F>
  DANLU_INLINE void each_sample(Arguments arguments, int64_t pixel, int64_t first, int64_t last, F f) const {
    const T *offset = arguments[1].as<const T>(), *mask = arguments[2].as<const T>();
    const auto [height, width] = d_.size;
    const int64_t per_group = d_.channels / d_.groups, per_offset = d_.channels / d_.offset_groups;
    const int64_t top = pixel % plane_ / d_.output_size[1] * d_.stride[0] - d_.padding[0];
    const int64_t left = pixel % d_.output_size[1] * d_.stride[1] - d_.padding[1], image = pixel / plane_;
    Sample<T> s;
    for (int64_t channel = first; channel < last; channel += s.count) {
      const int64_t offset_group = channel / per_offset;
      s.group = channel / per_group;
      s.count = std::min({last, (s.group + 1) * per_group, (offset_group + 1) * per_offset}) - channel;
      s.entry = (pixel * d_.offset_groups + offset_group) * taps_, s.column = channel - s.group * per_group;
      for (int64_t i = 0; i < d_.kernel[0]; ++i) {
        for (int64_t j = 0; j < d_.kernel[1]; ++j, ++s.entry, s.column += per_group) {
          const int64_t y = locate(T(top + i * d_.dilation[0]) + offset[2 * s.entry], height, s.down);
          const int64_t x = locate(T(left + j * d_.dilation[1]) + offset[2 * s.entry + 1], width, s.right);
          s.factor = mask ? mask[s.entry] : 1;
          for (int k = 0; k < 4; ++k) {
            const int64_t row = y + k / 2, column = x + k % 2;
            const bool inside = row >= 0 && row < height && column >= 0 && column < width;
            s.corners[k] = inside ? ((image * height + row) * width + column) * d_.channels + channel : -1;
          }
          f(s);
        }
      }
    }
  }

  // The pixel before `place`, and the distance from it. NaN lies outside, and stays in the distance.
  static int64_t locate(T place, int64_t size, T& distance) {
    const T near = std::clamp<T>(place, -2, size), before = std::floor(near);
    distance = near - before;
    return near == near ? static_cast<int64_t>(before) : -2;
  }

  const T* corner(const T* x, const Sample<T>& s, int k) const {
    return s.corners[k] < 0 ? zeros_.data() : x + s.corners[k];
  }

  void gather(Arguments arguments, int64_t begin, int64_t end, T* patches, int64_t group_stride) const {
    const T* x = arguments[0].as<const T>();
    for (int64_t pixel = begin; pixel < end; ++pixel, patches += depth_) {
      each_sample(arguments, pixel, 0, d_.channels, [&](const Sample<T>& s) DANLU_ALWAYS {
        const T *a = corner(x, s, 0), *b = corner(x, s, 1), *c = corner(x, s, 2), *d = corner(x, s, 3);
        const T wa = s.weight(0), wb = s.weight(1), wc = s.weight(2), wd = s.weight(3);
        T* target = patches + s.group * group_stride + s.column;
        if (s.count == 1) return void(*target = wa * *a + wb * *b + wc * *c + wd * *d);
        for_each_vector<T>(s.count, [&](int64_t i, int64_t n) DANLU_ALWAYS {
          write(target + i, wa * read(a + i, n) + wb * read(b + i, n) + wc * read(c + i, n) + wd * read(d + i, n), n);
        });
      });
    }
  }

  void convolve(Arguments arguments) const {
    const T *weight = arguments[3].as<const T>(), *bias = arguments[4].as<const T>();
    const int64_t outputs = d_.outputs / d_.groups, patch = depth_ * d_.groups;
    const int64_t rows = std::clamp<int64_t>(kTileBytes / (patch * sizeof(T)) / 24 * 24, 48, 240);
    const int64_t packed_size = outputs > 4 ? products::packed_size<T>(depth_, outputs) : 0;
    const auto matrix = [&](int64_t g) { return products::Matrix<T>{weight + g * outputs * depth_, 1, depth_}; };
    const Scratch<T> packed(d_.groups * packed_size + 1);
    for (int64_t g = 0; packed_size && g < d_.groups; ++g) {
      products::pack_operand<T>(&packed[g * packed_size], matrix(g), depth_, outputs);
    }
    parallel_for(pixels_, 4 * kGrain / (patch * (outputs / 16 + 1)) + 1, [&](int64_t begin, int64_t end) {
      const Scratch<T> patches(rows * patch);
      for (int64_t pixel = begin; pixel < end; pixel += rows) {
        const int64_t count = std::min(rows, end - pixel);
        gather(arguments, pixel, pixel + count, patches.data(), rows * depth_);
        for (int64_t g = 0; g < d_.groups; ++g) {
          T* y = arguments[5].as<T>() + pixel * d_.outputs + g * outputs;
          products::multiply_serial<T>({count,
                                        outputs,
                                        depth_,
                                        {&patches[g * rows * depth_], depth_, 1},
                                        matrix(g),
                                        y,
                                        d_.outputs,
                                        false,
                                        {bias ? bias + g * outputs : nullptr},
                                        packed_size ? &packed[g * packed_size] : nullptr});
        }
      }
    });
  }

  // A thread owns whole cache lines of channels, since any tap may land on any pixel.
  void scatter(Arguments arguments) const {
    constexpr int64_t kLine = 64 / sizeof(T);
    const int64_t lines = (d_.channels + kLine - 1) / kLine, image_size = d_.size[0] * d_.size[1] * d_.channels;
    T* x = arguments[3].as<T>();
    parallel_for(d_.batch * image_size, 2 * kGrain,
                 [&](int64_t begin, int64_t end) { std::fill(x + begin, x + end, 0); });
    parallel_for(d_.batch * lines, kGrain / (plane_ * taps_ * kLine) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin / lines; image * lines < end; ++image) {
        const int64_t first = std::max<int64_t>(begin - image * lines, 0) * kLine;
        const int64_t last = std::min((end - image * lines) * kLine, d_.channels);
        for (int64_t pixel = image * plane_; pixel < (image + 1) * plane_; ++pixel) {
          each_sample(arguments, pixel, first, last, [&](const Sample<T>& s) DANLU_ALWAYS {
            const T* source = arguments[0].as<const T>() + (s.group * pixels_ + pixel) * depth_ + s.column;
            for (int k = 0; k < 4; ++k) {
              if (s.corners[k] < 0) continue;
              T *target = x + s.corners[k], weight = s.weight(k);
              int64_t i = 0;
              for (; i + kLanes<T> <= s.count; i += kLanes<T>)
                store(target + i, load(target + i) + weight * load(source + i));
              for (; i < s.count; ++i) target[i] += weight * source[i];
            }
          });
        }
      }
    });
  }

  // All three derivatives follow from the products of the patch's gradient with the four corners.
  void slopes(Arguments arguments, int64_t begin, int64_t end) const {
    const T* x = arguments[0].as<const T>();
    T *offset = arguments[4].as<T>(), *mask = arguments[5].as<T>();
    const int64_t entries = d_.offset_groups * taps_;
    std::fill(offset + 2 * begin * entries, offset + 2 * end * entries, 0);
    std::fill(mask + begin * entries, mask + end * entries, 0);
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      each_sample(arguments, pixel, 0, d_.channels, [&](const Sample<T>& s) DANLU_ALWAYS {
        const T* g = arguments[3].as<const T>() + (s.group * pixels_ + pixel) * depth_ + s.column;
        const T* corners[] = {corner(x, s, 0), corner(x, s, 1), corner(x, s, 2), corner(x, s, 3)};
        Vec<T> sums[4] = {};
        for_each_vector<T>(s.count, [&](int64_t i, int64_t n) DANLU_ALWAYS {
          for (int k = 0; k < 4; ++k) sums[k] += read(g + i, n) * read(corners[k] + i, n);
        });
        const auto upper = sums[0] + s.right * (sums[1] - sums[0]), lower = sums[2] + s.right * (sums[3] - sums[2]);
        offset[2 * s.entry] += s.factor * reduce_sum(lower - upper);
        offset[2 * s.entry + 1] +=
            s.factor * reduce_sum((1 - s.down) * (sums[1] - sums[0]) + s.down * (sums[3] - sums[2]));
        mask[s.entry] += reduce_sum(upper + s.down * (lower - upper));
      });
    }
  }

  Deformation d_;
  int64_t taps_, plane_, pixels_, depth_;  // depth: the length of a patch for one group
  std::vector<T> zeros_;                   // stands for a pixel outside the image
};

}  // namespace

KernelPtr make_deformation(const Deformation& deformation) {
  if (deformation.dtype == Dtype::Float32) return std::make_unique<Deformable<float>>(deformation);
  return deformation.dtype == Dtype::Float64 ? std::make_unique<Deformable<double>>(deformation) : nullptr;
}

}  // namespace danlu
