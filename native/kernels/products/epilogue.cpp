#include "kernels/products/epilogue.h"

#include <algorithm>

#include "simd/math.h"

namespace danlu::products {

template <class T>
void Epilogue<T>::apply(T* c, int64_t c_stride, int64_t rows, int64_t columns) const {
  if (empty()) return;
  for (int64_t r = 0; r < rows; ++r) {
    T* row = c + r * c_stride;
    const auto change = [=](auto f) DANLU_ALWAYS {
      simd::for_each_vector<T>(columns, [=](int64_t j, int64_t count) DANLU_ALWAYS {
        simd::write(row + j, f(simd::read(row + j, count), j, count), count);
      });
    };
    for (const T* term : {bias, residual ? residual + r * c_stride : nullptr}) {
      if (term) change([=](auto x, int64_t j, int64_t count) DANLU_ALWAYS { return x + simd::read(term + j, count); });
    }
    if (activation == Activation::Relu) change([](auto x, auto...) { return simd::max_or_second(simd::Vec<T>{}, x); });
    if (activation == Activation::Gelu) change([](auto x, auto...) DANLU_ALWAYS { return simd::gelu(x); });
  }
}

template struct Epilogue<float>;
template struct Epilogue<double>;

}  // namespace danlu::products
