// Cutting, resizing, flipping and normalising a picture of bytes in one call, with the very values that Pillow gives.
#pragma once

#include <cstdint>

namespace danlu::pictures {

// Rows, columns and up to three channels. Steps are in elements, and may be zero or negative.
template <class T>
struct Pixels {
  T* data;
  int64_t height, width, channels;
  int64_t row_step, column_step, channel_step;
};

// One axis of the source is resized to `resized`, and the output shows what starts at `first`. Beyond the edges is
// zero.
struct Axis {
  int64_t resized, first;
};

// Bilinear or bicubic, and which axis goes first: the rounding between the two passes shows in the result.
struct Method {
  bool cubic, height_first;
};

void render(Pixels<const uint8_t> source, Axis rows, Axis columns, Method method, Pixels<uint8_t> out);

// As above, with the level v of channel c written as table[256 * c + v].
void render(Pixels<const uint8_t> source, Axis rows, Axis columns, Method method, const float* table,
            Pixels<float> out);

}  // namespace danlu::pictures
