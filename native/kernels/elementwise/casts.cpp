// Conversions between the real dtypes: plain loops, which the compiler vectorises.
#include <cmath>
#include <limits>
#include <stdexcept>

#include "kernels/elementwise/loop.h"
#include "simd/floats.h"

namespace danlu::elementwise {
namespace {

using simd::bit_cast;

// Types of their own, so that they overload. Any byte but zero is true.
enum class Bool : uint8_t {};
enum class Half : uint16_t {};
enum class BFloat : uint16_t {};

// Branches round floating-point arithmetic would keep a loop from being vectorised.
uint32_t choose(bool condition, uint32_t yes, uint32_t no) { return no ^ ((yes ^ no) & -uint32_t{condition}); }

template <class T>
T decode(T value) {
  return value;
}

int32_t decode(Bool value) { return (static_cast<int32_t>(value) + 255) >> 8; }

float decode(BFloat value) { return bit_cast<float>(static_cast<uint32_t>(value) << 16); }

float decode(Half value) {
  const uint32_t bits = static_cast<uint32_t>(value), size = bits & 0x7fff;
  const uint32_t denormal = bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24f);
  const uint32_t normal = (size << 13) + choose(size >= 0x7c00, 224 << 23, 112 << 23);
  return bit_cast<float>((bits & 0x8000) << 16 | choose(size < 0x400, denormal, normal));
}

// Adding just under half of what is dropped, and the lowest bit that is kept, rounds to nearest even.
uint32_t drop_bits(uint32_t bits, int count) { return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count; }

BFloat to_bfloat(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  return static_cast<BFloat>(choose((bits & 0x7fffffff) > 0x7f800000, 0x7fc0, drop_bits(bits, 16)));
}

Half to_half(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), size = bits & 0x7fffffff;
  // The last place of 0.5f is the smallest float16, so this addition does the rounding.
  const uint32_t denormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - bit_cast<uint32_t>(0.5f);
  const uint32_t finite = choose(size < (113 << 23), denormal, drop_bits(size - (112 << 23), 13));
  const uint32_t beyond = choose(size > 0x7f800000, 0x7e00, 0x7c00);
  return static_cast<Half>((bits >> 16 & 0x8000) | choose(size >= (143 << 23), beyond, finite));
}

// C++ leaves the conversion of NaN, and of whatever does not fit, undefined. Here they give the lowest integer.
template <class To, class From>
To truncated(From value) {
  constexpr From lowest = std::numeric_limits<To>::min();
  return static_cast<To>(std::fabs(value) < -lowest ? value : lowest);
}

template <class To, class From>
To encode(From value) {
  if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(value != 0);
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(value);
  } else if constexpr (std::is_same_v<To, BFloat>) {
    return to_bfloat(value);
  } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, uint64_t>) {
    return value >= From{0x1p63} && value < From{0x1p64} ? static_cast<To>(value) : truncated<int64_t>(value);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
    return static_cast<To>(truncated<Wide>(value));  // Into a narrower type it wraps round, as between integers.
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
__attribute__((noinline)) void cast(const void* __restrict source, void* __restrict target, int64_t count) {
  const From* from = static_cast<const From*>(source);
  To* to = static_cast<To*>(target);
  int64_t i = 0;
#if defined(__F16C__) && defined(__AVX2__)
  if constexpr (std::is_same_v<From, Half>) {
    for (; i + 8 <= count; i += 8) {
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
    }
  } else if constexpr (std::is_same_v<To, Half>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
    }
  }
#endif
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<From, BFloat>) {
#pragma GCC unroll 4
    for (; i + 8 <= count; i += 8)
      simd::store(to + i, simd::read(reinterpret_cast<const simd::BFloat16*>(from + i), 8));
  } else if constexpr (std::is_same_v<To, BFloat>) {  // The compiler would narrow each intermediate result apart.
    const auto rounded = [](const float* source) {
      const auto v = simd::load(source);
      const auto bits = bit_cast<simd::Vec<uint32_t>>(v);
      return bit_cast<__m256i>(v != v ? simd::broadcast(0x7fc0u) : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    };
#pragma GCC unroll 2
    for (; i + 16 <= count; i += 16) {
      const __m256i packed = _mm256_packus_epi32(rounded(from + i), rounded(from + i + 8));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), _mm256_permute4x64_epi64(packed, 0xd8));
    }
  }
#endif
  for (; i < count; ++i) to[i] = encode<To>(decode(from[i]));
}

// Rare pairs go through a third type, which keeps the number of compiled loops small.
template <class From, class Middle, class To>
void cast_through(const void* source, void* target, int64_t count) {
  constexpr int64_t kBlock = 512;
  Middle middle[kBlock];
  for (int64_t i = 0; i < count; i += kBlock) {
    const int64_t length = count - i < kBlock ? count - i : kBlock;
    cast<From, Middle>(static_cast<const From*>(source) + i, middle, length);
    cast<Middle, To>(middle, static_cast<To*>(target) + i, length);
  }
}

template <class T, class... Others>
constexpr bool kOneOf = (std::is_same_v<T, Others> || ...);

template <class From, class To>
constexpr Cast choose_cast() {
  if constexpr (std::is_same_v<From, To>) {
    return nullptr;
  } else if constexpr (kOneOf<float, From, To>) {
    return cast<From, To>;
  } else if constexpr (kOneOf<Half, From, To> || kOneOf<BFloat, From, To>) {
    return cast_through<From, float, To>;
  } else if constexpr (kOneOf<int64_t, From, To> || kOneOf<uint64_t, From> || kOneOf<To, uint64_t>) {
    return cast<From, To>;
  } else if constexpr (kOneOf<double, From> && kOneOf<Bool, To>) {
    return cast<From, To>;
  } else {
    return cast_through<From, int64_t, To>;
  }
}

template <class Visit>
Cast with_type(Dtype dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case Dtype::Bool: return visit(Bool{});
    case Dtype::UInt8: return visit(uint8_t{});
    case Dtype::Int8: return visit(int8_t{});
    case Dtype::Int16: return visit(int16_t{});
    case Dtype::Int32: return visit(int32_t{});
    case Dtype::Int64: return visit(int64_t{});
    case Dtype::Float16: return visit(Half{});
    case Dtype::BFloat16: return visit(BFloat{});
    case Dtype::Float32: return visit(float{});
    case Dtype::Float64: return visit(double{});
    case Dtype::UInt16: return visit(uint16_t{});
    case Dtype::UInt32: return visit(uint32_t{});
    case Dtype::UInt64: return visit(uint64_t{});
    default: throw std::runtime_error("cast: only real dtypes have native casts");
  }
  // clang-format on
}

}  // namespace

Cast find_cast(Dtype from, Dtype to) {
  if (from == to) return nullptr;
  return with_type(
      from, [&]<class From>(From) { return with_type(to, []<class To>(To) { return choose_cast<From, To>(); }); });
}

}  // namespace danlu::elementwise
