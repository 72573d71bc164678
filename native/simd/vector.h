// The widest vector of the instruction set being compiled, as a GCC and Clang vector extension.
//
// Arithmetic, comparisons and `v[lane]` are the compiler's own, and a scalar operand is broadcast. A comparison gives a
// `Mask`: signed integer lanes of the same width, all ones or all zeros. No load or store needs alignment.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "runtime/sanitizers.h"

#if defined(__x86_64__)
// GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#if defined(__AVX2__)
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define DANLU_INLINE inline __attribute__((always_inline))

namespace danlu::simd {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
inline constexpr int kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16;
inline constexpr int kRegisters = 32;
#else
inline constexpr int kVectorBytes = 16;
inline constexpr int kRegisters = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

// `N` other than the default is for conversions between lanes of different widths.
template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
concept Vector = !std::is_pointer_v<V> && !std::is_class_v<V> && requires(V v) { v[0]; };

template <Vector V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);

template <class T>
using Integer = std::conditional_t<
    sizeof(T) == 8, int64_t,
    std::conditional_t<sizeof(T) == 4, int32_t, std::conditional_t<sizeof(T) == 2, int16_t, int8_t>>>;

template <class T>
using Mask = Vec<Integer<T>>;

template <class To, class From>
DANLU_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

// Converts each lane as `static_cast<T>` does.
template <class T, Vector V>
DANLU_INLINE Vec<T, kLanesOf<V>> convert(V v) {
  return __builtin_convertvector(v, Vec<T, kLanesOf<V>>);
}

template <class T>
DANLU_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};  // Subtracting zero keeps the sign of -0, so the compiler drops it.
}

// 0, 1, 2, ...
template <class T>
DANLU_INLINE Vec<T> iota() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return Vec<T>{static_cast<T>(I)...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

template <Vector M, Vector V>
DANLU_INLINE V select(M mask, V yes, V no) {
  return mask ? yes : no;
}

// ---- Memory

template <class T, int N = kLanes<T>>
DANLU_INLINE Vec<T, N> load(const T* source) {
  typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(alignof(T))));
  return *reinterpret_cast<const Unaligned*>(source);
}

template <Vector V>
DANLU_INLINE void store(Lane<V>* target, V v) {
  using T = Lane<V>;
  typedef T Unaligned __attribute__((vector_size(sizeof(V)), aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(target) = v;
}

// True in the first `count` lanes.
template <class T>
DANLU_INLINE Mask<T> first_lanes(int64_t count) {
  return iota<Integer<T>>() < static_cast<Integer<T>>(count);
}

// Partial accesses for which there is no instruction. Out of line on x86-64, where they are rare: inline, they would be
// most of the code of a kernel.
#if defined(__x86_64__)
#define DANLU_BY_LANES __attribute__((noinline))
#else
#define DANLU_BY_LANES inline
#endif

template <class T>
DANLU_BY_LANES Vec<T> load_lanes(const T* source, int64_t count) {
  Vec<T> v{};
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) v[i] = source[i];
  }
  return v;
}

template <class T>
DANLU_BY_LANES void store_lanes(T* target, Vec<T> v, int64_t count) {
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) target[i] = v[i];
  }
}

#undef DANLU_BY_LANES

// Reads `count` elements, from 0 to kLanes<T>, and touches nothing beyond them. The other lanes are zero.
template <class T>
DANLU_INLINE Vec<T> load_partial(const T* source, int64_t count) {
  sanitizers::note_read(source, count * sizeof(T));
#if defined(__AVX512F__)
  const uint64_t mask = sizeof(T) == 1 && count == 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
  if constexpr (sizeof(T) == 8) return bit_cast<Vec<T>>(_mm512_maskz_loadu_epi64(static_cast<__mmask8>(mask), source));
  if constexpr (sizeof(T) == 4) return bit_cast<Vec<T>>(_mm512_maskz_loadu_epi32(static_cast<__mmask16>(mask), source));
  if constexpr (sizeof(T) == 2) return bit_cast<Vec<T>>(_mm512_maskz_loadu_epi16(static_cast<__mmask32>(mask), source));
  if constexpr (sizeof(T) == 1) return bit_cast<Vec<T>>(_mm512_maskz_loadu_epi8(mask, source));
#else
#if defined(__AVX2__)
  if constexpr (sizeof(T) >= 4) {
    const auto mask = bit_cast<__m256i>(first_lanes<int32_t>(count * (sizeof(T) / 4)));
    return bit_cast<Vec<T>>(_mm256_maskload_ps(reinterpret_cast<const float*>(source), mask));
  }
#endif
  return load_lanes(source, count);
#endif
}

template <class T>
DANLU_INLINE Vec<T> load_partial(const T* source, int64_t count, std::type_identity_t<T> fill) {
  return select(first_lanes<T>(count), load_partial(source, count), broadcast(fill));
}

// Writes the first `count` lanes, from 0 to kLanes<T>.
template <class T>
DANLU_INLINE void store_partial(T* target, Vec<T> v, int64_t count) {
  sanitizers::note_write(target, count * sizeof(T));
#if defined(__AVX512F__)
  const uint64_t mask = sizeof(T) == 1 && count == 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
  const auto bits = bit_cast<__m512i>(v);
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_epi64(target, static_cast<__mmask8>(mask), bits);
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_epi32(target, static_cast<__mmask16>(mask), bits);
  if constexpr (sizeof(T) == 2) _mm512_mask_storeu_epi16(target, static_cast<__mmask32>(mask), bits);
  if constexpr (sizeof(T) == 1) _mm512_mask_storeu_epi8(target, mask, bits);
#else
#if defined(__AVX2__)
  if constexpr (sizeof(T) >= 4) {
    // AMD's masked store takes some forty operations, so 8, 4, 2 and 1 words are stored as the count's bits say.
    __m128 rest;
    asm volatile(
        "test $8, %[words]; jz 1f; vmovups %[v], (%[to]); jmp 4f\n"
        "1: vmovaps %x[v], %[rest]; test $4, %[words]; jz 2f\n"
        "vmovups %[rest], (%[to]); vextractf128 $1, %[v], %[rest]; add $16, %[to]\n"
        "2: test $2, %[words]; jz 3f; vmovlps %[rest], (%[to]); vmovhlps %[rest], %[rest], %[rest]; add $8, %[to]\n"
        "3: test $1, %[words]; jz 4f; vmovss %[rest], (%[to])\n"
        "4:"
        : [rest] "=&x"(rest), [to] "+&r"(target)
        : [v] "x"(bit_cast<__m256>(v)), [words] "r"(count * (sizeof(T) / 4))
        : "cc", "memory");
    return;
  }
#endif
  store_lanes(target, v, count);
#endif
}

// ---- Arithmetic

// a * b + c, rounded once wherever the instruction set can (everywhere but baseline x86-64).
template <Vector V>
DANLU_INLINE V fma(V a, V b, V c) {
  [[maybe_unused]] constexpr bool single = std::is_same_v<V, Vec<float>>, twice = std::is_same_v<V, Vec<double>>;
#if defined(__AVX512F__)
  if constexpr (single) return _mm512_fmadd_ps(a, b, c);
  if constexpr (twice) return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (single) return _mm256_fmadd_ps(a, b, c);
  if constexpr (twice) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (single) return (V)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
  if constexpr (twice) return (V)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#endif
  return a * b + c;
}

// One instruction on x86-64. The result is `b` when either is NaN, so `max_or_second(zero, x)` is a correct ReLU.
template <Vector V>
DANLU_INLINE V max_or_second(V a, V b) {
  [[maybe_unused]] constexpr bool single = std::is_same_v<V, Vec<float>>;
#if defined(__AVX512F__)
  if constexpr (single) return _mm512_maskz_max_ps(0xffff, a, b);
#elif defined(__AVX2__)
  if constexpr (single) return _mm256_max_ps(a, b);
#elif defined(__x86_64__)
  if constexpr (single) return _mm_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <Vector V>
DANLU_INLINE V min_or_second(V a, V b) {
  [[maybe_unused]] constexpr bool single = std::is_same_v<V, Vec<float>>;
#if defined(__AVX512F__)
  if constexpr (single) return _mm512_maskz_min_ps(0xffff, a, b);
#elif defined(__AVX2__)
  if constexpr (single) return _mm256_min_ps(a, b);
#elif defined(__x86_64__)
  if constexpr (single) return _mm_min_ps(a, b);
#endif
  return a < b ? a : b;
}

// NaN when either is NaN.
template <Vector V>
DANLU_INLINE V max(V a, V b) {
  return a != a ? a : max_or_second(a, b);
}

template <Vector V>
DANLU_INLINE V min(V a, V b) {
  return a != a ? a : min_or_second(a, b);
}

template <Vector V>
DANLU_INLINE V copysign(V magnitude, V sign) {
  using Bits = Mask<Lane<V>>;
  const auto bit = bit_cast<Bits>(-V{});
  return bit_cast<V>((bit_cast<Bits>(magnitude) & ~bit) | (bit_cast<Bits>(sign) & bit));
}

template <Vector V>
DANLU_INLINE V abs(V v) {
  if constexpr (std::is_floating_point_v<Lane<V>>) {
    return copysign(v, V{});
  } else {
    return v < 0 ? -v : v;
  }
}

// ---- Across lanes

// Combines the halves, then the halves of that, and so on: the order is fixed for each instruction set.
template <Vector V, class Combine>
DANLU_INLINE Lane<V> fold(V v, Combine combine) {
  constexpr int half = kLanesOf<V> / 2;
  if constexpr (half == 0) {
    return v[0];
  } else {
    return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      return fold(combine(__builtin_shufflevector(v, v, I...), __builtin_shufflevector(v, v, (I + half)...)), combine);
    }(std::make_integer_sequence<int, half>{});
  }
}

template <Vector V>
DANLU_INLINE Lane<V> reduce_sum(V v) {
  return fold(v, [](auto a, auto b) { return a + b; });
}

template <Vector V>
DANLU_INLINE Lane<V> reduce_max(V v) {
  return fold(v, [](auto a, auto b) { return max(a, b); });
}

template <Vector V>
DANLU_INLINE Lane<V> reduce_min(V v) {
  return fold(v, [](auto a, auto b) { return min(a, b); });
}

// Whether any lane of a mask is true.
template <Vector M>
DANLU_INLINE bool any(M mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(bit_cast<__m512i>(mask), bit_cast<__m512i>(mask)) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_epi8(bit_cast<__m256i>(mask)) != 0;
#elif defined(__x86_64__)
  return _mm_movemask_epi8(bit_cast<__m128i>(mask)) != 0;
#else
  const auto words = bit_cast<Vec<uint64_t>>(mask);
  return (words[0] | words[1]) != 0;
#endif
}

namespace transposing {

// Interleaves the lower or the upper halves of each 16-byte group of `a` and `b`.
template <int Upper, Vector V, int... I>
DANLU_INLINE V interleave(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int n = sizeof...(I), group = 16 / sizeof(Lane<V>);
  return __builtin_shufflevector(a, b, (I / group * group + I % group / 2 + Upper * group / 2 + I % 2 * n)...);
}

// Swaps the off-diagonal blocks of `Block` lanes, then those of twice the size, up to half a vector.
template <int Block, Vector V, int... I>
DANLU_INLINE void swap_blocks(V* rows, std::integer_sequence<int, I...> lanes) {
  constexpr int n = sizeof...(I);
  if constexpr (Block < n) {
#pragma GCC unroll 64
    for (int row = 0; row < n; ++row) {
      if (row & Block) continue;
      const V a = rows[row], b = rows[row + Block];
      rows[row] = __builtin_shufflevector(a, b, (I & Block ? n + I - Block : I)...);
      rows[row + Block] = __builtin_shufflevector(a, b, (I & Block ? n + I : I + Block)...);
    }
    swap_blocks<Block * 2>(rows, lanes);
  }
}

}  // namespace transposing

// Transposes the square held by `rows[0]` to `rows[kLanes - 1]`: first inside each 16-byte group, where shuffles are
// cheapest, and then the groups.
template <Vector V>
DANLU_INLINE void transpose(V* rows) {
  constexpr int n = kLanesOf<V>, group = 16 / sizeof(Lane<V>);
  constexpr std::make_integer_sequence<int, n> lanes;
#pragma GCC unroll 4
  for (int round = 1; round < group; round *= 2) {
    V next[n];
#pragma GCC unroll 64
    for (int row = 0; row < n; row += 2) {
      const int from = row / group * group + row % group / 2;
      next[row] = transposing::interleave<0>(rows[from], rows[from + group / 2], lanes);
      next[row + 1] = transposing::interleave<1>(rows[from], rows[from + group / 2], lanes);
    }
#pragma GCC unroll 64
    for (int row = 0; row < n; ++row) rows[row] = next[row];
  }
  transposing::swap_blocks<group>(rows, lanes);
}

}  // namespace danlu::simd
