// The register tile that every matrix product and convolution is a loop around.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/products/terms.h"

namespace danlu::products {

// Tile and block sizes of one instruction set.
struct Blocking {
  int vectors;           // across the widest tile
  int rows[4];           // of a tile that is 1, 2, ... vectors wide
  int dot_rows;          // of a tile of dot products
  int64_t depth;         // summed in registers before the tile is added to memory
  int64_t cached_bytes;  // of B that stay in L2 while the rows of A pass by
};

inline constexpr Blocking kBlocking = simd::kVectorBytes == 64   ? Blocking{4, {8, 8, 8, 6}, 6, 1024, 512 << 10}
                                      : simd::kVectorBytes == 32 ? Blocking{2, {8, 6}, 3, 512, 256 << 10}
                                      : simd::kRegisters == 32   ? Blocking{4, {8, 8, 7, 5}, 6, 512, 256 << 10}
                                                                 : Blocking{2, {8, 5}, 2, 512, 128 << 10};
inline constexpr int kMaxRows = 8;
inline constexpr int kDotColumns = 4;

// The columns of the widest tile. A packed B is a row of such panels.
template <class T>
inline constexpr int64_t kPanel = kBlocking.vectors * simd::kLanes<T>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t unit) { return ceil_div(a, unit) * unit; }

// The size of the equal parts, each a multiple of `unit`, into which `total` falls when none may much exceed `limit`.
constexpr int64_t even_part(int64_t total, int64_t limit, int64_t unit = 1) {
  if (total <= std::max(limit, unit)) return round_up(std::max<int64_t>(total, 1), unit);
  return round_up(ceil_div(total, ceil_div(total, std::max(limit, unit))), unit);
}

// The rows of the tallest tile for `columns` columns, or for a whole panel if there are more.
template <class T>
constexpr int64_t tile_rows(int64_t columns) {
  return kBlocking.rows[ceil_div(std::min(columns, kPanel<T>), simd::kLanes<T>) - 1];
}

// Where one term of a tile's sum starts, in elements from the tile's pointers into A and B.
struct Block {
  int64_t a, b;
};
inline constexpr Block kOnlyBlock{0, 0};

// c[r][j] = bias[j] + the sum over blocks and k < depth of a[r][block.a + k a_step] * b[block.b + k b_step + j].
//
// Each row has a pointer of its own, so a tile may run across the rows and images of a convolution. B is read in whole
// vectors: its rows must be readable up to the next multiple of the vector's length.
template <class T>
struct Tile {
  const T* a[kMaxRows];
  T* c[kMaxRows];
  const T* b;
  int64_t a_step = 1, b_step = 0, depth = 0;
  const Block* blocks = &kOnlyBlock;
  int64_t block_count = 1;
  const T* bias = nullptr;
  bool accumulate = false;  // adds to C
  bool paired = false;      // A and B hold pairs of bfloat16, and the depth counts pairs
  // Memory that a later tile needs: it is drawn into L2, `ahead_step` bytes for each step of the sum.
  const void* ahead = nullptr;
  int64_t ahead_step = 0;
  // So many tiles side by side share the rows of A. Their parts of B, and of `ahead`, lie so far apart.
  int64_t panels = 1, panel_step = 0, ahead_panel_step = 0;
  // The finish: c scale + shift for each column, or c + shift, or neither; adds what lies `residual`
  // bytes after each element of C, unless that is 0; then clamps at zero.
  intptr_t residual = 0;
  bool relu = false;
  const T *scale = nullptr, *shift = nullptr;
};

// 1 <= columns <= kPanel<T> and 1 <= rows <= tile_rows<T>(columns). Several panels must be whole ones.
template <class T>
void multiply_tile(const Tile<T>& tile, int64_t rows, int64_t columns);

// The same into rows of any stored type, which take the place of `tile.c`. bfloat16 takes at most
// `kRoundedPanels` panels, and nothing can be added to it.
void multiply_tile_into(BFloat16* const* c, Tile<float>& tile, int64_t rows, int64_t columns);

template <class T>
void multiply_tile_into(T* const* c, Tile<T>& tile, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) tile.c[r] = c[r];
  multiply_tile(tile, rows, columns);
}

// The tile for operands that are both contiguous along the sum, and too thin to be worth packing:
// sums[r][j] = the sum over blocks and k < depth of a[r][block.a + k] * b[j][block.b + k].
template <class T>
struct DotTile {
  const T* a[kMaxRows];
  const T* b[kDotColumns];  // all are read: repeat a pointer at an edge
  int64_t depth = 0;
  const Block* blocks = &kOnlyBlock;
  int64_t block_count = 1;
  Compute<T> sums[kMaxRows][kDotColumns];
};

// 1 <= rows <= kBlocking.dot_rows.
template <class T>
void multiply_dots(DotTile<T>& tile, int64_t rows);

}  // namespace danlu::products
