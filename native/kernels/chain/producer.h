// The kernels that take an epilogue, and the epilogue as they see it during one call. See EpiloguePlan in chain.h.
#pragma once

#include "runtime/kernel.h"
#include "simd/floats.h"

namespace danlu {

// The steps that are not done in registers.
class Tail {
 public:
  // For a finished and stored rectangle of the output, which starts `offset` elements after its first, in `column`.
  virtual void apply(int64_t offset, int64_t column, int64_t stride, int64_t rows, int64_t columns) const = 0;
};

struct Finish {
  const void *scale = nullptr, *shift = nullptr, *residual = nullptr;
  bool relu = false, clamps = false;
  double low = 0, high = 0;
  const Tail* tail = nullptr;

  bool has_head() const { return shift || residual || relu || clamps; }
};

// All of a finish but the tail, for an output of T.
template <class T>
struct Head {
  Head() = default;
  explicit Head(const Finish& finish)
      : scale(static_cast<const T*>(finish.scale)),
        shift(static_cast<const T*>(finish.shift)),
        residual(static_cast<const T*>(finish.residual)),
        relu(finish.relu),
        clamps(finish.clamps),
        low(static_cast<T>(finish.low)),
        high(static_cast<T>(finish.high)) {}

  bool empty() const { return !(shift || residual || relu || clamps); }

  // For the part of the output that starts `offset` elements further on, and `column` columns.
  Head from(int64_t offset, int64_t column) const {
    Head part = *this;
    if (scale) part.scale += column;
    if (shift) part.shift += column;
    if (residual) part.residual += offset;
    return part;
  }

  DANLU_INLINE simd::Vec<T> operator()(simd::Vec<T> y, int64_t offset, int64_t column, int64_t count) const {
    if (shift) {
      const simd::Vec<T> level = simd::read(shift + column, count);
      y = scale ? simd::fma(y, simd::read(scale + column, count), level) : y + level;
    }
    return unscaled(y, offset, count);
  }

  // For a kernel that takes neither scale nor shift.
  DANLU_INLINE simd::Vec<T> unscaled(simd::Vec<T> y, int64_t offset, int64_t count) const {
    if (residual) y += simd::read(residual + offset, count);
    if (relu) y = simd::max_or_second(simd::Vec<T>{}, y);
    if (clamps) y = simd::min(simd::broadcast(high), simd::max(simd::broadcast(low), y));
    return y;
  }

  // The same for a rectangle that is stored already.
  void apply(T* corner, int64_t stride, int64_t rows, int64_t columns) const;

  // Stores `count` columns of several rows, which start at these offsets in `output`. One of -1 is left out.
  void store(const simd::Vec<T>* values, std::span<const int64_t> rows, T* output, int64_t column, int64_t count) const;

  const T *scale = nullptr, *shift = nullptr, *residual = nullptr;
  bool relu = false, clamps = false;
  T low = 0, high = 0;
};

// Both parts of a finish, for a rectangle of `output` that is stored already.
template <class S>
void finish_stored(const Finish& finish, S* output, int64_t offset, int64_t column, int64_t stride, int64_t rows,
                   int64_t columns) {
  if constexpr (std::is_floating_point_v<S>) {
    if (finish.has_head()) Head<S>(finish).from(offset, column).apply(output + offset, stride, rows, columns);
  }
  if (finish.tail) finish.tail->apply(offset, column, stride, rows, columns);
}

class Producer {
 public:
  // Runs the kernel, and finishes each element of its first output once.
  virtual void produce(Arguments arguments, const Finish& finish) const = 0;
};

// Makes a kind of kernel a producer.
template <class Base = Kernel>
class Producing : public Base, public Producer {
 public:
  using Base::Base;
  void run(Arguments arguments) const final { produce(arguments, {}); }
};

}  // namespace danlu
