// Exact sums of unsigned bytes times signed bytes, for some pixels and one panel of output channels.
#pragma once

#include "kernels/int8/codes.h"

namespace danlu::int8 {

inline constexpr int kPanel = 2 * kLanes;           // output channels
inline constexpr int kRows = simd::kRegisters / 4;  // pixels in a tile
inline constexpr int kStep = 8;                     // terms of the sum in one turn of the loop

// x86 without VNNI adds products of bytes in 16 bits, which holds only while the weights of one sign that meet in such
// a sum come to 128 at most. Packing finds out how many terms of a panel can meet, so that nothing ever saturates.
enum class Meeting : int32_t {
  One,
  Two,   // terms 0 and 1 of a step, 2 and 3, ...
  Four,  // terms 0, 1, 4 and 5; terms 2, 3, 6 and 7
};

// A pixel's terms are `run_count` runs of `steps` × kStep bytes. A step of the weights is [2][kPanel][4] bytes.
struct Block {
  const uint8_t* const* pixels;  // readable up to a multiple of kRows
  int64_t count;
  const int64_t* runs;  // where they start, from the pixel
  int64_t run_count, steps;
  const int8_t* weights;
  const int8_t* ahead;  // the next panel, to be fetched meanwhile
  int32_t* sums;        // [count, rounded up to kRows][kPanel]
};

void sum_block(const Block& block, Meeting meeting);

// Each run is one term for each of the channels from `channel` on. The weights are [run][kPanel][4], with one byte
// used.
void sum_depthwise_block(const Block& block, int64_t channel);

// What `sum_block` takes from each code, where the instructions want both factors signed.
#if defined(__ARM_FEATURE_DOTPROD)
inline constexpr int kCodeShift = 128;
#else
inline constexpr int kCodeShift = 0;
#endif

}  // namespace danlu::int8
