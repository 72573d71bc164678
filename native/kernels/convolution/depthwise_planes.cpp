// Depthwise convolution of contiguous planes, one plane at a time, with vectors along its rows.
//
// The source's plane is copied among the zeros of its padding. Where the convolution strides along a row, the input's
// columns are also sorted by their remainder, so that neighbouring outputs always meet neighbouring inputs.
#include "kernels/convolution/methods.h"
#include "kernels/transposing.h"

namespace danlu::convolution {
namespace {

// A plane as [depth][row][column % spread][column / spread], which starts `before` its first pixel.
struct Layout {
  Axes size, before;
  int64_t spread, pitch, row, slab, count;

  // The padding before a row is in whole spreads. A last vector may be read beyond the plane.
  Layout(const Axes& size, const Axes& least_before, const Axes& end, int64_t spread, int64_t lanes)
      : size(size), before{least_before[0], least_before[1], round_up(least_before[2], spread)}, spread(spread) {
    const auto extent = [&](int dim) { return before[dim] + std::max(size[dim], end[dim]); };
    pitch = ceil_div(extent(2), spread), row = pitch * spread, slab = extent(1) * row, count = extent(0) * slab + lanes;
  }

  int64_t at(int64_t d, int64_t h, int64_t w) const {
    w += before[2];
    return (d + before[0]) * slab + (h + before[1]) * row + w % spread * pitch + w / spread;
  }

  // Copies a dense plane in, or if `Out` back.
  template <bool Out, class T>
  void copy(T* staged, T* plane) const {
    const int64_t width = size[2], whole = width / spread;
    for (int64_t d = 0; d < size[0]; ++d, plane += size[1] * width) {
      T* first = staged + at(d, 0, 0);
      if (spread == 1) {
        Out ? copy_matrix<T>(plane, width, {first, row, 1}, size[1], width)
            : copy_matrix<T>(first, row, {plane, width, 1}, size[1], width);
        continue;
      }
      for (T *line = plane, *end = plane + size[1] * width; line < end; line += width, first += row) {
        Out ? copy_transposed(first, pitch, line, spread, whole, spread)
            : copy_transposed(line, spread, first, pitch, spread, whole);
        for (int64_t w = whole * spread, place = whole; w < width; ++w, place += pitch) {
          Out ? line[w] = first[place] : first[place] = line[w];
        }
      }
    }
  }
};

template <class T>
class PlanesKernel : public SweepKernel {
 public:
  using SweepKernel::SweepKernel;

 protected:
  // The padding that any phase reads.
  Layout source_layout() const {
    Axes before{}, end{};
    for (int dim = 0; dim < 3; ++dim) {
      const Axis& axis = sweep_.axes[dim];
      for (const Span& phase : axis.phases) {
        const int64_t last = phase.source + (phase.size - 1) * axis.source_step + (phase.taps - 1) * axis.tap_step;
        before[dim] = std::max(before[dim], -phase.source), end[dim] = std::max(end[dim], last + 1);
      }
    }
    return {sweep_.source.size, before, end, sweep_.axes[2].source_step, kLanes<T>};
  }

  // `a` is where the first pixel of a phase reads the source, and `b` the kernel's entry.
  std::vector<Block> taps_of(const Region& phase) const {
    std::vector<Block> taps(phase.taps());
    sweep_.list_taps(phase, 1, taps.data());
    const auto place = [&](int dim, int64_t t) { return phase.spans[dim].source + t * sweep_.axes[dim].tap_step; };
    const int64_t down = phase.spans[1].taps, across = phase.spans[2].taps;
    for (int64_t t = 0; t < phase.taps(); ++t) {
      taps[t].a = source_.at(place(0, t / across / down), place(1, t / across % down), place(2, t % across));
    }
    return taps;
  }

  // Calls f(how much further than the first it reads the source, where it starts in the target) for a phase's rows.
  template <class F>
  void each_row(const Region& phase, F f) const {
    const auto& [depth, down, across] = phase.spans;
    const auto& axes = sweep_.axes;
    for (int64_t d = 0; d < depth.size; ++d) {
      for (int64_t h = 0; h < down.size; ++h) {
        f(d * axes[0].source_step * source_.slab + h * axes[1].source_step * source_.row,
          target_.at(depth.target + d * axes[0].target_step, down.target + h * axes[1].target_step, across.target));
      }
    }
  }

  Scratch<T> zeroed_source() const {
    Scratch<T> staged(source_.count);
    fill_zeros(staged.data(), staged.size());
    return staged;
  }

  static T* plane_of(const Argument& tensor, const Images& images, int64_t image, int64_t channel) {
    return tensor.as<T>() + image * images.image_stride + channel * images.channel_stride;
  }

  int64_t grain(int64_t items) const { return std::max<int64_t>(items / threads_for(4 * sweep_.multiply_adds), 1); }

  Layout source_ = source_layout(), target_{sweep_.target.size, {}, {}, sweep_.axes[2].target_step, 0};
};

template <class T>
class PlanesImages final : public PlanesKernel<T> {
  static constexpr int64_t kTogether = 8, kWidth = kLanes<T>;  // vectors that share each weight
  static constexpr int64_t kStack = 7;                         // vectors above one another that share their loads

 public:
  PlanesImages(const Convolution& convolution, Role role) : PlanesKernel<T>(convolution, role) {
    this->sweep_.each_region(&Axis::phases, [&](const Region& region) {
      const int64_t width = region.spans[2].size;
      const int64_t height = region.spans[1].size, down = region.spans[1].taps;
      const Axis& axis = this->sweep_.axes[1];
      const bool stacks = axis.source_step == 1 && std::abs(axis.tap_step) == 1 && height >= kStack &&
                          (down == 3 || down == 5 || down == 7);
      Phase phase{this->taps_of(region), {}, std::min(width, kWidth), stacks ? down : 0};
      int64_t row = 0;
      this->each_row(region, [&](int64_t source, int64_t target) {
        // The last stack overlaps the one above it, and a row's last vector the one before it.
        const int64_t y = row++ % height;
        if (stacks && y != height - kStack && (y % kStack != 0 || y > height - kStack)) return;
        for (int64_t next = 0; next < width; next += kWidth) {
          const int64_t x = std::min(next, width - phase.lanes);
          phase.vectors.push_back({source + x, target + x});
        }
      });
      if (stacks) {
        phase.taps = by_columns(phase.taps, down, region.spans[2].taps, axis.tap_step < 0);
      } else {
        phase.vectors.resize(round_up(phase.vectors.size(), kTogether), Block(phase.vectors.back()));
      }
      phases_.push_back(std::move(phase));
    });
  }

  void run(Arguments arguments) const override {
    const Sweep& s = this->sweep_;
    const T* bias = arguments[2].as<T>();
    const bool sorted = this->target_.spread > 1;
    parallel_for(s.batch * s.groups, this->grain(s.batch * s.groups), [&](int64_t begin, int64_t end) {
      const Scratch<T> source = this->zeroed_source(), sums(sorted ? this->target_.count : 0);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t image = item / s.groups, c = item % s.groups;
        T* target = this->plane_of(arguments[3], s.target, image, c);
        this->source_.template copy<false>(source.data(), this->plane_of(arguments[0], s.source, image, c));
        for (const Phase& phase : phases_) {
          const auto loop = phase.down == 3   ? &PlanesImages::compute_stacks<3>
                            : phase.down == 5 ? &PlanesImages::compute_stacks<5>
                            : phase.down == 7 ? &PlanesImages::compute_stacks<7>
                                              : &PlanesImages::compute;
          (this->*loop)(phase, source.data(), arguments[1].as<T>() + c * s.taps, bias ? bias[c] : T{},
                        sorted ? sums.data() : target);
        }
        if (sorted) this->target_.template copy<true>(sums.data(), target);
      }
    });
  }

 private:
  struct Phase {
    std::vector<Block> taps, vectors;  // A vector's `a` is its place in the source, and `b` in the target.
    int64_t lanes;
    int64_t down;  // If not zero, each vector is the top of a stack, and the taps come in columns of this height.
  };

  // Each column from the top of the source down.
  static std::vector<Block> by_columns(const std::vector<Block>& taps, int64_t down, int64_t across, bool upwards) {
    std::vector<Block> columns(taps.size());
    for (int64_t t = 0; t < std::ssize(taps); ++t) {
      const int64_t slab = t / across / down, y = t / across % down, x = t % across;
      columns[(slab * across + x) * down + (upwards ? down - 1 - y : y)] = taps[t];
    }
    return columns;
  }

  // Loads are not aligned, so they cost more than products. Here each serves a whole column of taps.
  template <int Down>
  void compute_stacks(const Phase& phase, const T* source, const T* weight, T bias, T* target) const {
    const std::span<const Block> taps = phase.taps;
    const int64_t lanes = phase.lanes, row = this->source_.row;
    const int64_t target_row = this->sweep_.axes[1].target_step * this->target_.row;
    for (const Block top : phase.vectors) {
      Vec<T> sums[kStack];
#pragma GCC unroll 8
      for (Vec<T>& sum : sums) sum = simd::broadcast(bias);
      for (const Block *column = taps.data(), *end = column + taps.size(); column < end; column += Down) {
        Vec<T> factors[Down];
#pragma GCC unroll 8
        for (int t = 0; t < Down; ++t) factors[t] = simd::broadcast(weight[column[t].b]);
        const T* from = source + top.a + column->a;
#pragma GCC unroll 16
        for (int y = 0; y < kStack + Down - 1; ++y, from += row) {
          Vec<T> x = simd::load(from);
#if defined(__AVX2__)
          asm("" : "+v"(x));  // GCC would load it again for each product.
#endif
#pragma GCC unroll 8
          for (int t = 0; t < Down; ++t) {
            if (y - t >= 0 && y - t < kStack) sums[y - t] = simd::fma(x, factors[t], sums[y - t]);
          }
        }
      }
#pragma GCC unroll 8
      for (int y = 0; y < kStack; ++y) simd::write(target + top.b + y * target_row, sums[y], lanes);
    }
  }

  void compute(const Phase& phase, const T* source, const T* weight, T bias, T* target) const {
    const std::span<const Block> taps = phase.taps;
    const int64_t lanes = phase.lanes;
    for (const Block *own = phase.vectors.data(), *end = own + phase.vectors.size(); own < end; own += kTogether) {
      Vec<T> sums[kTogether];
      const T* from[kTogether];
#pragma GCC unroll 8
      for (int v = 0; v < kTogether; ++v) {
        sums[v] = simd::broadcast(bias), from[v] = source + own[v].a;
        asm("" : "+r"(from[v]));  // One index for all vectors.
      }
      for (const Block& tap : taps) {
        const Vec<T> factor = simd::broadcast(weight[tap.b]);
#pragma GCC unroll 8
        for (int v = 0; v < kTogether; ++v) sums[v] = simd::fma(simd::load(from[v] + tap.a), factor, sums[v]);
      }
#pragma GCC unroll 8
      for (int v = 0; v < kTogether; ++v) simd::write(target + own[v].b, sums[v], lanes);
    }
  }

  std::vector<Phase> phases_;
};

// A thread takes whole channels, and adds up their images in order.
template <class T>
class PlanesWeight final : public PlanesKernel<T> {
  static constexpr int64_t kTaps = 9, kWidth = kLanes<T>;  // taps that share each load of the output's gradient
  static constexpr int64_t kPixels = 4096;                 // summed in registers

 public:
  PlanesWeight(const Convolution& convolution, Role role) : PlanesKernel<T>(convolution, role) {
    this->sweep_.each_region(&Axis::phases, [&](const Region& only) {
      taps_ = this->taps_of(only);
      this->each_row(only, [&](int64_t source, int64_t target) { rows_.push_back({source, target}); });
    });
  }

  void run(Arguments arguments) const override {
    const Sweep& s = this->sweep_;
    const size_t height = ceil_div(kPixels, s.target.size[2]);
    parallel_for(s.groups, this->grain(s.groups), [&](int64_t begin, int64_t end) {
      const Scratch<T> source = this->zeroed_source();
      for (int64_t c = begin; c < end; ++c) {
        T* weight = arguments[2].as<T>() + c * s.taps;
        fill_zeros(weight, s.taps);
        for (int64_t image = 0; image < s.batch; ++image) {
          this->source_.template copy<false>(source.data(), this->plane_of(arguments[1], s.source, image, c));
          for (size_t row = 0; row < rows_.size(); row += height) {
            for (int64_t tap = 0; tap < s.taps; tap += kTaps) {
              add(weight, tap, source.data(), this->plane_of(arguments[0], s.target, image, c),
                  {&rows_[row], std::min(height, rows_.size() - row)});
            }
          }
        }
      }
    });
  }

 private:
  void add(T* weight, int64_t first, const T* source, const T* gradient, std::span<const Block> rows) const {
    const int64_t count = std::min<int64_t>(kTaps, taps_.size() - first), width = this->sweep_.target.size[2];
    const int64_t edge = width % kWidth, whole = width - edge;
    const T* from[kTaps];
    for (int t = 0; t < kTaps; ++t) from[t] = source + taps_[first + std::min<int64_t>(t, count - 1)].a;
    Vec<T> sums[kTaps] = {};
    for (const Block& row : rows) {
      const T* factors = gradient + row.b - row.a;
      int64_t at = row.a;
      for (const int64_t end = at + whole; at < end; at += kWidth) {
        asm("" : "+r"(at));  // One index for all taps.
        const Vec<T> factor = simd::load(factors + at);
#pragma GCC unroll 9
        for (int t = 0; t < kTaps; ++t) sums[t] = simd::fma(simd::load(from[t] + at), factor, sums[t]);
      }
      if (edge == 0) continue;
      // Both factors are cut, since even zero times an infinity would spoil the sum.
      const Vec<T> factor = simd::load_partial(factors + at, edge);
#pragma GCC unroll 9
      for (int t = 0; t < kTaps; ++t) sums[t] = simd::fma(simd::load_partial(from[t] + at, edge), factor, sums[t]);
    }
#pragma GCC unroll 9
    for (int t = 0; t < kTaps; ++t) {
      if (t < count) weight[taps_[first + t].b] += simd::reduce_sum(sums[t]);
    }
  }

  std::vector<Block> taps_, rows_;
};

}  // namespace

KernelPtr make_depthwise_planes(const Convolution& c, Role role) {
  require(c.dtype == Dtype::Float32 && c.input.channels == c.groups && c.output.channels == c.groups &&
              has_contiguous_planes(c.input) && has_contiguous_planes(c.output),
          "convolution: the method for planes takes contiguous ones of float32, with one channel in each group");
  if (role == Role::Weight) return std::make_unique<PlanesWeight<float>>(c, role);
  return std::make_unique<PlanesImages<float>>(c, role);
}

}  // namespace danlu::convolution
