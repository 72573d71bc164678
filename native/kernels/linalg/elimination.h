// Elimination on one matrix. Each algorithm looks left: a block first takes all that the finished part owes it, in one
// matrix product, and is then finished a row at a time.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/linalg/batch.h"
#include "kernels/products/gemm.h"
#include "runtime/threads.h"
#include "simd/floats.h"

namespace danlu::linalg {

// A matrix whose rows are filled up to whole vectors, so that no access needs a mask.
template <class T>
struct Padded {
  T* data;
  int64_t stride;

  // Rows that lie a multiple of a kilobyte apart would share a few sets of the cache.
  static int64_t stride_for(int64_t columns) {
    const int64_t whole = (columns + simd::kLanes<T> - 1) / simd::kLanes<T> * simd::kLanes<T>;
    return whole * sizeof(T) % 1024 ? whole : whole + 64 / sizeof(T);
  }

  T* operator[](int64_t row) const { return data + row * stride; }
  Padded from(int64_t row, int64_t column) const { return {(*this)[row] + column, stride}; }
  operator Matrix<T>() const { return {data, stride, 1}; }
};

template <class T>
class Eliminator {
 public:
  explicit Eliminator(bool threaded) : threaded_(threaded) {}

  // Replaces x (n, sides) by t^-1 x. Reads one triangle of t, and its diagonal unless `unit`.
  void substitute(Matrix<T> t, Padded<T> x, int64_t n, int64_t sides, bool upper, bool unit) const {
    for (int64_t done = 0; done < n; done += kBlock) {
      const int64_t count = std::min(kBlock, n - done), first = upper ? n - done - count : done;
      const int64_t known = upper ? n - done : 0;
      subtract_product(x.from(first, 0), t.from(first, known), x.from(known, 0), count, sides, done);
      substitute_block(t.from(first, first), x.from(first, 0), count, sides, upper, unit);
    }
  }

  // Replaces the upper triangle by U, with a = U^T U. Returns the first order whose minor is not positive, or 0.
  int32_t cholesky(Padded<T> a, int64_t n) const {
    int32_t info = 0;
    for (int64_t k = 0; k < n; k += kBlock) {
      const int64_t count = std::min(kBlock, n - k);
      const Padded<T> block = a.from(k, k);
      subtract_product(block, Matrix<T>(a.from(0, k)).transposed(), a.from(0, k), count, n - k, k);
      for (int64_t i = 0; i < count; ++i) {
        T root = 0;
        for (int64_t j = i / kLanes * kLanes; j < count; j += kLanes) {
          V row = simd::load(block[i] + j);
          for (int64_t r = 0; r < i; ++r) row -= block[r][i] * simd::load(block[r] + j);
          if (j <= i) root = std::sqrt(row[i - j]);
          simd::store(block[i] + j, row / root);
        }
        block[i][i] = root;
        if (!info && !(root > 0)) info = static_cast<int32_t>(k + i + 1);
      }
      substitute_block(Matrix<T>(block).transposed(), block.from(0, count), count, n - k - count, false, false);
    }
    return info;
  }

  // Replaces a by L and U; row i was swapped with row pivots[i] - 1. Returns the place of the first zero pivot, or 0.
  int32_t lu(Padded<T> a, int64_t rows, int64_t columns, int32_t* pivots) const {
    const int64_t steps = std::min(rows, columns);
    for (int64_t k = 0; k < steps; k += kBlock) {
      const int64_t count = std::min(kBlock, steps - k), width = std::min(kBlock, columns - k);
      subtract_product(a.from(k, k), a.from(k, 0), a.from(0, k), rows - k, width, k);
      for (int64_t j = k; j < k + count; ++j) pivots[j] = eliminate_column(a, rows, j, k + width);
      if (const int64_t rest = columns - k - width; rest > 0) {
        subtract_product(a.from(k, k + width), a.from(k, 0), a.from(0, k + width), count, rest, k);
        substitute_block(a.from(k, k), a.from(k, k + width), count, rest, false, true);
      }
    }
    for (int64_t i = 0; i < steps; ++i) {
      if (a[i][i] == 0) return static_cast<int32_t>(i + 1);
    }
    return 0;
  }

  static void swap_rows(Padded<T> a, int64_t first, int64_t second) {
    for (int64_t j = 0; first != second && j < a.stride; j += kLanes) {
      const V held = simd::load(a[first] + j);
      simd::store(a[first] + j, simd::load(a[second] + j));
      simd::store(a[second] + j, held);
    }
  }

 private:
  using V = simd::Vec<T>;
  static constexpr int kLanes = simd::kLanes<T>, kStrip = 4;
  static constexpr int64_t kBlock = 32;

  // c (m, n) -= a (m, k) b (k, n). The product can only add, so the smaller operand is negated.
  void subtract_product(Padded<T> c, Matrix<T> a, Matrix<T> b, int64_t m, int64_t n, int64_t k) const {
    if (k == 0) return;
    Matrix<T>& smaller = m <= n ? a : b;
    const int64_t rows = m <= n ? m : k, columns = m <= n ? k : n;
    const Scratch<T> negated(rows * columns);
    products::copy_matrix(negated.data(), columns, smaller, rows, columns);
    for (int64_t i = 0; i < rows * columns; ++i) negated[i] = -negated[i];
    smaller = {negated.data(), columns, 1};
    const products::Product<T> product{m, n, k, a, b, c.data, c.stride, true};
    threaded_ ? products::multiply(product) : products::multiply_serial(product);
  }

  void substitute_block(Matrix<T> t, Padded<T> x, int64_t n, int64_t sides, bool upper, bool unit) const {
    if (upper) {  // which is a lower triangle, read from its end
      t = {t.at(n - 1, n - 1), -t.row_stride, -t.column_stride}, x = {x[n - 1], -x.stride};
    }
    const auto strips = [&](int64_t begin, int64_t end) {
      for (; begin + kStrip <= end; begin += kStrip) substitute_strip<kStrip>(t, x.from(0, begin * kLanes), n, unit);
      for (; begin < end; ++begin) substitute_strip<1>(t, x.from(0, begin * kLanes), n, unit);
    };
    const int64_t vectors = (sides + kLanes - 1) / kLanes;
    threaded_ ? parallel_for(vectors, (1 << 13) / (n * n), strips) : strips(0, vectors);
  }

  template <int Vectors>
  static void substitute_strip(Matrix<T> t, Padded<T> x, int64_t n, bool unit) {
    for (int64_t i = 0; i < n; ++i) {
      V row[Vectors];
      for (int v = 0; v < Vectors; ++v) row[v] = simd::load(x[i] + v * kLanes);
      for (int64_t k = 0; k < i; ++k) {
        const T factor = *t.at(i, k);
        for (int v = 0; v < Vectors; ++v) row[v] -= factor * simd::load(x[k] + v * kLanes);
      }
      for (int v = 0; v < Vectors; ++v) simd::store(x[i] + v * kLanes, unit ? row[v] : row[v] / *t.at(i, i));
    }
  }

  // Brings the largest entry of column j to the diagonal, and clears below it, in the columns before `end`.
  static int32_t eliminate_column(Padded<T> a, int64_t rows, int64_t j, int64_t end) {
    int64_t chosen = j;
    T largest = std::abs(a[j][j]);
    for (int64_t i = j + 1; i < rows; ++i) {
      const T size = std::abs(a[i][j]);
      chosen = size > largest ? i : chosen, largest = size > largest ? size : largest;
    }
    swap_rows(a, j, chosen);
    const T pivot = a[j][j] == 0 ? 1 : a[j][j];
    const int64_t own = j / kLanes * kLanes;
    const auto before = simd::first_lanes<T>(j - own), after = ~simd::first_lanes<T>(j - own + 1);
    const V head = simd::load(a[j] + own);
    for (int64_t i = j + 1; i < rows; ++i) {
      const V factor = simd::broadcast(a[i][j] / pivot), row = simd::load(a[i] + own);
      simd::store(a[i] + own, after ? row - rounded_product(factor, head) : before ? row : factor);
      for (int64_t c = own + kLanes; c < end; c += kLanes) {
        simd::store(a[i] + c, simd::load(a[i] + c) - rounded_product(factor, simd::load(a[j] + c)));
      }
    }
    return static_cast<int32_t>(chosen + 1);
  }

  bool threaded_;
};

}  // namespace danlu::linalg
