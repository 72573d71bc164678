// One product, shared out among the threads.
#include "kernels/products/gemm.h"

#include "kernels/products/parts.h"
#include "runtime/threads.h"

namespace danlu::products {
namespace {

using simd::kLanes;

// Whether threads should share out the sum, so that each reads its own part of both operands.
bool is_deep(int64_t m, int64_t n, int64_t k) { return k >= 8 * std::max(m, n) && m * n <= (1 << 14); }

// Each thread sums a part of a long k into a C of its own.
template <class S, class T = Compute<S>>
void split_depth(const Product<S>& p, int64_t threads) {
  if constexpr (kNarrow<S>) {
    if (p.rounded) return multiply_through_floats(p, [&](const Product<S>& part) { split_depth(part, threads); });
  }
  const int64_t depth = round_up(ceil_div(p.k, threads), kLanes<S>), parts = ceil_div(p.k, depth);
  const PartialSums<T> sums(p.c, p.m * p.n, parts);
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin, k = part * depth; part < end; ++part, k += depth) {
      multiply_serial<S>({p.m, p.n, std::min(depth, p.k - k), p.a.from(0, k), p.b.from(k, 0), sums.part(part), p.n,
                          part == 0 && p.accumulate});
    }
  });
  sums.finish();
  p.epilogue.apply(p.c, p.c_stride, p.m, p.n);
}

// Each thread takes one rectangle of C, from the grid in which the slowest has least to multiply and to pack.
template <class S, class T = Compute<S>>
void split_output(const Product<S>& p, int64_t threads) {
  // What bringing one element costs, in multiply-adds.
  const int64_t a_cost = p.a.column_stride == 1 ? 4 : 12, b_cost = p.packed_b ? 6 : 12;
  int64_t height = p.m, width = p.n, least = INT64_MAX;
  for (int64_t across = 1; across <= threads; ++across) {
    const int64_t rows = ceil_div(p.m, threads / across);
    const int64_t columns = std::min(p.n, round_up(ceil_div(p.n, across), p.packed_b ? kPanel<T> : kLanes<T>));
    const int64_t cost = rows * round_up(columns, kLanes<T>) + rows * a_cost + columns * b_cost;
    if (cost < least) least = cost, height = rows, width = columns;
  }
  const int64_t across = ceil_div(p.n, width);
  // In fixed ranges, so that a repeated product finds each part of B in the cache that had it last.
  parallel_for(ceil_div(p.m, height) * across, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t i = task / across * height, j = task % across * width;
      multiply_serial(part_of(p, i, std::min(height, p.m - i), j, std::min(width, p.n - j)));
    }
  });
}

}  // namespace

int64_t threads_for(double multiply_adds) {
  constexpr double per_thread = kLanes<float> << 17;  // about 20 microseconds
  return static_cast<int64_t>(std::clamp<double>(multiply_adds / per_thread, 1, thread_count()));
}

template <class T>
void multiply(const Product<T>& p) {
  // A thin product waits for memory about as long as one of eight rows or columns computes, and twice that for a B
  // which one core's cache cannot hold.
  const int64_t least_rows = p.n * p.k * static_cast<int64_t>(sizeof(T)) > kBlocking.cached_bytes ? 16 : 8;
  const int64_t threads =
      threads_for(1.0 * std::max(p.m, least_rows) * std::max<int64_t>(p.n, 8) * p.k * sizeof(Compute<T>) / 4);
  if (threads == 1 || p.m == 0 || p.n == 0) return multiply_serial(p);
  is_deep(p.m, p.n, p.k) && !p.packed_b && p.c_stride == p.n ? split_depth(p, threads) : split_output(p, threads);
}

bool gains_from_packing(int64_t m, int64_t n, int64_t k) {
  // With many rows, packing is a small share of the time.
  return m > kThin && m <= 1024 && n >= 32 && n * k >= (1 << 14) && !is_deep(m, n, k);
}

template <class S>
int64_t packed_size(int64_t k, int64_t n) {
  return words<S>(k) * round_up(n, kPanel<Compute<S>>);
}

template <class S>
void pack_operand(Compute<S>* target, Matrix<S> b, int64_t k, int64_t n) {
  constexpr int64_t panel = kPanel<Compute<S>>;
  parallel_for(ceil_div(n, panel), ceil_div(1 << 17, std::max(k * panel, panel)), [&](int64_t begin, int64_t end) {
    const int64_t j = begin * panel;
    pack_panels(target + j * words<S>(k), b.from(0, j), k, std::min(end * panel, n) - j);
  });
}

template <class S>
void PartialSums<S>::finish() const {
  if (parts_ == kInPlace) return;
  parallel_for(count_, 1 << 15, [&](int64_t begin, int64_t end) {
    simd::for_each_vector<Compute<S>>(end - begin, [&](int64_t i, int64_t count) DANLU_ALWAYS {
      auto sum = simd::read(part(0) + begin + i, count);
      for (int64_t index = 1; index < parts_; ++index) sum += simd::read(part(index) + begin + i, count);
      simd::write(total_ + begin + i, sum, count);
    });
  });
}

#define DANLU_INSTANTIATE(S)                                            \
  template void multiply(const Product<S>&);                            \
  template int64_t packed_size<S>(int64_t, int64_t);                    \
  template void pack_operand(Compute<S>*, Matrix<S>, int64_t, int64_t); \
  template class PartialSums<S>;
DANLU_INSTANTIATE(float)
DANLU_INSTANTIATE(double)
DANLU_INSTANTIATE(BFloat16)

}  // namespace danlu::products
