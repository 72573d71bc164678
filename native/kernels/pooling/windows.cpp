// Every loop runs with channels in the lanes of a vector, so the shape of a window never matters. Channels-first
// tensors get there by transposing one vector's worth of planes at a time.
#include <algorithm>

#include "kernels/pooling.h"
#include "kernels/transposing.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"
#include "simd/math.h"

namespace danlu {
namespace {

using namespace simd;

// Elements read that are worth a thread.
constexpr int64_t kGrain = 1 << 17;
// Transposing pays from this many planes on, and while the transposed planes stay near the processor.
constexpr int64_t kFewestTransposed = 3, kMostTransposedBytes = 16 << 20;

// One window along one axis, without its padding: `count` elements from `start`, a dilation apart.
struct Extent {
  int64_t start, count, divisor;
};

DANLU_INLINE Extent extent_of(const PoolingAxis& axis, int64_t output) {
  if (axis.kernel == 0) {
    const int64_t start = output * axis.size / axis.outputs;
    const int64_t count = ((output + 1) * axis.size + axis.outputs - 1) / axis.outputs - start;
    return {start, count, count};
  }
  const int64_t origin = output * axis.stride - axis.padding, step = axis.dilation;
  int64_t start = origin, count = axis.kernel;
  if (origin < 0 || origin + (count - 1) * step >= axis.size) {
    if (origin < 0) start = (origin % step + step) % step;
    count = (std::min(origin + count * step, axis.size) - start + step - 1) / step;
    if (count <= 0) start = count = 0;
  }
  if (axis.divisor) return {start, count, axis.divisor};
  return {start, count, axis.count_padding ? std::min(axis.kernel, axis.size + axis.padding - origin) : count};
}

// Walks over output pixels. A window is its first input pixel and the distances from there to each of its taps, which
// are listed again only when the padding cuts the window differently.
class Windows {
 public:
  Windows(const std::array<PoolingAxis, 3>& axes, int64_t most_taps, int64_t pixel) : axes_(axes), taps_(most_taps) {
    at_[2] = pixel % axes[2].outputs;
    at_[1] = pixel / axes[2].outputs % axes[1].outputs;
    at_[0] = pixel / axes[2].outputs / axes[1].outputs;
    enter_row();
    const PoolingAxis& axis = axes[2];
    if (const int64_t room = axis.size + axis.padding - (axis.kernel - 1) * axis.dilation; axis.kernel && room > 0) {
      first_inner_ = (axis.padding + axis.stride - 1) / axis.stride;
      end_inner_ = std::min(axis.outputs, (room + axis.stride - 1) / axis.stride);
    }
  }

  struct Placed {
    std::span<const int64_t> taps;
    int64_t first, divisor;
  };

  // Passes over the windows, `most` at most, that follow the last one in its row and differ only by a stride each.
  DANLU_INLINE int64_t skip_alike(int64_t most) {
    const int64_t count = at_[2] > first_inner_ ? std::clamp<int64_t>(end_inner_ - at_[2], 0, most) : 0;
    at_[2] += count;
    return count;
  }

  DANLU_INLINE Placed next() {
    if (at_[2] == axes_[2].outputs) {
      at_[2] = 0;
      if (++at_[1] == axes_[1].outputs) at_[1] = 0, ++at_[0];
      enter_row();
    }
    const Extent width = extent_of(axes_[2], at_[2]++);
    if (width.count != listed_width_) list_taps(width.count);
    return {{taps_.data(), tap_count_}, row_first_ + width.start, row_divisor_ * width.divisor};
  }

 private:
  __attribute__((noinline)) void enter_row() {
    const Extent depth = extent_of(axes_[0], at_[0]), height = extent_of(axes_[1], at_[1]);
    row_first_ = (depth.start * axes_[1].size + height.start) * axes_[2].size;
    row_divisor_ = depth.divisor * height.divisor;
    if (depth.count != depth_ || height.count != height_) listed_width_ = -1;
    depth_ = depth.count, height_ = height.count;
  }

  __attribute__((noinline)) void list_taps(int64_t width) {
    int64_t* tap = taps_.data();
    for (int64_t d = 0; d < depth_; ++d) {
      for (int64_t h = 0; h < height_; ++h) {
        const int64_t row = (d * axes_[0].dilation * axes_[1].size + h * axes_[1].dilation) * axes_[2].size;
        for (int64_t w = 0; w < width; ++w) *tap++ = row + w * axes_[2].dilation;
      }
    }
    tap_count_ = tap - taps_.data();
    listed_width_ = width;
  }

  const std::array<PoolingAxis, 3>& axes_;
  Scratch<int64_t> taps_;
  size_t tap_count_ = 0;
  int64_t at_[3], depth_ = -1, height_ = -1, listed_width_ = -1;
  int64_t row_first_, row_divisor_;
  int64_t first_inner_ = 0, end_inner_ = 0;  // the windows of a row that no padding cuts
};

// What does not depend on the dtype.
class PoolingBase : public Kernel {
 public:
  explicit PoolingBase(const Pooling& pooling) : p_(pooling) {
    for (const PoolingAxis& axis : p_.axes) {
      int64_t end = 0, taps = 0, longest = 0;
      for (int64_t i = 0; i < axis.outputs; ++i) {
        const Extent extent = extent_of(axis, i);
        if (extent.count == 0) continue;
        disjoint_ &= extent.start >= end;
        end = extent.start + (extent.count - 1) * axis.dilation + 1;
        if (extent.start < 0 || end > axis.size) throw std::invalid_argument("pooling: a window leaves the input.");
        taps += extent.count;
        longest = std::max(longest, extent.count);
      }
      inputs_ *= axis.size;
      outputs_ *= axis.outputs;
      all_taps_ *= taps;
      most_taps_ *= longest;
    }
  }

  int64_t cost() const override { return p_.batch * p_.channels * (all_taps_ + outputs_); }

 protected:
  Pooling p_;
  int64_t inputs_ = 1, outputs_ = 1, all_taps_ = 1;  // of one channel
  int64_t most_taps_ = 1;                            // of one window
  bool disjoint_ = true;
};

template <class S>
class PoolingKernel : public PoolingBase {
  using T = Compute<S>;
  using V = Vec<T>;
  static constexpr int64_t kWidth = kLanes<T>;

  // Some channels of one image, each pixel `stride` elements after the last.
  struct Slab {
    S* fine;    // x
    S* coarse;  // y or dy
    S* dx;
    int64_t channels, stride;
    int64_t* indices;
    int64_t index_pixel_stride, index_channel_stride;
  };

  // One window of one vector of channels.
  struct Window : Windows::Placed {
    int64_t pixel, channel, count;
    int64_t fine, coarse;  // offsets into a slab
  };

 public:
  using PoolingBase::PoolingBase;

  void run(Arguments arguments) const override {
    if (p_.batch * p_.channels == 0 || inputs_ + outputs_ == 0) return;
    Slab all{};
    switch (p_.pass) {
      case PoolingPass::MaxIndices:
        all.fine = arguments[0].as<S>(), all.indices = arguments[1].as<int64_t>();
        break;
      case PoolingPass::MaxBackward:
        all.coarse = arguments[0].as<S>(), all.fine = arguments[1].as<S>(), all.dx = arguments[2].as<S>();
        break;
      case PoolingPass::AverageBackward:
        all.coarse = arguments[0].as<S>(), all.dx = arguments[1].as<S>();
        break;
      default:
        all.fine = arguments[0].as<S>(), all.coarse = arguments[1].as<S>();
    }
    const int64_t planes = p_.batch * p_.channels;
    const bool transposing = planes >= kFewestTransposed && (inputs_ + outputs_) * kVectorBytes <= kMostTransposedBytes;
    if (p_.channels_last) {
      run_channels_last(all, p_.batch, p_.channels);
    } else if (p_.pass == PoolingPass::Max && has_short_runs()) {
      parallel_for(planes, grain_of(inputs_), [&](int64_t begin, int64_t end) { pool_runs(all, begin, end); });
    } else if (transposing) {
      const int64_t blocks = (planes + kWidth - 1) / kWidth;
      parallel_for(blocks, grain_of(kWidth * (inputs_ + all_taps_)), [&](int64_t begin, int64_t end) {
        run_transposed(all, begin * kWidth, std::min(planes, end * kWidth));
      });
    } else {
      run_channels_last(all, planes, 1);
    }
  }

 private:
  static int64_t grain_of(int64_t work) { return kGrain / std::max<int64_t>(work, 1) + 1; }

  // The part of `all` that starts so many elements into the fine and into the coarse tensors.
  static Slab part_of(Slab all, int64_t fine, int64_t coarse) {
    if (all.fine) all.fine += fine;
    if (all.dx) all.dx += fine;
    if (all.coarse) all.coarse += coarse;
    if (all.indices) all.indices += coarse;
    return all;
  }

  // Forward, threads share the output pixels. Backward, windows may overlap, so they share images and channels.
  void run_channels_last(Slab all, int64_t images, int64_t channels) const {
    all.channels = all.stride = all.index_pixel_stride = channels;
    all.index_channel_stride = 1;
    const int64_t units = all.dx ? (channels + kWidth - 1) / kWidth : outputs_;
    if (units == 0) return;
    const int64_t work = std::max(channels, kWidth) * (all_taps_ + outputs_) / units;
    parallel_for(images * units, grain_of(work), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin / units; image * units < end; ++image) {
        const int64_t from = std::max<int64_t>(begin - image * units, 0), to = std::min(end - image * units, units);
        Slab slab = part_of(all, image * inputs_ * channels, image * outputs_ * channels);
        if (all.dx) {
          slab = part_of(slab, from * kWidth, from * kWidth);
          slab.channels = std::min(to * kWidth, channels) - from * kWidth;
          pool(slab, 0, outputs_);
        } else {
          pool(slab, from, to);
        }
      }
    });
  }

  // Whether planes are single lines, cut into windows of a few neighbours.
  bool has_short_runs() const {
    const PoolingAxis& axis = p_.axes[2];
    return inputs_ == axis.size && outputs_ == axis.outputs && outputs_ >= kWidth && axis.kernel >= 2 &&
           axis.kernel <= 4 && axis.stride == axis.kernel && axis.dilation == 1 && axis.padding == 0 &&
           all_taps_ == outputs_ * axis.kernel;
  }

  // A line is dealt out to one row for each tap, so that vectors can run along it.
  void pool_runs(const Slab& all, int64_t begin, int64_t end) const {
    constexpr int64_t most = 512;
    const int64_t taps = p_.axes[2].kernel;
    S rows[4 * most];
    for (int64_t plane = begin; plane < end; ++plane) {
      for (int64_t first = 0; first < outputs_; first += most) {
        const int64_t length = std::min(most, outputs_ - first);
        S* target = all.coarse + plane * outputs_ + first;
        copy_transposed(all.fine + plane * inputs_ + first * taps, taps, rows, most, taps, length);
        for_each_vector<T>(length, [&](int64_t i, int64_t count) DANLU_ALWAYS {
          V best = read(rows + i, count);
          for (int64_t tap = 1; tap < taps; ++tap) best = max(best, read(rows + tap * most + i, count));
          write(target + i, best, count);
        });
      }
    }
  }

  void run_transposed(const Slab& all, int64_t begin, int64_t end) const {
    Scratch<S> fine(all.fine ? inputs_ * kWidth : 0), dx(all.dx ? inputs_ * kWidth : 0), coarse(outputs_ * kWidth);
    for (int64_t plane = begin; plane < end; plane += kWidth) {
      const int64_t planes = std::min(kWidth, end - plane);
      const Slab source = part_of(all, plane * inputs_, plane * outputs_);
      if (all.fine) interleave(fine.data(), source.fine, planes, inputs_);
      if (all.dx) interleave(coarse.data(), source.coarse, planes, outputs_);
      pool({fine.data(), coarse.data(), dx.data(), all.indices ? planes : kWidth, kWidth, source.indices, 1, outputs_},
           0, outputs_);
      if (all.dx) {
        separate(source.dx, dx.data(), planes, inputs_);
      } else if (all.coarse) {
        separate(source.coarse, coarse.data(), planes, outputs_);
      }
    }
  }

  // (planes, pixels) to (pixels, kWidth). The lanes without a plane are zero.
  static void interleave(S* target, const S* source, int64_t planes, int64_t pixels) {
    if (planes < kWidth) std::memset(target, 0, pixels * kWidth * sizeof(S));
    copy_transposed(source, pixels, target, kWidth, pixels, planes);
  }

  static void separate(S* target, const S* source, int64_t planes, int64_t pixels) {
    copy_transposed(source, kWidth, target, pixels, planes, pixels);
  }

  // Calls f(window) for each vector of channels of each pixel.
  template <class F>
  __attribute__((noinline)) void for_each_window(const Slab slab, int64_t begin, int64_t end, F f) const {
    if (begin == end) return;
    Windows windows(p_.axes, most_taps_, begin);
    const int64_t stride = p_.axes[2].stride;
    for (int64_t pixel = begin; pixel < end;) {
      Windows::Placed placed = windows.next();
      for (const int64_t last = pixel + windows.skip_alike(end - pixel - 1); pixel <= last;
           ++pixel, placed.first += stride) {
        for_each_vector<T>(slab.channels, [&](int64_t channel, int64_t count) DANLU_ALWAYS {
          f(Window{placed, pixel, channel, count, placed.first * slab.stride + channel, pixel * slab.stride + channel});
        });
      }
    }
  }

  // The number of the tap that holds the first maximum, or the last NaN.
  static DANLU_INLINE Mask<T> best_tap(const Slab& slab, const Window& w) {
    V best = broadcast(-kInfinity<T>);
    Mask<T> found{}, number{};
    for (int64_t tap : w.taps) {
      const V x = read(slab.fine + w.fine + tap * slab.stride, w.count);
      found = x > best ? number : found;
      found = x != x ? number : found;
      best = max(x, best);
      number += 1;
    }
    return found;
  }

  // Stores where windows are disjoint: loading what a partial store has just written would stall.
  static DANLU_INLINE void contribute(S* target, V v, int64_t count, bool disjoint) {
    write(target, disjoint ? v : v + read(target, count), count);
  }

  void clear_gradient(const Slab& slab) const {
    if (disjoint_ && all_taps_ == inputs_) return;
    const int64_t runs = slab.channels == slab.stride ? 1 : inputs_, length = slab.channels * (runs == 1 ? inputs_ : 1);
    for (int64_t run = 0; run < runs; ++run) std::memset(slab.dx + run * slab.stride, 0, length * sizeof(S));
  }

  void pool(const Slab slab, int64_t begin, int64_t end) const {
    const bool disjoint = disjoint_;
    switch (p_.pass) {
      case PoolingPass::Max:
        return for_each_window(slab, begin, end, [=](const Window& w) DANLU_ALWAYS {
          V best = broadcast(-kInfinity<T>);
          for (int64_t tap : w.taps) best = max(best, read(slab.fine + w.fine + tap * slab.stride, w.count));
          write(slab.coarse + w.coarse, best, w.count);
        });
      case PoolingPass::MaxIndices:
        return for_each_window(slab, begin, end, [=](const Window& w) DANLU_ALWAYS {
          const Mask<T> found = best_tap(slab, w);
          int64_t* target = slab.indices + w.pixel * slab.index_pixel_stride + w.channel * slab.index_channel_stride;
          for (int64_t lane = 0; lane < w.count; ++lane) {
            target[lane * slab.index_channel_stride] = w.taps.empty() ? 0 : w.first + w.taps[found[lane]];
          }
        });
      case PoolingPass::MaxBackward:
        clear_gradient(slab);
        return for_each_window(slab, begin, end, [=](const Window& w) DANLU_ALWAYS {
          const V dy = read(slab.coarse + w.coarse, w.count);
          Mask<T> ahead = best_tap(slab, w);
          for (int64_t tap : w.taps) {
            contribute(slab.dx + w.fine + tap * slab.stride, ahead == 0 ? dy : V{}, w.count, disjoint);
            ahead -= 1;
          }
        });
      case PoolingPass::Average:
        return for_each_window(slab, begin, end, [=](const Window& w) DANLU_ALWAYS {
          constexpr size_t kRun = 256;  // Summing in two levels keeps a large window accurate.
          V total{};
          for (size_t start = 0; start < w.taps.size(); start += kRun) {
            V sum{};
            for (int64_t tap : w.taps.subspan(start, std::min(kRun, w.taps.size() - start))) {
              sum += read(slab.fine + w.fine + tap * slab.stride, w.count);
            }
            total += sum;
          }
          write(slab.coarse + w.coarse, total / static_cast<T>(w.divisor), w.count);
        });
      case PoolingPass::AverageBackward:
        clear_gradient(slab);
        return for_each_window(slab, begin, end, [=](const Window& w) DANLU_ALWAYS {
          const V share = read(slab.coarse + w.coarse, w.count) / static_cast<T>(w.divisor);
          for (int64_t tap : w.taps) contribute(slab.dx + w.fine + tap * slab.stride, share, w.count, disjoint);
        });
    }
  }
};

}  // namespace

KernelPtr make_pooling(const Pooling& pooling) { return make_for_floats<PoolingKernel>(pooling.dtype, pooling); }

}  // namespace danlu
