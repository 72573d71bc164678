// Copies of strided matrices into the row-major forms that the microkernel reads.
#pragma once

#include "kernels/products/terms.h"
#include "runtime/memory.h"
#include "runtime/sanitizers.h"

namespace danlu::products {

// A matrix to read. Strides are in elements, and may be zero or negative.
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride;

  const T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Matrix from(int64_t row, int64_t column) const { return {at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// Asks for `count` elements to be drawn into L2. They need not exist.
template <class T>
inline void prefetch(const T* first, int64_t count) {
  for (int64_t at = 0; at < count; at += 64 / sizeof(T)) __builtin_prefetch(first + at, 0, 2);
}

// target[r * target_stride + j] = source(r, j). Either side of a copy of floats may be bfloat16.
template <class T, class S = T>
void copy_matrix(T* target, int64_t target_stride, Matrix<S> source, int64_t rows, int64_t columns);

// The same, with each row filled up with zeros to a whole number of vectors.
template <class T, class S = T>
void pack_matrix(T* target, int64_t target_stride, Matrix<S> source, int64_t rows, int64_t columns);

// Packs A as target[row][word], and B as target[word][column]. Rows are filled up as by `pack_matrix`.
template <class S>
void pack_left(Compute<S>* target, int64_t target_stride, Matrix<S> a, int64_t rows, int64_t depth);
template <class S>
void pack_right(Compute<S>* target, int64_t target_stride, Matrix<S> b, int64_t depth, int64_t columns);

// As `pack_right`, for a B whose row k is contiguous and starts at `first + offsets[k]`.
template <class S>
void pack_gathered(Compute<S>* target, int64_t target_stride, const S* first, const int64_t* offsets, int64_t depth,
                   int64_t columns);

// Packs B as panels of `words<S>(depth)` rows of kPanel columns, one after the other.
template <class S>
void pack_panels(Compute<S>* target, Matrix<S> b, int64_t depth, int64_t columns);

// Scratch that lies on the stack if it is small. Threads that ask the allocator for every little matrix of a batch
// would queue at its lock.
template <class T>
class NearScratch {
 public:
  explicit NearScratch(int64_t count) {
    if (count * sizeof(T) > sizeof near_ || sanitizers::exposing_overruns()) far_ = Scratch<T>(count);
  }

  T* data() { return far_.data() ? far_.data() : near_; }

 private:
  alignas(kAlignment) T near_[(16 << 10) / sizeof(T)];
  Scratch<T> far_;
};

// A small array, or none, in the type in which it is computed with. Only bfloat16 is copied.
template <class S>
class Widened {
 public:
  Widened(const S* values, int64_t count) {
    if constexpr (!kNarrow<S>) {
      data_ = values;
    } else if (values) {
      copy_ = Scratch<float>(count);
      copy_matrix<float, S>(copy_.data(), 0, {values, 0, 1}, 1, count);
      data_ = copy_.data();
    }
  }

  const Compute<S>* data() const { return data_; }

 private:
  Scratch<Compute<S>> copy_;
  const Compute<S>* data_ = nullptr;
};

}  // namespace danlu::products
