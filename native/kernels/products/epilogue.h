// What happens to a finished piece of a product while it is still in L1.
#pragma once

#include <cstdint>

#include "kernels/products.h"
#include "kernels/products/microkernel.h"

namespace danlu::products {

// c = activation(c + bias + residual)
template <class T>
struct Epilogue {
  const T* bias = nullptr;      // one for each column
  const T* residual = nullptr;  // laid out like C, and apart from it
  Activation activation = Activation::None;

  bool empty() const { return !bias && !residual && activation == Activation::None; }

  // For the part of C that starts `offset` elements after its first, in `column`.
  Epilogue from(int64_t offset, int64_t column) const {
    return {bias ? bias + column : nullptr, residual ? residual + offset : nullptr, activation};
  }

  // What is left once the microkernel has added the bias.
  Epilogue after_bias() const { return {nullptr, residual, activation}; }

  // Leaves to `tile` what it can do in registers, for the C at `c`, and returns what is left. The caller sets the bias.
  Epilogue enter(Tile<T>& tile, const T* c) const {
    tile.residual = residual ? reinterpret_cast<intptr_t>(residual) - reinterpret_cast<intptr_t>(c) : 0;
    tile.relu = activation == Activation::Relu;
    return {nullptr, nullptr, tile.relu ? Activation::None : activation};
  }

  void apply(T* c, int64_t c_stride, int64_t rows, int64_t columns) const;
};

}  // namespace danlu::products
