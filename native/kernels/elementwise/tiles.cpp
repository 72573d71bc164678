#include "kernels/elementwise/tiles.h"

#include "kernels/transposing.h"
#include "simd/vector.h"

namespace danlu::elementwise {
namespace {

using namespace simd;

template <class T>
void copy_row(const T* source, T* target, int64_t count) {
  if (count >= 32 * kLanes<T>) {
    std::memcpy(target, source, count * sizeof(T));
    return;
  }
  constexpr int n = kLanes<T>;
  int64_t i = 0;
  for (; i + 4 * n <= count; i += 4 * n) {  // Loads first: a load waits for an earlier store at a like address.
    const Vec<T> a = load(source + i), b = load(source + i + n), c = load(source + i + 2 * n),
                 d = load(source + i + 3 * n);
    store(target + i, a), store(target + i + n, b), store(target + i + 2 * n, c), store(target + i + 3 * n, d);
  }
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(target + i, load(source + i));
  if (i < count) store_partial(target + i, load_partial(source + i, count - i), count - i);
}

template <class T>
void fill_row(T value, T* target, int64_t count) {
  const Vec<T> values = broadcast(value);
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(target + i, values);
  if (i < count) store_partial(target + i, values, count - i);
}

// target[i] = source[-i].
template <class T>
void copy_reversed(const T* source, T* target, int64_t count) {
  constexpr int n = kLanes<T>;
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + n <= count; i += n) {
    [&]<int... I>(Vec<T> v, std::integer_sequence<int, I...>) {
      store(target + i, __builtin_shufflevector(v, v, (n - 1 - I)...));
    }(load(source - i - (n - 1)), std::make_integer_sequence<int, n>{});
  }
  for (; i < count; ++i) target[i] = source[-i];
}

template <class T>
__attribute__((noinline)) void copy_strided(const T* source, int64_t source_stride, T* target, int64_t target_stride,
                                            int64_t count) {
  if (sizeof(T) == 4 && source_stride == 2 && target_stride == 1) {  // The compiler makes shuffles of this.
    for (int64_t i = 0; i < count; ++i) target[i] = source[2 * i];
    return;
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) target[i * target_stride] = source[i * source_stride];
}

template <class T>
void copy_tile(Tile source, Tile target, int64_t rows, int64_t columns) {
  const T* from = reinterpret_cast<const T*>(source.data);
  T* to = reinterpret_cast<T*>(target.data);
  const bool dense_target = target.column_stride == 1;
  if (dense_target && source.column_stride == 1 && source.row_stride == 0 && target.row_stride == columns &&
      columns < kLanes<T>) {  // A short row, repeated: what is there already is doubled.
    copy_row(from, to, columns);
    for (int64_t done = columns, all = rows * columns; done < all; done *= 2) {
      copy_row(to, to + done, done < all - done ? done : all - done);
    }
    return;
  }
  if (dense_target && source.column_stride == 1 && columns >= kLanes<T> && columns <= 2 * kLanes<T>) {
    for (const int64_t last = columns - kLanes<T>; rows > 0;
         --rows, from += source.row_stride, to += target.row_stride) {
      const Vec<T> first = load(from), second = load(from + last);  // They may overlap.
      store(to, first), store(to + last, second);
    }
    return;
  }
  if (dense_target && source.column_stride == 1) {
    for (int64_t r = 0; r < rows; ++r) copy_row(from + r * source.row_stride, to + r * target.row_stride, columns);
    return;
  }
  if (dense_target && source.column_stride == 0) {
    for (int64_t r = 0; r < rows; ++r) fill_row(from[r * source.row_stride], to + r * target.row_stride, columns);
    return;
  }
  if constexpr (sizeof(T) >= 4) {
    if (dense_target && source.column_stride == -1 && columns >= kLanes<T>) {
      for (int64_t r = 0; r < rows; ++r) {
        copy_reversed(from + r * source.row_stride, to + r * target.row_stride, columns);
      }
      return;
    }
  }
  if (dense_target && source.row_stride == 1 && rows > 1) {
    return copy_transposed(from, source.column_stride, to, target.row_stride, rows, columns);
  }
  if (columns >= rows) {
    for (int64_t r = 0; r < rows; ++r) {
      copy_strided(from + r * source.row_stride, source.column_stride, to + r * target.row_stride, target.column_stride,
                   columns);
    }
  } else {
    for (int64_t c = 0; c < columns; ++c) {
      copy_strided(from + c * source.column_stride, source.row_stride, to + c * target.column_stride, target.row_stride,
                   rows);
    }
  }
}

}  // namespace

TileCopy find_tile_copy(int element_size) {
  if (element_size == 1) return copy_tile<uint8_t>;
  if (element_size == 2) return copy_tile<uint16_t>;
  return element_size == 4 ? copy_tile<uint32_t> : copy_tile<uint64_t>;
}

}  // namespace danlu::elementwise
