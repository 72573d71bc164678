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
#if defined(__AVX512F__)
  simd::store(target, (LaneBytes)_mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)bits));
#elif defined(__AVX2__)
  const __m256i lowest = _mm256_shuffle_epi8((__m256i)bits, _mm256_set1_epi32(0x0c080400));
  const __m128i both = _mm_unpacklo_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(target), both);
#else
  simd::store(target, simd::convert<uint8_t>(bits));
#endif
}

// Two vectors side by side, which takes fewer shuffles.
DANLU_INLINE void store_codes(uint8_t* target, Floats first, Floats second) {
#if defined(__AVX512F__)
  const __m512i shorts =
      _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xffff, first), _mm512_maskz_cvtps_epi32(0xffff, second));
  const auto words = (Ints)_mm512_packus_epi16(shorts, shorts);
  simd::store(target, (simd::Vec<uint8_t, 32>)__builtin_shufflevector(words, words, 0, 4, 8, 12, 1, 5, 9, 13));
#elif defined(__AVX2__)
  const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
  const auto words = (Ints)_mm256_packus_epi16(shorts, shorts);
  simd::store(target, (simd::Vec<uint8_t, 16>)__builtin_shufflevector(words, words, 0, 4, 1, 5));
#else
  store_codes(target, first), store_codes(target + kLanes, second);
#endif
}

}  // namespace danlu::int8
