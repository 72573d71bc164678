// Pillow resizes along one axis and then the other, with weights of 22 bits, and rounds to bytes after each.
// Here a pixel is one 32-bit lane, and both passes are the same sum of weighted lines: one sees a transposed strip.
#include "kernels/pictures.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "simd/vector.h"

namespace danlu::pictures {
namespace {

using V = simd::Vec<int32_t>;
using Source = Pixels<const uint8_t>;
constexpr int kLanes = simd::kLanes<int32_t>;
constexpr int kBits = 22;

int64_t whole_vectors(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

double filter(double x, bool cubic) {
  x = std::abs(x);
  if (!cubic) return std::max(1 - x, 0.0);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// For the resized positions from `low` to `high`: the run of source positions that each reads, and their weights.
struct Taps {
  std::vector<int64_t> starts, counts;
  std::vector<int32_t> weights;
  int64_t widest;

  Taps(int64_t length, int64_t resized, int64_t low, int64_t high, bool cubic) {
    const double scale = static_cast<double>(length) / resized, spread = std::max(scale, 1.0);
    const double reach = (cubic ? 2 : 1) * spread, narrowing = 1 / spread;
    widest = 2 * static_cast<int64_t>(std::ceil(reach)) + 1;
    weights.resize(widest * (high - low));
    std::vector<double> exact(widest);
    for (int64_t position = low; position < high; ++position) {
      const double centre = (position + 0.5) * scale;
      const int64_t start = std::max<int64_t>(centre - reach + 0.5, 0);
      const int64_t count = std::min(std::min<int64_t>(centre + reach + 0.5, length) - start, widest);
      double total = 0;
      for (int64_t k = 0; k < count; ++k) total += exact[k] = filter((start + k - centre + 0.5) * narrowing, cubic);
      for (int64_t k = 0; k < count; ++k) {
        const double weight = exact[k] / total * (1 << kBits);
        weights[(position - low) * widest + k] = static_cast<int32_t>(weight + std::copysign(0.5, weight));
      }
      starts.push_back(start);
      counts.push_back(count);
    }
  }

  int64_t size() const { return starts.size(); }
  int64_t begin() const { return starts.front(); }
  int64_t end() const { return starts.back() + counts.back(); }

  // The pixels at position `i`, where `lines` holds those of source position `begin()` and the next lie `step` apart.
  DANLU_INLINE V blend(int64_t i, const int32_t* lines, int64_t step) const {
    const int32_t* line = lines + (starts[i] - begin()) * step;
    const int32_t* weight = &weights[i * widest];
    V red = V{} + (1 << (kBits - 1)), green = red, blue = red;
    for (int64_t k = counts[i]; k > 0; --k, line += step, ++weight) {
      const V pixels = simd::load(line);
      red += (pixels & 255) * *weight;
      green += (pixels >> 8 & 255) * *weight;
      blue += (pixels >> 16 & 255) * *weight;
    }
    const auto level = [](V sum) { return simd::min_or_second(simd::max_or_second(sum >> kBits, V{}), V{} + 255); };
    return level(red) | level(green) << 8 | level(blue) << 16;
  }
};

// `count` pixels of a row, at most one vector, a lane each.
DANLU_INLINE V read(const Source& source, int64_t row, int64_t column, int64_t count) {
  const uint8_t* first = source.data + row * source.row_step + column * source.column_step;
  V pixels{};
  // The fourth byte of a row's last pixel need not exist.
  if (source.column_step == 4 && source.channel_step == 1 && column + kLanes < source.width) {
    std::memcpy(&pixels, first, sizeof pixels);
    return pixels;
  }
  for (int64_t lane = 0; lane < count; ++lane, first += source.column_step) {
    int32_t pixel = 0;
    for (int64_t c = 0; c < source.channels; ++c) pixel |= first[c * source.channel_step] << 8 * c;
    pixels[lane] = pixel;
  }
  return pixels;
}

using Buffer = std::unique_ptr<int32_t[]>;

// Resizes the rows from `first` to `last`, a strip of one vector's height at a time, into rows of whole vectors.
Buffer resize_rows(const Source& source, int64_t first, int64_t last, const Taps& across) {
  const int64_t pitch = whole_vectors(across.size());
  Buffer result(new int32_t[whole_vectors(last - first) * pitch]);
  int32_t* out = result.get();
  std::vector<int32_t> strip(whole_vectors(across.end() - across.begin()) * kLanes);
  V square[kLanes];
  for (int64_t top = first; top < last; top += kLanes, out += kLanes * pitch) {
    for (int64_t left = across.begin(); left < across.end(); left += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, across.end() - left);
      for (int i = 0; i < kLanes; ++i) square[i] = read(source, std::min(top + i, last - 1), left, count);
      simd::transpose(square);
      std::memcpy(&strip[(left - across.begin()) * kLanes], square, sizeof square);
    }
    for (int64_t left = 0; left < pitch; left += kLanes) {
      for (int i = 0; i < kLanes; ++i) {
        square[i] = across.blend(std::min(left + i, across.size() - 1), strip.data(), kLanes);
      }
      simd::transpose(square);
      for (int i = 0; i < kLanes; ++i) simd::store(out + i * pitch + left, square[i]);
    }
  }
  return result;
}

// Resizes the columns that `across` reads. They keep their places, in rows of `pitch` pixels.
Buffer resize_columns(const Source& source, const Taps& down, const Taps& across, int64_t pitch) {
  Buffer result(new int32_t[down.size() * pitch]);
  std::vector<int32_t> strip((down.end() - down.begin()) * kLanes);
  for (int64_t left = across.begin(); left < across.end(); left += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, across.end() - left);
    for (int64_t y = down.begin(); y < down.end(); ++y) {
      simd::store(&strip[(y - down.begin()) * kLanes], read(source, y, left, count));
    }
    for (int64_t y = 0; y < down.size(); ++y)
      simd::store(&result[y * pitch + left], down.blend(y, strip.data(), kLanes));
  }
  return result;
}

// Writes a row of `out`: the `count` pixels at `from` go to the columns from `left` on, and zero to the others.
template <class T, class Convert>
void write_row(const Pixels<T>& out, int64_t row, int64_t left, int64_t count, const uint8_t* from, int64_t column_step,
               int64_t channel_step, Convert convert) {
  const int64_t step = out.column_step;
  for (int64_t c = 0; c < out.channels; ++c) {
    T* __restrict to = out.data + row * out.row_step + c * out.channel_step;
    for (int64_t x = 0; x < left; ++x) to[x * step] = convert(c, 0);
#pragma GCC unroll 4
    for (int64_t x = 0; x < count; ++x) to[(left + x) * step] = convert(c, from[c * channel_step + x * column_step]);
    for (int64_t x = left + count; x < out.width; ++x) to[x * step] = convert(c, 0);
  }
}

template <class T, class Convert>
void render_as(const Source& source, Axis rows, Axis columns, Method method, const Pixels<T>& out, Convert convert) {
  const int64_t top = std::max<int64_t>(rows.first, 0), left = std::max<int64_t>(columns.first, 0);
  const int64_t right = std::min(columns.first + out.width, columns.resized);
  const int64_t bottom = left < right ? std::min(rows.first + out.height, rows.resized) : top;
  for (int64_t y = rows.first; y < rows.first + out.height; ++y) {
    if (y < top || y >= bottom) write_row(out, y - rows.first, 0, 0, nullptr, 0, 0, convert);
  }
  if (bottom <= top) return;
  const auto write = [&](int64_t y, const uint8_t* from, int64_t column_step, int64_t channel_step) {
    write_row(out, y - rows.first, left - columns.first, right - left, from, column_step, channel_step, convert);
  };
  if (rows.resized == source.height && columns.resized == source.width) {
    for (int64_t y = top; y < bottom; ++y) {
      write(y, source.data + y * source.row_step + left * source.column_step, source.column_step, source.channel_step);
    }
    return;
  }
  const Taps down(source.height, rows.resized, top, bottom, method.cubic);
  const Taps across(source.width, columns.resized, left, right, method.cubic);
  const int64_t pitch = whole_vectors(across.size());
  if (method.height_first) {
    const int64_t wide = source.width + kLanes + 1;
    const Buffer shortened = resize_columns(source, down, across, wide);
    const Source packed{reinterpret_cast<const uint8_t*>(shortened.get()), down.size(), wide, 3, 4 * wide, 4, 1};
    const Buffer done = resize_rows(packed, 0, down.size(), across);
    for (int64_t y = top; y < bottom; ++y) write(y, reinterpret_cast<const uint8_t*>(&done[(y - top) * pitch]), 4, 1);
    return;
  }
  const Buffer narrowed = resize_rows(source, down.begin(), down.end(), across);
  std::vector<int32_t> line(pitch);
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t x = 0; x < pitch; x += kLanes) simd::store(&line[x], down.blend(y - top, &narrowed[x], pitch));
    write(y, reinterpret_cast<const uint8_t*>(line.data()), 4, 1);
  }
}

}  // namespace

void render(Source source, Axis rows, Axis columns, Method method, Pixels<uint8_t> out) {
  render_as(source, rows, columns, method, out, [](int64_t, uint8_t level) { return level; });
}

void render(Source source, Axis rows, Axis columns, Method method, const float* table, Pixels<float> out) {
  render_as(source, rows, columns, method, out, [table](int64_t c, uint8_t level) { return table[256 * c + level]; });
}

}  // namespace danlu::pictures
