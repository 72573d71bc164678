// Convolution with one channel in each group: nothing is summed across channels, so each lane is a group of its own.
// Groups of 2, 4 or 8 channels take as many rounds of that. In round i, source channel c meets target channel c xor i.
#include "kernels/convolution/methods.h"

namespace danlu::convolution {
namespace {

constexpr int kWidestGroup = 8;
constexpr int64_t kSliceBytes = 96 << 10;  // of pixels whose regions are finished together

// Lane l takes lane l xor `bits`.
template <int Bit = 1, class V>
DANLU_INLINE V exchange(V v, int64_t bits) {
  if constexpr (Bit >= std::min(simd::kLanesOf<V>, kWidestGroup)) {
    return v;
  } else {
    const auto swapped = [&]<int... I>(std::integer_sequence<int, I...>)
                             DANLU_ALWAYS { return __builtin_shufflevector(v, v, (I ^ Bit)...); };
    return exchange<2 * Bit>(bits & Bit ? swapped(std::make_integer_sequence<int, simd::kLanesOf<V>>{}) : v, bits);
  }
}

template <class T>
class DepthwiseKernel : public SweepKernel {
 public:
  using SweepKernel::SweepKernel;

 protected:
  int64_t threads() const { return threads_for(4 * sweep_.multiply_adds); }  // Each multiply-add needs a load.

  // A slice holds whole images if they are small, so that all its regions read the same ones.
  int64_t slices(int64_t threads) const {
    const int64_t wanted = ceil_div(sweep_.pixels() * channels_ * sizeof(T), kSliceBytes);
    return round_up(std::min(wanted, ceil_div(sweep_.pixels(), 128)), threads);
  }

  // Calls f(place in the packed weight, place in the weight) for each entry.
  template <class F>
  void each_entry(F f) const {
    const Sweep& s = sweep_;
    for (int64_t round = 0; round < rounds_; ++round) {
      for (int64_t c = 0; c < channels_; ++c) {
        const int64_t source = c & (rounds_ - 1), filter = (c - source) * rounds_ * s.taps + source * s.weight_source +
                                                           (source ^ round) * s.weight_target;
        for (int64_t tap = 0; tap < s.taps; ++tap) f((round * s.taps + tap) * width_ + c, filter + tap);
      }
    }
  }

  int64_t channels_ = sweep_.source.channels, rounds_ = sweep_.source_channels;
  int64_t width_ = round_up(channels_, kLanes<T>);  // of a packed weight: [round][tap][width]
  int64_t round_size_ = sweep_.taps * width_;
};

template <class S>
class DepthwiseImages final : public Producing<DepthwiseKernel<Compute<S>>> {
  using T = Compute<S>;

 public:
  using Producing<DepthwiseKernel<T>>::Producing;

  void produce(Arguments arguments, const Finish& finish) const override {
    const Sweep& s = this->sweep_;
    const int64_t width = this->width_, threads = this->threads(), slices = this->slices(threads);
    const S* filters = arguments[1].as<S>();
    Scratch<T> weight(this->rounds_ * this->round_size_);
    if (this->rounds_ == 1) {
      pack_matrix<T, S>(weight.data(), width, {filters, 1, s.taps}, s.taps, s.groups);
    } else {
      fill_zeros(weight.data(), weight.size());
      this->each_entry([&](int64_t packed, int64_t entry) { weight[packed] = simd::read_one(filters + entry); });
    }
    parallel_for(slices, slices / threads, [&](int64_t begin, int64_t end) {
      Scratch<Block> taps(s.taps);
      for (int64_t slice = begin; slice < end; ++slice) {
        s.each_region(&Axis::segments, [&](const Region& region) {
          const Share share(s.batch * region.pixels(), slice, slices, kPixels);
          if (share.begin == share.end) return;
          s.list_taps(region, width, taps.data());
          const Work work{
              arguments,       weight.data(), {taps.data(), static_cast<size_t>(region.taps())}, region.spans[2].taps,
              Head<T>(finish), finish.tail};
          this->rounds_ > 1 ? walk<true>(work, region, share) : walk<false>(work, region, share);
        });
      }
    });
  }

 private:
  static constexpr int kPixels = 8;  // share each load of a weight
  using Sums = Vec<T>[kPixels];

  struct Work {
    Arguments arguments;
    const T* weight;
    std::span<const Block> taps;
    int64_t across;  // taps in one row of the kernel
    Head<T> head;
    const Tail* tail;
  };

  template <bool Grouped>
  void walk(const Work& work, const Region& region, Share share) const {
    const Sweep& s = this->sweep_;
    const Axis& axis = s.axes[2];
    const int64_t width = region.spans[2].size, step = axis.source_step * s.source.strides[2];
    const int64_t target_step = axis.target_step * s.target.strides[2];
    // Rows that fill their last group of pixels poorly are better served by groups that run on into the next row.
    const bool shares_loads =
        axis.tap_step == axis.source_step && work.across > 1 && 4 * width >= 3 * round_up(width, kPixels);
    const S* source = work.arguments[0].template as<S>();
    S *target = work.arguments[3].template as<S>(), *to[kPixels];
    Cursor cursor(s, region, share.begin);
    for (int64_t at = share.begin, x = at % width, count; at < share.end; at += count, x = (x + count) % width) {
      // The pixels that end a row are computed together with some that are done already.
      count = std::min({int64_t{kPixels}, width - x, share.end - at});
      const int64_t back = kPixels - count;
      if (shares_loads && back <= std::min(x, at - share.begin)) {
        const S* first = source + cursor.source - back * step;
        for (int p = 0; p < kPixels; ++p) to[p] = target + cursor.target + (p - back) * target_step;
        for (int64_t p = 0; p < count; ++p) cursor.advance();
        compute<Grouped>(work, to, [&](Sums& sums, const T* factors, int64_t c, int64_t lanes) DANLU_ALWAYS {
          for (const Block *tap = work.taps.data(), *end = tap + work.taps.size(); tap != end;) {
            int64_t left = work.across;
            for (; left > 4; left -= 3) add_run<3>(sums, first + c, step, factors, tap, lanes);
            left == 4   ? add_run<4>(sums, first + c, step, factors, tap, lanes)
            : left == 3 ? add_run<3>(sums, first + c, step, factors, tap, lanes)
                        : add_run<2>(sums, first + c, step, factors, tap, lanes);
          }
        });
        continue;
      }
      const S* from[kPixels];
      count = std::min<int64_t>(kPixels, share.end - at);
      for (int p = 0; p < kPixels; ++p) {  // At the end, the last pixel is repeated.
        from[p] = source + cursor.source, to[p] = target + cursor.target;
        if (at + p + 1 < share.end) cursor.advance();
      }
      compute<Grouped>(work, to, [&](Sums& sums, const T* factors, int64_t c, int64_t lanes) DANLU_ALWAYS {
        for (const Block& tap : work.taps) {
          const Vec<T> factor = simd::load(factors + tap.b);
          int64_t offset = tap.a + c;
          asm("" : "+r"(offset));  // One index for all pixels.
#pragma GCC unroll 8
          for (int p = 0; p < kPixels; ++p) sums[p] = simd::fma(simd::read(from[p] + offset, lanes), factor, sums[p]);
        }
      });
    }
  }

  // Adds the next `Taps` taps, which lie as far apart as the pixels do, and so share their loads.
  template <int Taps>
  static DANLU_INLINE void add_run(Sums& sums, const S* pixel, int64_t step, const T* weight, const Block*& tap,
                                   int64_t lanes) {
    Vec<T> factors[Taps];
    pixel += tap->a;
#pragma GCC unroll 4
    for (int t = 0; t < Taps; ++t) factors[t] = simd::load(weight + tap++->b);
#pragma GCC unroll 12
    for (int i = 0; i < kPixels + Taps - 1; ++i, pixel += step) {
      asm("" : "+r"(pixel));  // One pointer for all pixels.
      const Vec<T> value = simd::read(pixel, lanes);
#pragma GCC unroll 4
      for (int t = 0; t < Taps; ++t) {
        if (i >= t && i - t < kPixels) sums[i - t] = simd::fma(value, factors[t], sums[i - t]);
      }
    }
  }

  // All channels of the pixels `to`. `add_taps` adds one round for one vector of channels.
  template <bool Grouped, class AddTaps>
  DANLU_INLINE void compute(const Work& work, S* const* to, AddTaps add_taps) const {
    const S* bias = work.arguments[2].template as<S>();
    const int64_t rounds = Grouped ? this->rounds_ : 1;
    S* target = work.arguments[3].template as<S>();
    const bool finishes = !work.head.empty();
    int64_t offsets[kPixels];
    for (int p = 0; (finishes || work.tail) && p < kPixels; ++p) offsets[p] = to[p] - target;
    simd::for_each_vector<T>(this->channels_, [&](int64_t c, int64_t lanes) DANLU_ALWAYS {
      const Vec<T> start = bias ? simd::read(bias + c, lanes) : Vec<T>{};
      Sums sums;
#pragma GCC unroll 8
      for (Vec<T>& sum : sums) sum = start;
      for (int64_t round = 0; round < rounds; ++round) {
        add_taps(sums, work.weight + round * this->round_size_ + c, c, lanes);
#pragma GCC unroll 8
        for (Vec<T>& sum : sums) sum = exchange(sum, (round ^ (round + 1)) & (rounds - 1));
      }
      if constexpr (!kNarrow<S>) {
        if (finishes) {
          Sums values;  // A copy, so that the sums need no address.
#pragma GCC unroll 8
          for (int p = 0; p < kPixels; ++p) values[p] = sums[p];
          return work.head.store(values, offsets, target, c, lanes);
        }
      }
#pragma GCC unroll 8
      for (int p = 0; p < kPixels; ++p) simd::write(to[p] + c, sums[p], lanes);
    });
    if (work.tail) finish_pixels(*work.tail, offsets);
  }

  // Neighbours go together, and a pixel that is repeated only once.
  void finish_pixels(const Tail& tail, const int64_t* offsets) const {
    const int64_t channels = this->channels_;
    for (int p = 0, run; p < kPixels && (p == 0 || offsets[p] != offsets[p - 1]); p += run) {
      for (run = 1; p + run < kPixels && offsets[p + run] == offsets[p] + run * channels;) ++run;
      tail.apply(offsets[p], 0, channels, run, channels);
    }
  }
};

template <class S>
class DepthwiseWeight final : public DepthwiseKernel<Compute<S>> {
  using T = Compute<S>;

 public:
  using DepthwiseKernel<T>::DepthwiseKernel;

  void run(Arguments arguments) const override {
    const Sweep& s = this->sweep_;
    const int64_t width = this->width_, parts = this->threads(), slices = this->slices(parts),
                  size = this->rounds_ * this->round_size_;
    Scratch<T> sums(size);
    const PartialSums<T> partial(sums.data(), size, parts);
    run_tasks(parts, parts, [&](int64_t part) {
      Scratch<Block> taps(s.taps);
      fill_zeros(partial.part(part), size);
      for (int64_t slice = part * slices / parts; slice < (part + 1) * slices / parts; ++slice) {
        s.each_region(&Axis::segments, [&](const Region& region) {
          const Share share(s.batch * region.pixels(), slice, slices, kPixels / 2);
          if (share.begin == share.end) return;
          s.list_taps(region, width, taps.data());
          const auto loop =
              this->rounds_ > 1 ? &DepthwiseWeight::accumulate<true> : &DepthwiseWeight::accumulate<false>;
          (this->*loop)(arguments, partial.part(part), {taps.data(), static_cast<size_t>(region.taps())},
                        Cursor(s, region, share.begin), share.end - share.begin);
        });
      }
    });
    partial.finish();
    S* filters = arguments[2].as<S>();
    if (this->rounds_ == 1) return copy_matrix<S, T>(filters, s.taps, {sums.data(), 1, width}, s.groups, s.taps);
    this->each_entry([&](int64_t packed, int64_t entry) { write_one(filters + entry, sums[packed]); });
  }

 private:
  static constexpr int kTaps = 9;     // share each load of the output's gradient
  static constexpr int kPixels = 32;  // summed in registers

  template <bool Grouped>
  void accumulate(Arguments arguments, T* weight, std::span<const Block> taps, Cursor cursor, int64_t pixels) const {
    const S* output = arguments[0].as<S>();
    const int64_t tap_count = taps.size();
    for (; pixels > 0; pixels -= kPixels) {
      const int64_t count = std::min<int64_t>(pixels, kPixels);
      Block places[kPixels];
      for (int64_t p = 0; p < count; ++p, cursor.advance()) places[p] = {cursor.source, cursor.target};
      for (int64_t first = 0; first < tap_count; first += kTaps) {
        const S* from[kTaps];
        for (int t = 0; t < kTaps; ++t) from[t] = arguments[1].as<S>() + taps[std::min(first + t, tap_count - 1)].a;
        simd::for_each_vector<T>(this->channels_, [&](int64_t c, int64_t lanes) DANLU_ALWAYS {
          for (int64_t round = 0; round < (Grouped ? this->rounds_ : 1); ++round) {
            Vec<T> sums[kTaps] = {};
            for (int64_t p = 0; p < count; ++p) {
              Vec<T> factor = simd::read(output + places[p].b + c, lanes);
              if (round) factor = exchange(factor, round);
              int64_t at = places[p].a + c;
              asm("" : "+r"(at));  // One index for all taps.
              for (int t = 0; t < kTaps; ++t) sums[t] = simd::fma(simd::read(from[t] + at, lanes), factor, sums[t]);
            }
#pragma GCC unroll 16
            for (int t = 0; t < kTaps; ++t) {
              if (first + t >= tap_count) break;
              T* sum = weight + round * this->round_size_ + taps[first + t].b + c;
              simd::store(sum, simd::load(sum) + sums[t]);
            }
          }
        });
      }
    }
  }
};

}  // namespace

KernelPtr make_depthwise(const Convolution& c, Role role) {
  const int64_t group = c.input.channels / c.groups, lanes = c.dtype == Dtype::Float64 ? kLanes<double> : kLanes<float>;
  require(c.input.channels == c.output.channels && group <= kWidestGroup && lanes % group == 0,
          "convolution: the depthwise method takes groups of up to 8 channels, in and out, that divide a vector");
  require(channels_last(c.input) && channels_last(c.output),
          "convolution: the depthwise method takes channels-last images");
  return make_for<DepthwiseImages, DepthwiseWeight>(c, role);
}

}  // namespace danlu::convolution
