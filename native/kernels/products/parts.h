// Products cut into smaller products.
#pragma once

#include "kernels/products/microkernel.h"
#include "kernels/products/thin.h"

namespace danlu::products {

// The rows [row, row + m) and the columns [column, column + n) of a product. `column` starts a panel if B is packed.
template <class S>
Product<S> part_of(Product<S> p, int64_t row, int64_t m, int64_t column, int64_t n) {
  const int64_t offset = row * p.c_stride + column;
  p.thick = p.thick || std::min(p.m, p.n) > kThin;
  p.m = m, p.n = n;
  p.a = p.a.from(row, 0);
  p.rounded ? void(p.rounded += offset) : void(p.c += offset);
  p.epilogue = p.epilogue.from(offset, column);
  if (p.packed_b) {
    p.packed_b += column * words<S>(p.k);
  } else {
    p.b = p.b.from(0, column);
  }
  return p;
}

// A C of bfloat16 that no single tile finishes is summed in float32, a rectangle at a time, and then rounded.
template <class Multiply>
void multiply_through_floats(const Product<BFloat16>& p, Multiply multiply) {
  const int64_t height = even_part(p.m, 1024), width = even_part(p.n, (1 << 20) / height, kPanel<float>);
  Scratch<float> sums(height * std::min(width, p.n));
  for (int64_t i = 0; i < p.m; i += height) {
    for (int64_t j = 0; j < p.n; j += width) {
      Product<BFloat16> part = part_of(p, i, std::min(height, p.m - i), j, std::min(width, p.n - j));
      BFloat16* rounded = std::exchange(part.rounded, nullptr);
      part.c = sums.data(), part.c_stride = part.n;
      const Tail* tail = std::exchange(part.epilogue.tail, nullptr);
      multiply(part);
      copy_matrix<BFloat16, float>(rounded, p.c_stride, {part.c, part.n, 1}, part.m, part.n);
      if (tail) tail->apply(part.epilogue.offset, part.epilogue.column, p.c_stride, part.m, part.n);
    }
  }
}

}  // namespace danlu::products
