#include "kernels/products/packing.h"

#include "kernels/products/microkernel.h"
#include "kernels/transposing.h"

namespace danlu::products {
namespace {

using simd::kLanes;
using simd::Vec;

// A source of so many elements may come from far, in an order that the hardware prefetcher does not follow.
constexpr int64_t kLarge = 1 << 13;

// A source is a set of lines, each contiguous in memory. `read(line, at, count)` gives up to a vector of one.
template <class S>
struct Strided {
  const S* first;
  int64_t stride;

  const S* start(int64_t line) const { return first + line * stride; }
  DANLU_INLINE auto read(int64_t line, int64_t at, int64_t count) const { return simd::read(start(line) + at, count); }
  void draw(int64_t line, int64_t at) const { prefetch(start(line) + at, 1); }
};

template <class S>
struct Gathered {
  const S* first;
  const int64_t* offsets;

  DANLU_INLINE auto read(int64_t line, int64_t at, int64_t count) const {
    return simd::read(first + offsets[line] + at, count);
  }
};

// Pairs of neighbours within lines of `depth` terms.
template <class S>
struct PairedAlong {
  Strided<S> terms;
  int64_t depth;

  DANLU_INLINE auto read(int64_t line, int64_t at, int64_t count) const {
    return read_pairs(terms.start(line) + 2 * at, std::min(2 * count, depth - 2 * at));
  }
  void draw(int64_t line, int64_t at) const { terms.draw(line, 2 * at); }
};

// Pairs of neighbours among `depth` lines.
template <class Lines>
struct PairedAcross {
  Lines terms;
  int64_t depth;

  DANLU_INLINE auto read(int64_t line, int64_t at, int64_t count) const {
    return pair_up(terms.read(2 * line, at, count),
                   2 * line + 1 < depth ? terms.read(2 * line + 1, at, count) : Vec<float>{});
  }
  void draw(int64_t line, int64_t at) const { terms.draw(2 * line, at), terms.draw(2 * line + 1, at); }
};

// The source's lines become the target's rows.
template <class T, class Lines>
void copy_lines(T* target, int64_t target_stride, Lines source, int64_t rows, int64_t columns, bool fill) {
  constexpr int64_t lanes = kLanes<Compute<T>>;
  const int64_t edge = columns % lanes, whole = columns - edge;
  for (int64_t r = 0; r < rows; ++r, target += target_stride) {
    int64_t j = 0;
    for (; j + 2 * lanes <= whole; j += 2 * lanes) {
      asm("" : "+r"(j));  // Rows are short: a call of memcpy, which the compiler would put here, costs more.
      simd::write(target + j, source.read(r, j, lanes), lanes);
      simd::write(target + j + lanes, source.read(r, j + lanes, lanes), lanes);
    }
    if (j < whole) simd::write(target + j, source.read(r, j, lanes), lanes);
    if (edge) simd::write(target + whole, source.read(r, whole, edge), fill ? lanes : edge);
  }
}

// One square of at most a vector each way.
template <bool Whole, class T, class Lines>
DANLU_INLINE void transpose_square(T* target, int64_t target_stride, Lines source, int64_t line, int64_t at,
                                   int64_t rows, int64_t columns, bool fill) {
  constexpr int lanes = kLanes<Compute<T>>;
  Vec<Compute<T>> square[lanes];
#pragma GCC unroll 16
  for (int j = 0; j < lanes; ++j) square[j] = j < columns ? source.read(line + j, at, rows) : Vec<Compute<T>>{};
  simd::transpose(square);
#pragma GCC unroll 16
  for (int r = 0; r < lanes; ++r, target += target_stride) {
    if (!Whole && r == rows) break;
    simd::write(target, square[r], Whole || fill ? lanes : columns);
  }
}

// The source's lines become the target's columns.
template <class T, class Lines>
void copy_crosswise(T* target, int64_t target_stride, Lines source, int64_t rows, int64_t columns, bool fill) {
  constexpr int64_t lanes = kLanes<Compute<T>>, band = 512;  // rows whose cache lines wait in L2 for the next columns
  const bool large = rows * columns >= kLarge;
  for (int64_t first = 0; first < rows; first += band) {
    for (int64_t j = 0; j < columns; j += lanes) {
      for (int64_t r = first; r < std::min(rows, first + band); r += lanes) {
        for (int64_t next = j + lanes; large && next < j + 2 * lanes; ++next) source.draw(next, r);
        T* to = target + r * target_stride + j;
        const int64_t height = std::min(lanes, rows - r), width = std::min(lanes, columns - j);
        if (height == lanes && width == lanes) {
          transpose_square<true>(to, target_stride, source, j, r, lanes, lanes, fill);
        } else {
          transpose_square<false>(to, target_stride, source, j, r, height, width, fill);
        }
      }
    }
  }
}

template <class T, class S>
void copy_any(T* target, int64_t target_stride, Matrix<S> source, int64_t rows, int64_t columns, bool fill) {
  constexpr int64_t lanes = kLanes<Compute<T>>;
  if (source.column_stride == 1) {
    return copy_lines(target, target_stride, Strided<S>{source.data, source.row_stride}, rows, columns, fill);
  }
  if constexpr (std::is_same_v<T, S>) {
    if (source.row_stride == 1) {
      for (int64_t r = 0; fill && columns % lanes && r < rows; ++r) {
        simd::write(target + r * target_stride + columns - columns % lanes, Vec<Compute<T>>{}, lanes);
      }
      return copy_transposed(source.data, source.column_stride, target, target_stride, rows, columns);
    }
  } else if (source.row_stride == 1 && std::min(rows, columns) > (fill ? 1 : 3)) {
    return copy_crosswise(target, target_stride, Strided<S>{source.data, source.column_stride}, rows, columns, fill);
  }
  for (int64_t r = 0; r < rows; ++r, target += target_stride) {
    if (fill && columns % lanes) simd::write(target + columns - columns % lanes, Vec<Compute<T>>{}, lanes);
    for (int64_t j = 0; j < columns; ++j) write_one(target + j, simd::read_one(source.at(r, j)));
  }
}

// Packs B as target[word][column], or if `left` as target[column][word].
template <class S>
void pack_pairs(float* target, int64_t target_stride, Matrix<S> b, int64_t depth, int64_t columns, bool left) {
  const int64_t pairs = words<S>(depth), height = left ? columns : pairs, width = left ? pairs : columns;
  if (b.row_stride == 1) {
    const PairedAlong<S> source{{b.data, b.column_stride}, depth};
    return left ? copy_lines(target, target_stride, source, height, width, true)
                : copy_crosswise(target, target_stride, source, height, width, true);
  }
  if (b.column_stride == 1) {
    const PairedAcross<Strided<S>> source{{b.data, b.row_stride}, depth};
    return left ? copy_crosswise(target, target_stride, source, height, width, true)
                : copy_lines(target, target_stride, source, height, width, true);
  }
  for (int64_t r = 0; r < height; ++r) {
    std::memset(target + r * target_stride, 0, round_up(width, kLanes<float>) * sizeof(float));
  }
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < columns; ++j) {
      float* word = left ? target + j * target_stride + k / 2 : target + k / 2 * target_stride + j;
      reinterpret_cast<S*>(word)[k % 2] = *b.at(k, j);
    }
  }
}

}  // namespace

template <class T, class S>
void copy_matrix(T* target, int64_t target_stride, Matrix<S> source, int64_t rows, int64_t columns) {
  copy_any(target, target_stride, source, rows, columns, false);
}

template <class T, class S>
void pack_matrix(T* target, int64_t target_stride, Matrix<S> source, int64_t rows, int64_t columns) {
  copy_any(target, target_stride, source, rows, columns, true);
}

template <class S>
void pack_left(Compute<S>* target, int64_t target_stride, Matrix<S> a, int64_t rows, int64_t depth) {
  if constexpr (kMayPair<S>) {
    if (paired<S>()) return pack_pairs(target, target_stride, a.transposed(), depth, rows, true);
  }
  pack_matrix(target, target_stride, a, rows, depth);
}

template <class S>
void pack_right(Compute<S>* target, int64_t target_stride, Matrix<S> b, int64_t depth, int64_t columns) {
  if constexpr (kMayPair<S>) {
    if (paired<S>()) return pack_pairs(target, target_stride, b, depth, columns, false);
  }
  pack_matrix(target, target_stride, b, depth, columns);
}

template <class S>
void pack_gathered(Compute<S>* target, int64_t target_stride, const S* first, const int64_t* offsets, int64_t depth,
                   int64_t columns) {
  const Gathered<S> rows{first, offsets};
  if constexpr (kMayPair<S>) {
    const PairedAcross<Gathered<S>> pairs{rows, depth};
    if (paired<S>()) return copy_lines(target, target_stride, pairs, words<S>(depth), columns, true);
  }
  copy_lines(target, target_stride, rows, depth, columns, true);
}

template <class S>
void pack_panels(Compute<S>* target, Matrix<S> b, int64_t depth, int64_t columns) {
  constexpr int64_t panel = kPanel<Compute<S>>;
  const bool by_rows = b.column_stride == 1, draw = by_rows && depth * columns >= kLarge;
  const int64_t band = by_rows ? 8 : depth, spread = words<S>(depth);
  // Contiguous rows are read a few at a time across all panels.
  for (int64_t k = 0; k < depth; k += band) {
    Compute<S>* first = target + words<S>(k) * panel;
    const int64_t rows = std::min(band, depth - k);
    int64_t j = 0;
    for (; by_rows && rows == 8 && !paired<S>() && j + panel <= columns; j += panel) {
      const S* from = b.at(k, j);
      const int64_t ahead = draw ? 8 * b.row_stride : 0;
#pragma GCC unroll 8
      for (int r = 0; r < 8; ++r, from += b.row_stride) {
        prefetch(from + ahead, panel);
        for (int64_t v = 0; v < panel; v += kLanes<Compute<S>>) {
          simd::store(first + j * spread + r * panel + v, simd::read(from + v, kLanes<Compute<S>>));
        }
      }
    }
    for (int64_t next = k + band; draw && next < k + 2 * band; ++next) prefetch(b.at(next, j), columns - j);
    for (; j < columns; j += panel)
      pack_right(first + j * spread, panel, b.from(k, j), rows, std::min(panel, columns - j));
  }
}

#define DANLU_INSTANTIATE(S)                                                                     \
  template void copy_matrix(Compute<S>*, int64_t, Matrix<S>, int64_t, int64_t);                  \
  template void pack_matrix(Compute<S>*, int64_t, Matrix<S>, int64_t, int64_t);                  \
  template void pack_left(Compute<S>*, int64_t, Matrix<S>, int64_t, int64_t);                    \
  template void pack_right(Compute<S>*, int64_t, Matrix<S>, int64_t, int64_t);                   \
  template void pack_gathered(Compute<S>*, int64_t, const S*, const int64_t*, int64_t, int64_t); \
  template void pack_panels(Compute<S>*, Matrix<S>, int64_t, int64_t);
DANLU_INSTANTIATE(float)
DANLU_INSTANTIATE(double)
DANLU_INSTANTIATE(BFloat16)
template void copy_matrix(BFloat16*, int64_t, Matrix<float>, int64_t, int64_t);
template void copy_matrix(BFloat16*, int64_t, Matrix<BFloat16>, int64_t, int64_t);

}  // namespace danlu::products
