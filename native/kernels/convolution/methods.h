// What the methods of convolution share.
#pragma once

#include <stdexcept>

#include "kernels/convolution/sweep.h"
#include "kernels/products/gemm.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace danlu::convolution {

using namespace products;
using simd::kLanes;
using simd::Vec;

KernelPtr make_direct(const Convolution& convolution, Role role);
KernelPtr make_direct_weight(const Convolution& convolution);
PackedWeight make_packed_direct(const Convolution& convolution, Role role);
KernelPtr make_planar(const Convolution& convolution, Role role);
KernelPtr make_pointwise_planes(const Convolution& convolution, Role role);  // null if it does not apply
KernelPtr make_depthwise(const Convolution& convolution, Role role);
KernelPtr make_depthwise_planes(const Convolution& convolution, Role role);
KernelPtr make_winograd(const Convolution& convolution, Role role);
PackedWeight make_packed_winograd(const Convolution& convolution, Role role);
KernelPtr make_scatter(const Convolution& convolution, Role role);
KernelPtr make_mirrored(const Convolution& convolution, Role role);

class SweepKernel : public Kernel {
 public:
  SweepKernel(const Convolution& convolution, Role role) : sweep_(convolution, role) {}
  int64_t cost() const override { return static_cast<int64_t>(std::min(sweep_.multiply_adds / 8, 1e18)); }

 protected:
  Sweep sweep_;
};

// Chooses between a method's kernel for images and its kernel for the weight, and between the dtypes.
template <template <class> class ForImages, template <class> class ForWeight>
KernelPtr make_for(const Convolution& convolution, Role role) {
  return role == Role::Weight ? simd::make_for_floats<ForWeight>(convolution.dtype, convolution, role)
                              : simd::make_for_floats<ForImages>(convolution.dtype, convolution, role);
}

inline bool channels_last(const Images& images) { return images.channels <= 1 || images.channel_stride == 1; }

inline bool has_contiguous_planes(const Images& images) {
  int64_t expected = 1;
  for (int dim = 2; dim >= 0; expected *= images.size[dim--]) {
    if (images.size[dim] > 1 && images.strides[dim] != expected) return false;
  }
  return true;
}

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Calls f(task) for each task, on the calling thread alone unless `threads` is more than one.
template <class F>
void run_tasks(int64_t count, int64_t threads, F f) {
  if (threads > 1) return parallel_tasks(count, f);
  for (int64_t task = 0; task < count; ++task) f(task);
}

// The least odd number of cache lines that holds `count` elements. Rows so far apart use all of a cache's sets.
template <class T>
constexpr int64_t spread_over_sets(int64_t count) {
  constexpr int64_t line = 64 / sizeof(T);
  return (ceil_div(count, line) | 1) * line;
}

template <class T>
void fill_zeros(T* target, int64_t count) {
  std::memset(target, 0, count * sizeof(T));
}

}  // namespace danlu::convolution
