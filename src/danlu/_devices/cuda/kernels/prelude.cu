// In front of every kernel. It includes no header, so NVRTC needs none of the toolkit's files.

struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

#ifdef __CUDACC_RTC__
__device__ inline float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

template <class T> __device__ inline T load(const T* from) { return *from; }
__device__ inline float load(const float16* from) { return from_half(from->bits); }
__device__ inline float load(const bfloat16* from) { return __uint_as_float(unsigned(from->bits) << 16); }

template <class T, class V> __device__ inline void store(T* to, V value) { *to = T(value); }
template <class V> __device__ inline void store(float16* to, V value) { to->bits = to_half(float(value)); }
template <class V> __device__ inline void store(bfloat16* to, V value) {
  const unsigned bits = __float_as_uint(float(value));  // rounded to nearest, and ties to even
  to->bits = value != value ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// A value as it would be read back from an element of type T.
template <class T, class V> __device__ inline auto rounded(V value) {
  T element;
  store(&element, value);
  return load(&element);
}

// A CUDA graph freezes a kernel's arguments, so there the numbers that may change come from a table.
template <class T> __device__ inline T current(const T* table, int k, T argument) { return table ? table[k] : argument; }

// NaN wins, unlike in fmax and fmin.
template <class T> __device__ inline T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ inline T smaller(T a, T b) { return a < b || a != a ? a : b; }
__device__ inline float infinity() { return __uint_as_float(0x7F800000u); }

// The grid is bounded, and its threads take turns over any count.
#define FOR_EACH(i, count) \
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (long long)gridDim.x * blockDim.x)

// Every thread of a block gives a value, and gets them all combined. A block is a whole number of warps.
template <class T, class Combine> __device__ T over_block(T value, Combine combine) {
  __shared__ T of_warps[32];
  for (int lanes = 16; lanes; lanes /= 2) value = combine(value, __shfl_xor_sync(0xFFFFFFFFu, value, lanes));
  __syncthreads();  // the last call's readers are done
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, of_warps[warp]);
  return value;
}
