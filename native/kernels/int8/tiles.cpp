#include "kernels/int8/tiles.h"

#include "kernels/int8.h"

#if defined(__AVX2__)
#include <cpuid.h>
#endif

namespace danlu::int8 {
namespace {

using Shorts = simd::Vec<int16_t>;
using UnsignedShorts = simd::Vec<uint16_t>;

// sum + the two products in each 32-bit lane, whose factors are bytes.
DANLU_INLINE Ints add_products(Ints sum, Shorts a, Shorts b) {
#if defined(__AVX512F__)
  return sum + (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
  return sum + (Ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__aarch64__)
  return (Ints)vpadalq_s16((int32x4_t)sum, (int16x8_t)(a * b));
#else
  const auto products = (Ints)(a * b);
  return sum + (products << 16 >> 16) + (products >> 16);
#endif
}

DANLU_INLINE Shorts even_weights(Ints b) { return (Shorts)((UnsignedShorts)b << 8) >> 8; }

// Each way to multiply adds one step to a sum: four bytes in every lane of a0 times those of b0, and a1 times b1.
struct Widening {
  static DANLU_INLINE Ints half(Ints sum, Ints a, Ints b) {
#if defined(__ARM_FEATURE_DOTPROD)
    return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)((UnsignedShorts)a ^ 0x8080), (int8x16_t)b);
#else
    sum = add_products(sum, (Shorts)a & 0xff, even_weights(b));
    return add_products(sum, (Shorts)((UnsignedShorts)a >> 8), (Shorts)b >> 8);
#endif
  }
  static DANLU_INLINE Ints add(Ints sum, Ints a0, Ints b0, Ints a1, Ints b1) { return half(half(sum, a0, b0), a1, b1); }
};

#if defined(__AVX2__)

#if defined(__AVX512F__)
#define DANLU_REGISTER "v"
#define DANLU_VNNI "vpdpbusd"
#else
#define DANLU_REGISTER "x"
#define DANLU_VNNI "%{vex%} vpdpbusd"
#endif

// These are assembly because a compiler that is free to reorder the sums runs out of registers.
const Shorts kOnes = Shorts{} + 1;

template <Meeting meeting>
struct Narrow {
  static DANLU_INLINE Ints add(Ints sum, Ints a0, Ints b0, Ints a1, Ints b1) {
    Ints s, t;
    asm("vpmaddubsw %[b0], %[a0], %[s]\n vpmaddubsw %[b1], %[a1], %[t]\n"
        ".if %c[four]\n vpaddw %[t], %[s], %[s]\n"
        ".else\n vpmaddwd %[ones], %[t], %[t]\n vpaddd %[t], %[sum], %[sum]\n .endif\n"
        "vpmaddwd %[ones], %[s], %[s]\n vpaddd %[s], %[sum], %[sum]"
        : [sum] "+" DANLU_REGISTER(sum), [s] "=&" DANLU_REGISTER(s), [t] "=&" DANLU_REGISTER(t)
        : [a0] DANLU_REGISTER(a0), [b0] DANLU_REGISTER(b0), [a1] DANLU_REGISTER(a1), [b1] DANLU_REGISTER(b1),
          [ones] "m"(kOnes), [four] "i"(meeting == Meeting::Four ? 1 : 0));
    return sum;
  }
};

struct Vnni {
  static DANLU_INLINE Ints add(Ints sum, Ints a0, Ints b0, Ints a1, Ints b1) {
    asm(DANLU_VNNI " %2, %1, %0" : "+" DANLU_REGISTER(sum) : DANLU_REGISTER(a0), DANLU_REGISTER(b0));
    asm(DANLU_VNNI " %2, %1, %0" : "+" DANLU_REGISTER(sum) : DANLU_REGISTER(a1), DANLU_REGISTER(b1));
    return sum;
  }
};

const bool has_vnni = [] {
  constexpr bool wide = simd::kVectorBytes == 64;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, wide ? 0 : 1, &eax, &ebx, &ecx, &edx);
  return ((wide ? ecx >> 11 : eax >> 4) & 1) != 0;  // AVX512_VNNI, or AVX_VNNI
}();

#endif

DANLU_INLINE Ints four_codes(const uint8_t* source) {
  int32_t word;
  std::memcpy(&word, source, sizeof word);
  return simd::broadcast(word);
}

template <class Way, int Rows>
DANLU_INLINE void sum_tile(const Block& block, int64_t first, const int8_t*& ahead) {
  Ints sums[Rows][2] = {};
  const uint8_t* rows[Rows];
  for (int r = 0; r < Rows; ++r) rows[r] = block.pixels[first + r];
  const auto* b = reinterpret_cast<const int32_t*>(block.weights);
  for (int64_t run = 0; run < block.run_count; ++run) {
    int64_t k = block.runs[run];
    const int64_t end = k + block.steps * kStep;
    do {
      const Ints b00 = simd::load(b), b01 = simd::load(b + kLanes);
      const Ints b10 = simd::load(b + kPanel), b11 = simd::load(b + kPanel + kLanes);
      if constexpr (Rows > 1) __builtin_prefetch(ahead += kPanel, 0, 2);  // eight tiles fetch a whole panel
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Ints a0 = four_codes(rows[r] + k), a1 = four_codes(rows[r] + k + 4);
        sums[r][0] = Way::add(sums[r][0], a0, b00, a1, b10);
        sums[r][1] = Way::add(sums[r][1], a0, b01, a1, b11);
      }
      b += 2 * kPanel;
    } while ((k += kStep) != end);
  }
  int32_t* target = block.sums + first * kPanel;
#pragma GCC unroll 16
  for (int i = 0; i < 2 * Rows; ++i) simd::store(target + i * kLanes, sums[i / 2][i % 2]);
}

template <class Way>
void sum_tiles(const Block& block) {
  const int8_t* ahead = block.ahead;
  int64_t row = 0;
  for (; block.count - row > kRows / 2; row += kRows) sum_tile<Way, kRows>(block, row, ahead);
  // A single row waits for its own sums, and takes about as long as half a tile.
  if (block.count - row > 1) return sum_tile<Way, kRows / 2>(block, row, ahead);
  if (row < block.count) sum_tile<Way, 1>(block, row, ahead);
}

}  // namespace

void sum_block(const Block& block, [[maybe_unused]] Meeting meeting) {
#if defined(__AVX2__)
  if (has_vnni) return sum_tiles<Vnni>(block);
  if (meeting == Meeting::Four) return sum_tiles<Narrow<Meeting::Four>>(block);
  if (meeting == Meeting::Two) return sum_tiles<Narrow<Meeting::Two>>(block);
#endif
  sum_tiles<Widening>(block);
}

void sum_depthwise_block(const Block& block, int64_t channel) {
  for (int64_t first = 0; first < block.count; first += kRows) {
    Ints sums[2 * kRows] = {};
    const auto* b = reinterpret_cast<const int32_t*>(block.weights);
    for (int64_t run = 0; run < block.run_count; ++run, b += kPanel) {
      const Shorts weights[2] = {even_weights(simd::load(b)), even_weights(simd::load(b + kLanes))};
      const int64_t at = block.runs[run] + channel;
#pragma GCC unroll 16
      for (int i = 0; i < 2 * kRows; ++i) {
        const Ints codes = load_codes(block.pixels[first + i / 2] + at + i % 2 * kLanes) - kCodeShift;
        sums[i] = add_products(sums[i], (Shorts)codes, weights[i % 2]);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) simd::store(block.sums + first * kPanel + i * kLanes, sums[i]);
  }
}

}  // namespace danlu::int8

const char* danlu::int8_instructions() {
#if defined(__AVX2__)
  return int8::has_vnni ? "vnni" : "16-bit sums";
#else
  return int8::kCodeShift ? "sdot" : "widening";
#endif
}
