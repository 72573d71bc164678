// How rows are dealt out to tiles.
#pragma once

#include "kernels/products/microkernel.h"

namespace danlu::products {

// The most panels that `multiply_tile_into` rounds to bfloat16 in one call.
inline constexpr int64_t kRoundedPanels = 128 / kPanel<float>;

// The rows of the next tile, of at most `height`. The last few tiles share what is `left` evenly: one of a row or two
// would wait for its own sums.
constexpr int64_t next_rows(int64_t left, int64_t height) {
  return left <= height ? left : left > height * height ? height : ceil_div(left, ceil_div(left, height));
}

}  // namespace danlu::products
