// One thread's product, cut into blocks that suit the caches.
#include <cstdlib>

#include "kernels/products/parts.h"
#include "kernels/products/rows.h"
#include "runtime/threads.h"

namespace danlu::products {
namespace {

using simd::kLanes;

constexpr int64_t kRowBlock = 1536;      // rows of A that stay in L3 while the blocks of B pass by
constexpr int64_t kCopiedRows = 96;      // of a copy of A that stays in L2, where B is narrow enough to pack again
constexpr int64_t kL1Bytes = 24 << 10;   // an operand this small is read where it lies
constexpr int64_t kStreamedDepth = 128;  // rows of a large B that are read side by side where they lie
constexpr int64_t kCopiedDepth = 512;    // columns of an A that is copied, which then shares L2 with B
constexpr int64_t kTurn = kLanes<float> << 15;  // multiply-adds that a thread takes at a time: some microseconds

// Where the panels of a block of B lie: column j of row k is at first[j * spread + k * step] when j starts a panel.
template <class T>
struct Panels {
  const T* first;
  int64_t spread, step;
  const T* ahead = nullptr;  // the next block, if it is packed already
};

// Some rows of one block: `p.k` is short enough for the registers, and B small enough for L2. `a` holds the words of A;
// if it is null, the rows of each tile are packed as they are reached. `draw_slab` brings the next terms of the wider
// operand.
template <class S, class T = Compute<S>>
void multiply_rows(const Product<S>& p, Matrix<T> a, Panels<T> b, bool draw_slab, int64_t begin, int64_t end) {
  const int64_t height = even_part(p.m, tile_rows<T>(p.n));
  // The hardware prefetcher cannot follow short rows that are read side by side, nor writes that come so fast.
  const auto streams = [&](int64_t length) {
    return length * sizeof(S) <= 1024 && p.m * length * sizeof(S) > (128 << 10);
  };
  const bool draw_a = p.a.column_stride == 1 && streams(p.k), draw_c = words<S>(p.k) <= 32 && streams(p.n);
  constexpr int64_t strip_stride = kBlocking.depth + 16;
  alignas(64) T strip[kNarrow<S> ? kMaxRows * strip_stride : 1];
  Tile<T> tile;
  tile.a_step = a.column_stride;
  tile.b_step = b.step;
  tile.depth = words<S>(p.k);
  tile.accumulate = p.accumulate;
  tile.paired = paired<S>();
  tile.panel_step = kPanel<T> * b.spread;
  const Epilogue<T> rest = p.epilogue.enter(tile, p.c);
  if (b.ahead) tile.ahead_step = std::min<int64_t>(64, ceil_div(kPanel<T> * sizeof(T), ceil_div(p.m, height)));
  if (draw_slab) {
    const int64_t bytes = (p.m > p.n ? p.a.column_stride : p.b.row_stride) * sizeof(S) * terms_per_word<S>();
    tile.ahead_step = std::min<int64_t>(64, ceil_div(bytes, ceil_div(p.m, height) * ceil_div(p.n, kPanel<T>)));
    tile.ahead = p.m > p.n ? p.a.at(0, p.k) : p.b.at(p.k, 0);
  }
  tile.ahead_panel_step = draw_slab ? tile.depth * tile.ahead_step : b.ahead ? tile.panel_step * sizeof(T) : 0;
  for (int64_t i = begin, pass = begin / height, rows; i < end; i += rows, ++pass) {
    rows = next_rows(end - i, height);
    const bool stripped = kNarrow<S> && !a.data;
    if (stripped) pack_left(strip, strip_stride, p.a.from(i, 0), rows, p.k);
    for (int64_t r = 0; r < rows; ++r) {
      tile.a[r] = stripped ? strip + r * strip_stride : a.at(i + r, 0);
      if (draw_a) prefetch(p.a.at(i + rows + r, 0), p.k);
      const int64_t later = (i + 2 * height + r) * p.c_stride;
      if (draw_c) p.rounded ? prefetch(p.rounded + later, p.n) : prefetch(p.c + later, p.n);
    }
    for (int64_t j = 0; j < p.n; j += tile.panels * kPanel<T>) {
      tile.panels = std::clamp<int64_t>((p.n - j) / kPanel<T>, 1, kNarrow<S> && p.rounded ? kRoundedPanels : INT64_MAX);
      tile.b = b.first + j * b.spread;
      if (b.ahead) {
        tile.ahead = reinterpret_cast<const char*>(b.ahead + j * b.spread) + pass * tile.depth * tile.ahead_step;
      }
      p.epilogue.aim(tile, j);
      const auto multiply_into = [&](auto* c) DANLU_ALWAYS {
        decltype(c) targets[kMaxRows];
        for (int64_t r = 0; r < kMaxRows; ++r) targets[r] = c + (i + r) * p.c_stride + j;
        multiply_tile_into(targets, tile, rows, std::min(kPanel<T>, p.n - j));
      };
      kNarrow<S>&& p.rounded ? multiply_into(p.rounded) : multiply_into(p.c);
      if (draw_slab) tile.ahead = static_cast<const char*>(tile.ahead) + tile.panels * tile.ahead_panel_step;
    }
    if (!rest.empty()) rest.from(i * p.c_stride, 0).apply(p.c ? p.c + i * p.c_stride : nullptr, p.c_stride, rows, p.n);
  }
}

template <class S, class T = Compute<S>>
void multiply_block(const Product<S>& p, Matrix<T> a, Panels<T> b, bool draw_slab) {
  if (draw_slab || p.m * p.n * p.k < 8 * kTurn) return multiply_rows(p, a, b, draw_slab, 0, p.m);
  const int64_t rows = round_up(ceil_div(kTurn, p.n * p.k), even_part(p.m, tile_rows<T>(p.n)));
  const int64_t count = std::max<int64_t>(p.m / rows, 1);
  with_help(count, [&](Turns& turns) {
    for (const int64_t turn : turns) {
      multiply_rows(p, a, b, false, turn * rows, turn + 1 < count ? (turn + 1) * rows : p.m);
    }
  });
}

// How a product is cut into blocks, and which operands are read where they lie.
template <class S, class T = Compute<S>>
struct Blocks {
  explicit Blocks(const Product<S>& p) {
    constexpr int64_t panel = kPanel<T>, size = sizeof(T);
    const bool small_b = p.k * std::abs(p.b.row_stride) * size <= kL1Bytes;
    // A long sum over short rows of both operands, as in a weight's gradient, waits for memory unless each slab is
    // drawn in while the one before is multiplied.
    const int64_t a_bytes = std::abs(p.a.column_stride) * size;
    slabs = p.a.row_stride == 1 && p.b.column_stride == 1 && !p.packed_b && p.k >= 8 * kStreamedDepth &&
            std::min(p.m, p.n) <= 64 && std::max(p.a.column_stride, p.b.row_stride) * size <= 1024;
    const bool near_a = p.k <= 8 || p.k * a_bytes <= kL1Bytes || a_bytes <= 256 || (slabs && a_bytes % 512 != 0);
    b_in_place =
        !kNarrow<S> && !p.packed_b && p.b.column_stride == 1 && p.n >= kLanes<T> &&
        ((p.m <= kThin && !p.thick) || small_b || (slabs && p.n % kLanes<T> == 0 && p.b.row_stride * size % 512 != 0));
    a_copied = p.a.column_stride != 1 && (kNarrow<S> || !near_a);
    const int64_t deepest = slabs || (b_in_place && !small_b) ? kStreamedDepth
                            : a_copied                        ? kCopiedDepth
                                                              : kBlocking.depth;
    depth = even_part(p.k, deepest * terms_per_word<S>(), kLanes<S>);
    height = even_part(p.m, a_copied && p.n <= 64 ? kCopiedRows : kRowBlock, tile_rows<T>(p.n));
    // A packed B shares L2 with the block that is drawn in behind it.
    const int64_t cached = p.packed_b ? kBlocking.cached_bytes / 2 : kBlocking.cached_bytes;
    width = even_part(p.n, cached / (words<S>(depth) * size) / panel * panel, panel);
    // bfloat16 would be widened again for every block of B.
    a_copied = a_copied || (kNarrow<S> && !paired<S>() && p.n > 2 * width);
  }

  bool slabs, a_copied, b_in_place;
  int64_t depth, height, width;
};

// A's words where they lie, if they can be read there.
template <class S>
Matrix<Compute<S>> words_of(const Product<S>& p) {
  if constexpr (kNarrow<S>) {
    const bool whole = paired<S>() && p.k % 2 == 0 && p.a.row_stride % 2 == 0;
    return {whole ? reinterpret_cast<const float*>(p.a.data) : nullptr, p.a.row_stride / 2, 1};
  } else {
    return p.a;
  }
}

template <class S, class T = Compute<S>>
void multiply_by_tiles(const Product<S>& p, const Blocks<S>& blocks) {
  constexpr int64_t panel = kPanel<T>;
  const auto [slabs, a_copied, b_in_place, depth, height, width] = blocks;
  const int64_t a_stride = words<S>(depth) + 64 / sizeof(T);  // never a multiple of the cache's way size
  const bool ragged = p.n % kLanes<T> != 0;
  NearScratch<T> a_copy(a_copied ? height * a_stride : 0);
  NearScratch<T> b_copy(p.packed_b ? 0 : words<S>(depth) * (!b_in_place ? width : ragged ? panel : 0));

  for (int64_t i = 0; i < p.m; i += height) {
    for (int64_t k = 0; k == 0 || k < p.k; k += depth) {
      Product<S> slab = part_of(p, i, std::min(height, p.m - i), 0, p.n);
      slab.k = std::min(depth, p.k - k);
      slab.a = slab.a.from(0, k);
      slab.accumulate = p.accumulate || k > 0;
      slab.packed_b = nullptr;
      if (k + depth < p.k) slab.epilogue = {};
      if (a_copied) pack_left(a_copy.data(), a_stride, slab.a, slab.m, slab.k);
      const Matrix<T> a = a_copied ? Matrix<T>{a_copy.data(), a_stride, 1} : words_of(slab);

      const auto multiply_columns = [&](int64_t first, int64_t count, Panels<T> b) {
        if (count > 0) multiply_block(part_of(slab, 0, slab.m, first, count), a, b, blocks.slabs);
      };
      for (int64_t j = 0; j < p.n; j += width) {
        const int64_t columns = std::min(width, p.n - j);
        if (p.packed_b) {
          const int64_t spread = words<S>(p.k);
          const T* first = p.packed_b + words<S>(k) * panel;
          const T* ahead = j + width < p.n ? first + (j + width) * spread : first + words<S>(slab.k) * panel;
          multiply_columns(j, columns, {first + j * spread, spread, panel, ahead});
          continue;
        }
        // A last panel that ends inside a vector cannot be read where it lies.
        const int64_t in_place = !b_in_place ? 0 : columns % kLanes<T> ? columns / panel * panel : columns;
        if constexpr (!kNarrow<S>) multiply_columns(j, in_place, {p.b.at(k, j), 1, p.b.row_stride});
        pack_panels(b_copy.data(), p.b.from(k, j + in_place), slab.k, columns - in_place);
        multiply_columns(j + in_place, columns - in_place, {b_copy.data(), words<S>(slab.k), panel});
      }
    }
  }
}

}  // namespace

template <class S>
void multiply_serial(const Product<S>& p) {
  if (p.m == 0 || p.n == 0) return;
  const bool thin = !p.packed_b && !p.thick && std::min(p.m, p.n) <= kThin;
  if (thin && !p.rounded && multiply_thin(p)) return;
  const Blocks<S> blocks(p);
  if constexpr (kNarrow<S>) {
    const bool unfinished = thin || blocks.depth < p.k;
    if (p.rounded && unfinished) return multiply_through_floats(p, multiply_serial<S>);
  }
  multiply_by_tiles(p, blocks);
}

template void multiply_serial(const Product<float>&);
template void multiply_serial(const Product<double>&);
template void multiply_serial(const Product<BFloat16>&);

}  // namespace danlu::products
