// One matrix product, for use inside any kernel.
#pragma once

#include "kernels/products/epilogue.h"
#include "kernels/products/packing.h"

namespace danlu::products {

// C (m, n) = epilogue(A (m, k) B (k, n)), for operands of float, double or bfloat16. The rows of C are contiguous.
template <class S>
struct Product {
  using T = Compute<S>;

  int64_t m, n, k;
  Matrix<S> a, b;
  T* c;
  int64_t c_stride;
  bool accumulate = false;  // adds to what C holds, before the epilogue
  Epilogue<T> epilogue = {};
  const T* packed_b = nullptr;  // B as `pack_operand` leaves it; `b` is then not read
  bool thick = false;           // a piece of a larger product, which must not turn to the methods for thin ones
  S* rounded = nullptr;         // takes the place of a null `c` for a C of bfloat16, without accumulation or a head
};

// Uses as many threads as the size warrants.
template <class T>
void multiply(const Product<T>& product);

// Stays on the calling thread.
template <class T>
void multiply_serial(const Product<T>& product);

// Whether a product of this shape gains from `packed_b`. If so, it gives the same bits with and without.
bool gains_from_packing(int64_t m, int64_t n, int64_t k);

// Packs a B (k, n) that many products will use into `packed_size<S>(k, n)` words.
template <class S>
void pack_operand(Compute<S>* target, Matrix<S> b, int64_t k, int64_t n);

template <class S>
int64_t packed_size(int64_t k, int64_t n);

// The number of threads that so many multiply-adds keep busy for longer than it takes to wake them.
int64_t threads_for(double multiply_adds);

// An array that is the sum of several parts, each of which a thread computes on its own.
template <class S>
class PartialSums {
 public:
  PartialSums(S* total, int64_t count, int64_t parts)
      : total_(total), count_(count), parts_(parts), memory_((parts - kInPlace) * count) {}

  // Uninitialised.
  Compute<S>* part(int64_t index) const {
    return index < kInPlace ? reinterpret_cast<Compute<S>*>(total_) : &memory_[(index - kInPlace) * count_];
  }

  // Adds the parts in their order.
  void finish() const;

 private:
  static constexpr int64_t kInPlace = kNarrow<S> ? 0 : 1;

  S* total_;
  int64_t count_, parts_;
  Scratch<Compute<S>> memory_;
};

}  // namespace danlu::products
