#include "kernels/transposing.h"

#include <algorithm>

#include "simd/vector.h"

namespace danlu {
namespace {

using namespace simd;

// A few lines into one and back, as between an image's planes and its pixels. The compiler finds the shuffles.
template <int Lines, class T>
__attribute__((noinline)) void interleave(const T* __restrict source, int64_t stride, T* __restrict target,
                                          int64_t length) {
  for (int64_t i = 0; i < length; ++i) {
    for (int line = 0; line < Lines; ++line) target[i * Lines + line] = source[line * stride + i];
  }
}

template <int Lines, class T>
__attribute__((noinline)) void separate(const T* __restrict source, T* __restrict target, int64_t stride,
                                        int64_t length) {
#if !defined(__clang__)
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < length; ++i) {
    for (int line = 0; line < Lines; ++line) target[line * stride + i] = source[i * Lines + line];
  }
}

// Small elements take vectors of 16 bytes: a square of wider ones would not fit in the registers.
template <class T>
constexpr int kSide = sizeof(T) >= 4 ? kLanes<T> : 16 / sizeof(T);

template <class T>
DANLU_INLINE void whole_square(const T* source, int64_t source_stride, T* target, int64_t target_stride) {
  Vec<T, kSide<T>> square[kSide<T>];
#pragma GCC unroll 16
  for (auto& row : square) {
    asm("" : "+r"(source));  // One pointer for all rows.
    row = load<T, kSide<T>>(source), source += source_stride;
  }
  transpose(square);
#pragma GCC unroll 16
  for (const auto& row : square) {
    asm("" : "+r"(target));
    store(target, row), target += target_stride;
  }
}

// At least a square each way. The last squares overlap those before them. They are taken in blocks of one cache line
// each way, so that a line is done with before strides that collide in the cache can evict it.
template <class T>
void by_squares(const T* source, int64_t source_stride, T* target, int64_t target_stride, int64_t rows,
                int64_t columns) {
  constexpr int64_t side = kSide<T>, block = 64 / sizeof(T);
  // The source may come from far, so it is read in the order in which it lies, unless its lines are short and adjacent
  // or the target's rows collide. What the next block reads is drawn in meanwhile.
  const bool collides = target_stride * sizeof(T) % 1024 == 0, draws = rows * columns >= 4096;
  const bool across = columns >= rows && (collides || (rows < 256 && source_stride < 2 * rows));
  const int64_t outer = across ? rows : columns, inner = across ? columns : rows;
  const int64_t source_outer = across ? 1 : source_stride, source_inner = across ? source_stride : 1;
  const int64_t target_outer = across ? target_stride : 1, target_inner = across ? 1 : target_stride;
  for (int64_t first = 0; first < outer; first += block) {
    const int64_t end = std::min(first + block, outer);
    for (int64_t next = 0; next < inner; next += side) {
      const int64_t j = std::min(next, inner - side);
      for (int64_t line = first; line < end; line += side) {
        const int64_t i = std::min(line, outer - side);
        const T* from = source + i * source_outer + j * source_inner;
        if (draws && (across ? line : next) % block == 0) {
          const T* ahead = from + block * source_outer;
#pragma GCC unroll 16
          for (int r = 0; r < side; ++r, ahead += source_stride) __builtin_prefetch(ahead, 0, 2);
        }
        whole_square(from, source_stride, target + i * target_outer + j * target_inner, target_stride);
      }
    }
  }
}

template <class T>
void by_partial_squares(const T* source, int64_t source_stride, T* target, int64_t target_stride, int64_t rows,
                        int64_t columns) {
  constexpr int64_t n = kLanes<T>;
  for (int64_t row = 0; row < rows; row += n) {
    for (int64_t column = 0; column < columns; column += n) {
      const T* from = source + column * source_stride + row;
      const int64_t height = std::min(rows - row, n), width = std::min(columns - column, n);
      Vec<T> square[n];
#pragma GCC unroll 16
      for (int i = 0; i < n; ++i) square[i] = i < width ? load_partial(from + i * source_stride, height) : Vec<T>{};
      transpose(square);
      for (int i = 0; i < height; ++i) store_partial(target + (row + i) * target_stride + column, square[i], width);
    }
  }
}

}  // namespace

template <class T>
void transpose_elements(const T* source, int64_t source_stride, T* target, int64_t target_stride, int64_t rows,
                        int64_t columns) {
  if constexpr (sizeof(T) < 8) {
    if (target_stride == columns && columns == 2) return interleave<2>(source, source_stride, target, rows);
    if (target_stride == columns && columns == 3) return interleave<3>(source, source_stride, target, rows);
    if (target_stride == columns && columns == 4) return interleave<4>(source, source_stride, target, rows);
    if (source_stride == rows && rows == 2) return separate<2>(source, target, target_stride, columns);
    if (source_stride == rows && rows == 3) return separate<3>(source, target, target_stride, columns);
    if (source_stride == rows && rows == 4) return separate<4>(source, target, target_stride, columns);
  }
  const int64_t shorter = std::min(rows, columns);
  if (shorter >= kSide<T>) return by_squares(source, source_stride, target, target_stride, rows, columns);
  if constexpr (sizeof(T) >= 4) {
    if (shorter > 3) return by_partial_squares(source, source_stride, target, target_stride, rows, columns);
  }
  const bool across = columns >= rows;
  const int64_t source_step = across ? source_stride : 1, target_step = across ? 1 : target_stride;
  for (int64_t line = 0; line < shorter; ++line) {
    const T* from = source + line * (across ? 1 : source_stride);
    T* to = target + line * (across ? target_stride : 1);
#pragma GCC unroll 4
    for (int64_t i = std::max(rows, columns); i > 0; --i, from += source_step, to += target_step) {
      asm("" : "+r"(from));  // No vector loops for the strides that might be 1.
      *to = *from;
    }
  }
}

template void transpose_elements(const uint8_t*, int64_t, uint8_t*, int64_t, int64_t, int64_t);
template void transpose_elements(const uint16_t*, int64_t, uint16_t*, int64_t, int64_t, int64_t);
template void transpose_elements(const uint32_t*, int64_t, uint32_t*, int64_t, int64_t, int64_t);
template void transpose_elements(const uint64_t*, int64_t, uint64_t*, int64_t, int64_t, int64_t);

}  // namespace danlu
