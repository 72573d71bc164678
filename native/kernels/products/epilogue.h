// What happens to a finished piece of a product while it is still in registers, or in L1.
#pragma once

#include <cstdint>

#include "kernels/chain/producer.h"
#include "kernels/products/microkernel.h"

namespace danlu::products {

// c = tail(head(c + bias))
template <class T>
struct Epilogue {
  const T* bias = nullptr;  // one for each column
  Head<T> head = {};        // its residual lies apart from C
  const Tail* tail = nullptr;
  int64_t offset = 0, column = 0;  // of C in the whole output, which is where the tail looks

  bool empty() const { return !bias && head.empty() && !tail; }

  // For the part of C that starts so many elements after its first, and so many columns.
  Epilogue from(int64_t elements, int64_t columns) const {
    return {bias ? bias + columns : nullptr, head.from(elements, columns), tail, offset + elements, column + columns};
  }

  // Leaves to `tile` what it can do in registers, for the C at `c`, and returns what is left.
  Epilogue enter(Tile<T>& tile, const T* c) const {
    tile.residual = head.residual ? reinterpret_cast<intptr_t>(head.residual) - reinterpret_cast<intptr_t>(c) : 0;
    tile.relu = head.relu;
    Epilogue rest{nullptr, {}, tail, offset, column};
    rest.head.clamps = head.clamps, rest.head.low = head.low, rest.head.high = head.high;
    return rest;
  }

  // Gives `tile` its vectors, when it starts in column `j` of C.
  void aim(Tile<T>& tile, int64_t j) const {
    if (bias) tile.bias = bias + j;
    if (head.scale) tile.scale = head.scale + j;
    if (head.shift) tile.shift = head.shift + j;
  }

  // `c` may be null if there is only a tail.
  void apply(T* c, int64_t c_stride, int64_t rows, int64_t columns) const {
    if (bias) {
      Head<T> biased;
      biased.shift = bias;
      biased.apply(c, c_stride, rows, columns);
    }
    if (!head.empty()) head.apply(c, c_stride, rows, columns);
    if (tail) tail->apply(offset, column, c_stride, rows, columns);
  }
};

}  // namespace danlu::products
