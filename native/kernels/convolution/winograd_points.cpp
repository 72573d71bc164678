#include "kernels/convolution/winograd_points.h"

#include "kernels/convolution/winograd_transforms.h"

namespace danlu::convolution::winograd {
namespace {

constexpr int64_t lanes = kLanes<float>;

// One vector of each pixel of a tile further along the row.
template <class S>
DANLU_INLINE void prefetch_tile(const Images& images, const S* corner) {
  for (int i = 0; i < kTile; ++i) {
    for (int j = 0; j < kTile; ++j) prefetch(corner + i * images.strides[1] + j * images.strides[2], 1);
  }
}

// Transforms a square of pixels, of which those outside the image are zero, into one row of the points.
template <class Transform, class S>
void load_square(const Points& points, int64_t row, const Images& images, const S* image, int64_t top, int64_t left,
                 int64_t channels) {
  constexpr int size = Transform::kIn;
  // A pixel outside reads the same vector of zeros for every channel.
  alignas(64) static constexpr S zeros[lanes] = {};
  const S* pixels[size][size];
  int64_t masks[size][size];
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < size; ++j) {
      const bool inside = top + i >= 0 && top + i < images.size[1] && left + j >= 0 && left + j < images.size[2];
      pixels[i][j] = inside ? image + (top + i) * images.strides[1] + (left + j) * images.strides[2] : zeros;
      masks[i][j] = inside ? -1 : 0;
    }
  }
  const int64_t stride = points.point_stride;
  for (int64_t c = 0; c < channels; c += lanes) {
    prefetch_tile(images, image + (top + size - kTile) * images.strides[1] + (left + size) * images.strides[2] + c);
    float* to = points.at(0, row) + c;
    transform<Transform>([&](int i, int j) { return simd::read(pixels[i][j] + (c & masks[i][j]), lanes); },
                         [&](int, int, V value) { simd::store(to, value), to += stride; });
  }
}

// One tap of a vector of filters that lie side by side in nine vectors. Nine is odd, so no two lie in the same lane:
// blends collect them, and one shuffle puts them in order.
template <int Tap, int... Part, int... I>
DANLU_INLINE V pick_tap(const V* filters, std::integer_sequence<int, Part...>, std::integer_sequence<int, I...>) {
  V mixed = filters[0];
  const auto blend = [&]<int P>() DANLU_ALWAYS {
    mixed = __builtin_shufflevector(mixed, filters[P], ((P * lanes + I) % 9 == Tap ? lanes + I : I)...);
  };
  (blend.template operator()<Part>(), ...);
  return __builtin_shufflevector(mixed, mixed, (9 * I + Tap) % lanes...);
}

// taps[8 - t][j] = filters[j][t]
template <class S, int... Tap>
DANLU_INLINE void mirror_filters(float (*taps)[lanes], const S* filters, std::integer_sequence<int, Tap...> nine) {
  const V parts[] = {simd::read(filters + Tap * lanes, lanes)...};
  (simd::store(taps[8 - Tap], pick_tap<Tap>(parts, nine, std::make_integer_sequence<int, lanes>{})), ...);
}

}  // namespace

Tiling::Tiling(const Sweep& sweep)
    : sweep_(sweep), down_(ceil_div(sweep.target.size[1], kTile)), across_(ceil_div(sweep.target.size[2], kTile)) {}

Tiling::Place Tiling::place_of(int64_t tile) const {
  return {tile / across_ / down_, tile / across_ % down_ * kTile, tile % across_ * kTile};
}

template <class S>
void Tiling::load_patches(const Points& points, int64_t row, const S* source, Range tiles) const {
  const Images& in = sweep_.source;
  for (int64_t i = 0; i < tiles.count; ++i) {
    const auto [image, top, left] = place_of(tiles.first + i);
    load_square<Patch>(points, row + i, in, source + image * in.image_stride, top + sweep_.axes[1].phases[0].source,
                       left + sweep_.axes[2].phases[0].source, in.channels);
  }
}

template <class S>
void Tiling::load_tiles(const Points& points, const S* target, Range tiles, Range channels) const {
  const Images& out = sweep_.target;
  for (int64_t i = 0; i < tiles.count; ++i) {
    const auto [image, top, left] = place_of(tiles.first + i);
    load_square<ResultGradient>(points, i, out, target + image * out.image_stride + channels.first, top, left,
                                channels.count);
  }
}

template <class S>
void Tiling::store_tiles(const Points& points, S* target, const S* bias, Range tiles, Range channels,
                         const Head<float>& head) const {
  const Images& out = sweep_.target;
  const int64_t stride = points.point_stride, down = out.strides[1], across = out.strides[2];
  for (int64_t t = 0; t < tiles.count; ++t) {
    const auto [image, top, left] = place_of(tiles.first + t);
    const int64_t rows = out.size[1] - top, columns = out.size[2] - left;
    const bool finishes = !kNarrow<S> && !head.empty();
    int64_t pixels[kTile * kTile];
    for (int i = 0; finishes && i < kTile; ++i) {
      for (int j = 0; j < kTile; ++j) {
        pixels[i * kTile + j] =
            i < rows && j < columns ? image * out.image_stride + (top + i) * down + (left + j) * across : -1;
      }
    }
    for (int64_t c = 0; c < channels.count; c += lanes) {
      const float* from = points.at(0, t) + c;
      S* to = target + image * out.image_stride + top * down + left * across + channels.first + c;
      prefetch_tile(out, to + 2 * kTile * across);
      const V shift = bias ? simd::read(bias + channels.first + c, lanes) : V{};
      const auto point = [&](int i, int j) { return simd::load(from + (i * kPatch + j) * stride); };
      if constexpr (!kNarrow<S>) {
        if (finishes) {
          if (head.residual) prefetch_tile(out, head.residual + (to - target) + 2 * kTile * across);
          V values[kTile * kTile];
          transform<Result>(point, [&](int i, int j, V value) { values[i * kTile + j] = value + shift; });
          head.store(values, pixels, target, channels.first + c, lanes);
          continue;
        }
      }
      transform<Result>(point, [&](int i, int j, V value) {
        if (i < rows && j < columns) simd::write(to + i * down + j * across, value + shift, lanes);
      });
    }
  }
}

void Tiling::finish_tiles(const Tail& tail, Range tiles, Range channels) const {
  const Images& out = sweep_.target;
  for (int64_t t = 0, joined; t < tiles.count; t += joined) {
    const auto [image, top, left] = place_of(tiles.first + t);
    joined = std::min(tiles.count - t, across_ - left / kTile);
    for (int64_t row = top; row < std::min(top + kTile, out.size[1]); ++row) {
      tail.apply(image * out.image_stride + row * out.strides[1] + left * out.channels + channels.first, channels.first,
                 out.channels, std::min(joined * kTile, out.size[2] - left), channels.count);
    }
  }
}

template <class S>
void Tiling::load_filters(const Points& points, int64_t row, const S* weight, Range sources, Range targets) const {
  const Sweep& s = sweep_;
  const bool backward = s.axes[2].entry_step < 0;
  const int64_t stride = points.point_stride;
  // The weight is transposed a vector of channels each way at a time, into [source][tap][target].
  alignas(64) float filters[lanes][9][lanes];
  for (int64_t c = 0; c < sources.count; c += lanes) {
    for (int64_t j = 0; j < targets.count; j += lanes) {
      const S* from = weight + (sources.first + c) * s.weight_source + (targets.first + j) * s.weight_target;
      if (!backward) pack_matrix<float, S>(filters[0][0], lanes, {from, 1, s.weight_target}, lanes * 9, lanes);
      // The weight's next square is drawn in meanwhile: its rows are too short for the hardware prefetcher.
      const S* next = j + lanes < targets.count ? from + lanes * s.weight_target
                                                : from + lanes * s.weight_source - j * s.weight_target;
      for (int64_t i = 0; i < lanes; ++i) {
        for (int line = 0; line < 9 * lanes; line += 16)
          __builtin_prefetch(next + i * std::max(s.weight_source, s.weight_target) + line);
        if (backward) mirror_filters(filters[i], from + i * s.weight_source, std::make_integer_sequence<int, 9>{});
        float* to = points.at(0, row + c + i) + j;
        transform<Filter>([&](int h, int w) { return simd::load(filters[i][h * 3 + w]); },
                          [&](int, int, V value) { simd::store(to, value), to += stride; });
      }
    }
  }
}

template <class S>
void Tiling::store_filters(const Points& points, int64_t row, S* weight, Range sources, Range targets) const {
  const int64_t stride = points.point_stride, weight_target = sweep_.weight_target;
  alignas(64) float filters[lanes][9][lanes];
  for (int64_t c = 0; c < sources.count; c += lanes) {
    for (int64_t j = 0; j < targets.count; j += lanes) {
      S* to = weight + (sources.first + c) * 9 + (targets.first + j) * weight_target;
      for (int64_t i = 0; i < lanes; ++i) {
        for (int line = 0; line < 9 * lanes; line += 16) __builtin_prefetch(to + i * weight_target + line, 1);
        const float* from = points.at(0, row + c + i) + j;
        transform<FilterGradient>([&](int h, int w) { return simd::load(from + (h * kPatch + w) * stride); },
                                  [&](int h, int w, V value) { simd::store(filters[i][h * 3 + w], value); });
      }
      copy_matrix<S, float>(to, weight_target, {filters[0][0], 1, lanes}, lanes, lanes * 9);
    }
  }
}

#define DANLU_INSTANTIATE(S)                                                                              \
  template void Tiling::load_patches(const Points&, int64_t, const S*, Range) const;                      \
  template void Tiling::load_tiles(const Points&, const S*, Range, Range) const;                          \
  template void Tiling::store_tiles(const Points&, S*, const S*, Range, Range, const Head<float>&) const; \
  template void Tiling::load_filters(const Points&, int64_t, const S*, Range, Range) const;               \
  template void Tiling::store_filters(const Points&, int64_t, S*, Range, Range) const;
DANLU_INSTANTIATE(float)
DANLU_INSTANTIATE(BFloat16)

}  // namespace danlu::convolution::winograd
