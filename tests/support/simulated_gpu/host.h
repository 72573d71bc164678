// What CUDA gives a kernel, so that its source also compiles for the host. `threads.cpp` runs it.
#define __global__
#define __device__
#define __shared__ static

struct Place {
  unsigned x;
};
extern Place threadIdx, blockIdx, blockDim, gridDim;
extern "C" void __syncthreads();

template <class T>
T __shfl_xor_sync(unsigned, T value, int lanes) {
  static T offered[1024];
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x ^ lanes];
  __syncthreads();
  return value;
}

template <class T>
void atomicAdd(T* to, T value) {
  *to += value;
}
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }

// <cmath> would take longer to compile than the kernel.
#define MATH(name)                                          \
  template <class T, class... Rest>                         \
  T name(T x, Rest... rest) {                               \
    return T(__builtin_##name(double(x), double(rest)...)); \
  }
// clang-format off
MATH(exp) MATH(exp2) MATH(expm1) MATH(log) MATH(log2) MATH(log10) MATH(log1p) MATH(sqrt) MATH(pow) MATH(fabs)
MATH(sin) MATH(cos) MATH(tan) MATH(sinh) MATH(cosh) MATH(tanh) MATH(erf) MATH(erfc)
MATH(asin) MATH(acos) MATH(atan) MATH(asinh) MATH(acosh) MATH(atanh) MATH(floor) MATH(ceil) MATH(trunc) MATH(rint)
    // clang-format on

    template <class T>
    constexpr char kind = 'i';
template <class T>
constexpr char kind<T*> = 'p';
template <>
constexpr char kind<double> = 'f';

// A letter for each parameter, against which the arguments are checked.
template <class... A>
const char* kinds_of(void (*)(A...)) {
  static const char letters[] = {(sizeof(A) == 8 ? kind<A> : '?')..., 0};
  return letters;
}

template <class... A>
struct Call {
  Call(void (*kernel)(A...), A... arguments) { kernel(arguments...); }
};

template <class... A>
void call(void (*kernel)(A...), const char* words) {
  words -= 8;
  Call<A...>{kernel, *reinterpret_cast<const A*>(words += 8)...};  // braces keep the order
}
