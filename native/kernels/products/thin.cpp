#include "kernels/products/thin.h"

#include "kernels/products/microkernel.h"
#include "runtime/memory.h"

namespace danlu::products {
namespace {

using simd::kLanes;
using simd::Vec;

constexpr int64_t kDotDepth = 4096;  // summed in registers by a tile of dot products
constexpr int kStreams = 8;          // rows of B that `add_scaled_rows` reads side by side

// c[i * thin_step + j * wide_step] = row i of `thin` . row j of `wide`. The wide operand is read once.
template <class S, class T = Compute<S>>
void multiply_by_dots(const Product<S>& p, Matrix<S> thin, int64_t thin_rows, int64_t thin_step, Matrix<S> wide,
                      int64_t wide_rows, int64_t wide_step) {
  const int64_t stride = round_up(p.k, kLanes<S>);
  NearScratch<S> copy(thin.column_stride == 1 ? 0 : thin_rows * stride);
  if (thin.column_stride != 1) {
    copy_matrix(copy.data(), stride, thin, thin_rows, p.k);
    thin = {copy.data(), stride, 1};
  }
  const int64_t height = even_part(thin_rows, kBlocking.dot_rows);
  DotTile<S> tile;
  for (int64_t j = 0; j < wide_rows; j += kDotColumns) {
    const int64_t columns = std::min<int64_t>(kDotColumns, wide_rows - j);
    for (int64_t k = 0; k < p.k; k += kDotDepth) {
      tile.depth = std::min(kDotDepth, p.k - k);
      for (int64_t c = 0; c < kDotColumns; ++c) tile.b[c] = wide.at(j + std::min(c, columns - 1), k);
      for (int64_t i = 0; i < thin_rows; i += height) {
        const int64_t rows = std::min(height, thin_rows - i);
        for (int64_t r = 0; r < rows; ++r) tile.a[r] = thin.at(i + r, k);
        multiply_dots(tile, rows);
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t c = 0; c < columns; ++c) {
            T& target = p.c[(i + r) * thin_step + (j + c) * wide_step];
            target = k > 0 || p.accumulate ? target + tile.sums[r][c] : tile.sums[r][c];
          }
        }
      }
    }
  }
  p.epilogue.apply(p.c, p.c_stride, p.m, p.n);
}

// Adds multiples of the rows of B to the rows of C, which reads B in the order in which it lies.
template <class S, class T = Compute<S>>
void add_scaled_rows(const Product<S>& p) {
  constexpr int64_t lanes = kLanes<T>;
  int64_t k = 0;
  // One row keeps its factors in registers.
  for (; p.m == 1 && p.n % lanes == 0 && k + kStreams <= p.k; k += kStreams) {
    Vec<T> factors[kStreams];
    const S* rows[kStreams];
    for (int t = 0; t < kStreams; ++t)
      factors[t] = simd::broadcast(simd::read_one(p.a.at(0, k + t))), rows[t] = p.b.at(k + t, 0);
    const bool adds = k > 0 || p.accumulate;
    T* c = p.c;
    for (int64_t j = 0, n = p.n; j < n; j += lanes) {
      Vec<T> sum{};
#pragma GCC unroll 8
      for (int t = 0; t < kStreams; ++t) sum = simd::fma(factors[t], simd::read(rows[t] + j, lanes), sum);
      simd::store(c + j, adds ? simd::load(c + j) + sum : sum);
    }
  }
  for (; k < p.k; k += kStreams) {
    // Past the last row of B come rows of zeros, since even zero times an infinity would spoil the sum.
    const int64_t count = std::min<int64_t>(kStreams, p.k - k);
    T factors[kThin][kStreams] = {};
    for (int64_t r = 0; r < p.m; ++r) {
      for (int64_t t = 0; t < count; ++t) factors[r][t] = simd::read_one(p.a.at(r, k + t));
    }
    simd::for_each_vector<T>(p.n, [&](int64_t j, int64_t columns) DANLU_ALWAYS {
      Vec<T> rows[kStreams];
      for (int t = 0; t < kStreams; ++t) {
        rows[t] = t < count ? simd::read(p.b.at(k + t, 0) + j, columns) : Vec<T>{};
        prefetch(p.b.at(k + kStreams + t, 0) + j, 1);
      }
      for (int64_t r = 0; r < p.m; ++r) {
        Vec<T> sum{};
        for (int t = 0; t < kStreams; ++t) sum = simd::fma(simd::broadcast(factors[r][t]), rows[t], sum);
        T* c = p.c + r * p.c_stride + j;
        simd::write(c, k > 0 || p.accumulate ? simd::read(c, columns) + sum : sum, columns);
      }
    });
  }
  p.epilogue.apply(p.c, p.c_stride, p.m, p.n);
}

// One dot product, as four sums that do not wait for each other.
template <class S, class T = Compute<S>>
void multiply_vectors(const Product<S>& p) {
  constexpr int64_t lanes = kLanes<T>;
  T total = p.accumulate ? *p.c : T{};
  for (int64_t k = 0; k < p.k;) {
    const int64_t end = std::min(p.k, k + 4 * kDotDepth);
    Vec<T> sums[4] = {};
    const S *a = p.a.data, *b = p.b.data;
    for (; k + 4 * lanes <= end; k += 4 * lanes) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < 4; ++v) {
        sums[v] = simd::fma(simd::read(a + k + v * lanes, lanes), simd::read(b + k + v * lanes, lanes), sums[v]);
      }
    }
    for (int64_t count; k < end; k += count) {
      count = std::min(lanes, end - k);
      sums[0] = simd::fma(simd::read(a + k, count), simd::read(b + k, count), sums[0]);
    }
    total += simd::reduce_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  *p.c = total;
  p.epilogue.apply(p.c, 1, 1, 1);
}

}  // namespace

template <class S>
bool multiply_thin(const Product<S>& p) {
  using T = Compute<S>;
  // A dot product ends in a sum across lanes, which only a long k hides.
  const auto suits_dots = [&](int64_t rows) { return rows <= kThin && p.k >= rows * kLanes<T>; };
  // The microkernel cannot read a B of bfloat16 where it lies.
  // Nor does one row give it enough sums to keep busy.
  const bool far_b = (kNarrow<S> && p.m <= 2 && p.k > 0) ||
                     (p.m == 1 && p.k >= kStreams && p.n >= 8 * kLanes<T> && p.n % kLanes<T> == 0) ||
                     (p.n >= 256 && p.k * p.n * static_cast<int64_t>(sizeof(S)) > kBlocking.cached_bytes);
  if (p.m == 1 && p.n == 1 && p.a.column_stride == 1 && p.b.row_stride == 1) {
    multiply_vectors(p);
  } else if (suits_dots(p.m) && p.b.row_stride == 1 && (p.m <= p.n || p.a.column_stride != 1)) {
    multiply_by_dots(p, p.a, p.m, p.c_stride, p.b.transposed(), p.n, 1);
  } else if (suits_dots(p.n) && p.n < kLanes<T> && p.a.column_stride == 1) {
    multiply_by_dots(p, p.b.transposed(), p.n, 1, p.a, p.m, p.c_stride);
  } else if (p.m <= kThin && p.b.column_stride == 1 && far_b) {
    add_scaled_rows(p);
  } else if (p.n == 1 && p.m > 1 && p.c_stride == 1 &&
             p.a.row_stride == 1) {  // One column is also one row: C' = B' A'.
    multiply_serial<S>({1, p.m, p.k, p.b.transposed(), p.a.transposed(), p.c, p.m, p.accumulate});
    p.epilogue.apply(p.c, 1, p.m, 1);
  } else {
    return false;
  }
  return true;
}

template bool multiply_thin(const Product<float>&);
template bool multiply_thin(const Product<double>&);
template bool multiply_thin(const Product<BFloat16>&);

}  // namespace danlu::products
