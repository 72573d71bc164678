// Between a vector of floats and as many bytes.
#pragma once

#include "simd/vector.h"

namespace danlu::int8 {

using Floats = simd::Vec<float>;
using Ints = simd::Vec<int32_t>;
inline constexpr int kLanes = simd::kLanes<float>;
using LaneBytes = simd::Vec<uint8_t, kLanes>;

struct Grid {
  float scale, zero;
};

DANLU_INLINE Ints load_codes(const uint8_t* source) {
  const auto bytes = simd::load<uint8_t, kLanes>(source);
#if defined(__AVX512F__)
  return (Ints)_mm512_maskz_cvtepu8_epi32(0xffff, (__m128i)bytes);
#elif defined(__AVX2__)
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(simd::bit_cast<int64_t>(bytes)));
#else
  return simd::convert<int32_t>(bytes);
#endif
}

// Rounds values from 0 to 255, ties to even: next to 2^23 a float's lowest byte is its integer part.
DANLU_INLINE void store_codes(uint8_t* target, Floats values) {
  const auto bits = simd::bit_cast<Ints>(values + 0x1p23f);
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i lowest = _mm256_shuffle_epi8((__m256i)bits, _mm256_set1_epi32(0x0c080400));
  const __m128i both = _mm_unpacklo_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(target), both);
#else
  simd::store(target, simd::convert<uint8_t>(bits));
#endif
}

}  // namespace danlu::int8
