// The weight's gradient as the microkernel sees it: a tile's rows are pairs of a tap and an input channel, its columns
// output channels, and its sum runs over pixels, region by region, so padding is never multiplied.
#include "kernels/convolution/methods.h"

namespace danlu::convolution {
namespace {

// `Source` is the type in which the source is stored.
template <class S, class Source>
class DirectWeight final : public SweepKernel {
  using T = Compute<S>;

 public:
  // Walking as the role Input does exchanges the parts of the input and the output.
  DirectWeight(const Convolution& convolution, bool mirrored)
      : SweepKernel(convolution, mirrored ? Role::Input : Role::Weight), mirrored_(mirrored) {}

  void run(Arguments arguments) const override {
    const Sweep& s = sweep_;
    const int64_t count = s.groups * s.weight_group;
    if (count == 0) return;
    const int64_t across = ceil_div(s.target_channels, width_), down = ceil_div(s.source_channels, height_);
    const int64_t threads =
        threads_for(1.0 * (s.pixels() + 16) * s.groups * across * width_ * s.source_channels * s.taps);
    const int64_t pieces = s.groups * across * down, parts = parts_to_balance(pieces, threads);
    S* weight = arguments[2].as<S>();
    const PartialSums<S> partial(weight, parts > 1 ? count : 0, parts);
    run_tasks(pieces * parts, threads, [&](int64_t task) {
      const int64_t part = task / pieces, group = task % pieces / down / across;
      const int64_t source = task % down * height_, target = task / down % across * width_;
      const int64_t channels = std::min(height_, s.source_channels - source);
      Scratch<T> sums(channels * s.taps * stride_);
      fill_zeros(sums.data(), sums.size());
      const Piece piece{
          arguments[mirrored_].as<S>() + (group * s.target_channels + target) * s.target.channel_stride,
          arguments[!mirrored_].as<Source>() + (group * s.source_channels + source) * s.source.channel_stride,
          sums.data(),
          channels,
          std::min(width_, s.target_channels - target),
          part,
          parts};
      if constexpr (std::is_same_v<S, Source>) {
        if (gathers_) sum_gathered(piece);
      }
      if constexpr (!kNarrow<Source>) {
        if (!gathers_) is_square(piece) ? sum_square(piece) : sum_in_place(piece);
      }
      const auto store = [&]<class Target>(Target* to) {
        to += group * s.weight_group + target * s.weight_target + source * s.weight_source;
        const int64_t joined = mirrored_ ? 1 : channels;
        for (int64_t c = 0; c < channels; c += joined) {
          copy_matrix<Target, T>(to + c * s.weight_source, s.weight_target, {&sums[c * s.taps * stride_], 1, stride_},
                                 piece.columns, joined * s.taps);
        }
      };
      parts > 1 ? store(partial.part(part)) : store(weight);
    });
    partial.finish();
  }

 private:
  static constexpr int64_t kChunk = 256;  // pixels summed in registers

  // Some source channels by some target channels, and the part of the pixels to add to sums[channel][tap][stride_].
  struct Piece {
    const S* target;
    const Source* source;
    T* sums;
    int64_t channels, columns, part, parts;
  };

  // Copies a chunk of pixels, for each tap, so that the tiles read consecutive memory whatever the stride.
  void sum_gathered(const Piece& piece) const {
    constexpr int64_t panel = kPanel<T>;
    const int64_t most = kChunk / 2 * terms_per_word<S>();
    const Sweep& s = sweep_;
    const int64_t pitch = spread_over_sets<T>(piece.channels), columns = round_up(piece.columns, kLanes<T>);
    Scratch<Block> taps(s.taps);
    Scratch<T> left(words<S>(most) * pitch * s.taps), right(words<S>(most) * panel);
    int64_t from[kChunk], to[kChunk];
    Tile<T> tile;
    tile.a_step = pitch;
    tile.b_step = panel;
    tile.accumulate = true;
    tile.paired = paired<S>();
    s.each_region(&Axis::segments, [&](const Region& region) {
      const Share share(s.batch * region.pixels(), piece.part, piece.parts);
      if (region.taps() == 0 || share.begin == share.end) return;
      s.list_taps(region, stride_, taps.data());
      Cursor cursor(s, region, share.begin);
      const int64_t chunk = even_part(share.end - share.begin, most, 2), pairs = region.taps() * piece.channels;
      for (int64_t at = share.begin; at < share.end; at += chunk) {
        const int64_t count = std::min(chunk, share.end - at), depth = tile.depth = words<S>(count);
        for (int64_t i = 0; i < count; ++i, cursor.advance()) from[i] = cursor.source, to[i] = cursor.target;
        for (int64_t t = 0; t < region.taps(); ++t) {
          pack_gathered(&left[t * depth * pitch], pitch, piece.source + taps[t].a, from, count, piece.channels);
        }
        for (int64_t j = 0; j < columns; j += panel) {
          const int64_t width = std::min(panel, columns - j), height = even_part(pairs, tile_rows<T>(width));
          pack_gathered(right.data(), panel, piece.target + j, to, count, std::min(panel, piece.columns - j));
          tile.b = right.data();
          for (int64_t pair = 0, tap = 0, c = 0; pair < pairs; pair += height) {
            const int64_t rows = std::min(height, pairs - pair);
            for (int64_t r = 0; r < rows; ++r) {
              tile.a[r] = &left[tap * depth * pitch + c];
              tile.c[r] = piece.sums + taps[tap].b + c * s.taps * stride_ + j;
              if (++c == piece.channels) c = 0, ++tap;
            }
            multiply_tile(tile, rows, width);
          }
        }
      }
    });
  }

  bool is_square(const Piece& piece) const {
    return piece.channels == kLanes<T> && piece.columns == kLanes<T> && sweep_.source.channel_stride == 1 &&
           sweep_.target.channel_stride == 1;
  }

  // One vector of channels each way, as in a ResNeXt's groups. All the sums of a tap then fit in the registers.
  void sum_square(const Piece& piece) const {
    const Sweep& s = sweep_;
    Scratch<Block> taps(s.taps);
    int64_t from[kChunk];
    Vec<T> gradients[kChunk];
    s.each_region(&Axis::segments, [&](const Region& region) {
      const Share share(s.batch * region.pixels(), piece.part, piece.parts);
      if (region.taps() == 0 || share.begin == share.end) return;
      s.list_taps(region, stride_, taps.data());
      Cursor cursor(s, region, share.begin);
      const int64_t chunk = even_part(share.end - share.begin, kChunk / 2);
      for (int64_t at = share.begin; at < share.end; at += chunk) {
        const int64_t count = std::min(chunk, share.end - at);
        for (int64_t i = 0; i < count; ++i, cursor.advance()) {
          from[i] = cursor.source, gradients[i] = simd::read(piece.target + cursor.target, kLanes<T>);
        }
        for (const Block& tap : std::span(taps.data(), region.taps())) {
          Vec<T> sums[kLanes<T>] = {};
          for (int64_t i = 0; i < count; ++i) {
            const T* pixel = piece.source + tap.a + from[i];
#pragma GCC unroll 16
            for (int c = 0; c < kLanes<T>; ++c) sums[c] = simd::fma(simd::broadcast(pixel[c]), gradients[i], sums[c]);
          }
#pragma GCC unroll 16
          for (int c = 0; c < kLanes<T>; ++c) {
            T* total = piece.sums + tap.b + c * s.taps * stride_;
            simd::store(total, simd::load(total) + sums[c]);
          }
        }
      }
    });
  }

  // For few source channels, in any layout: each run of pixels along a row is one block of the tile.
  void sum_in_place(const Piece& piece) const {
    const Sweep& s = sweep_;
    Scratch<Block> taps(s.taps);
    Scratch<T> packed(kChunk * width_);
    Block runs[kChunk];
    Tile<T> tile;
    tile.a_step = s.axes[2].source_step * s.source.strides[2];
    const int64_t pixel_step = s.axes[2].target_step * s.target.strides[2];
    // The gradient is read where it lies if it looks packed already, or if too few tiles would share the copy.
    const bool in_place = !kNarrow<S> && s.target.channel_stride == 1 && piece.columns % kLanes<T> == 0 &&
                          (pixel_step == width_ || s.taps * piece.channels <= 4 * kMaxRows);
    tile.b = in_place ? reinterpret_cast<const T*>(piece.target) : packed.data();
    tile.b_step = in_place ? pixel_step : width_;
    tile.blocks = runs;
    tile.accumulate = true;
    const auto add_region = [&](const Region& region) {
      const int64_t pairs = region.taps() * piece.channels, height = even_part(pairs, tile_rows<T>(width_));
      const int64_t run = std::min(region.spans[2].size, kChunk);
      const Share share(s.batch * region.pixels() / run, piece.part, piece.parts);
      if (pairs == 0 || share.begin == share.end) return;
      s.list_taps(region, stride_, taps.data());
      Cursor cursor(s, region, share.begin, run);
      tile.depth = run;
      const int64_t chunk = even_part(share.end - share.begin, kChunk / run);
      for (int64_t at = share.begin; at < share.end; at += chunk) {
        tile.block_count = std::min(chunk, share.end - at);
        for (int64_t i = 0; i < tile.block_count; ++i, cursor.advance()) {
          runs[i] = {cursor.source, in_place ? cursor.target : i * run * width_};
          if (in_place) continue;
          pack_matrix<T, S>(&packed[runs[i].b], width_,
                            {piece.target + cursor.target, pixel_step, s.target.channel_stride}, run, piece.columns);
        }
        for (int64_t pair = 0, tap = 0, c = 0; pair < pairs; pair += height) {
          const int64_t rows = std::min(height, pairs - pair);
          for (int64_t r = 0; r < rows; ++r) {
            tile.a[r] = piece.source + taps[tap].a + c * s.source.channel_stride;
            tile.c[r] = piece.sums + taps[tap].b + c * s.taps * stride_;
            if (++c == piece.channels) c = 0, ++tap;
          }
          multiply_tile(tile, rows, round_up(piece.columns, kLanes<T>));
        }
      }
    };
    // A long row is cut into whole chunks and a rest.
    s.each_region(&Axis::segments, [&](Region region) {
      Span& row = region.spans[2];
      for (const int64_t size : {row.size / kChunk * kChunk, row.size % kChunk}) {
        if ((row.size = size) > 0) add_region(region);
        row.source += size * s.axes[2].source_step, row.target += size * s.axes[2].target_step;
      }
    });
  }

  bool mirrored_;
  bool gathers_ = kNarrow<Source> || (std::is_same_v<S, Source> && channels_last(sweep_.source) &&
                                      channels_last(sweep_.target) && sweep_.source_channels >= 32);
  int64_t width_ = even_part(sweep_.target_channels, gathers_ ? 128 : kPanel<T>, kLanes<T>);
  int64_t stride_ = width_ > kPanel<T> ? width_ + kLanes<T> : width_;  // Rows must fall in different cache sets.
  int64_t height_ =
      even_part(sweep_.source_channels,
                std::min<int64_t>(kBlocking.cached_bytes * 5 / 8 / (sweep_.taps * width_ * sizeof(T)), 128), kLanes<T>);
};

}  // namespace

KernelPtr make_direct_weight(const Convolution& c) {
  return for_stored_type(c.dtype, [&]<class S>(S) -> KernelPtr {
    if (!kNarrow<S> || c.widened) return std::make_unique<DirectWeight<S, Compute<S>>>(c, false);
    require(channels_last(c.input) && channels_last(c.output),
            "convolution: the direct method needs bfloat16 images channels-last, or the input widened to float32");
    return std::make_unique<DirectWeight<S, S>>(c, false);
  });
}

KernelPtr make_mirrored(const Convolution& c, Role role) {
  require(role == Role::Weight && c.widened == (c.dtype == Dtype::BFloat16),
          "convolution: the mirrored method computes the weight, from an output that is not bfloat16");
  return for_stored_type(
      c.dtype, [&]<class S>(S) -> KernelPtr { return std::make_unique<DirectWeight<S, Compute<S>>>(c, true); });
}

}  // namespace danlu::convolution
