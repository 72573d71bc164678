// Roots, powers, rounding and the transcendental functions.
#include <stdexcept>

#include "kernels/elementwise/table.h"
#include "simd/math.h"

namespace danlu::elementwise {
namespace {

using namespace simd;

// function(inputs...) on each half of the lanes, in float64.
template <class F, class... Inputs>
Vec<float> in_float64(F function, Inputs... inputs) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    constexpr int n = sizeof...(I);
    const auto lower = [](Vec<float> v) { return convert<double>(__builtin_shufflevector(v, v, I...)); };
    const auto upper = [](Vec<float> v) { return convert<double>(__builtin_shufflevector(v, v, (I + n)...)); };
    const auto low = convert<float>(function(lower(inputs)...)), high = convert<float>(function(upper(inputs)...));
    return __builtin_shufflevector(low, high, I..., (I + n)...);
  }(std::make_integer_sequence<int, kLanes<double>>{});
}

// log2(2^power (1 + r)) to 34 bits: log(1 + r) = 2 atanh(r / (2 + r)).
Vec<double> long_log2(Vec<double> power, Vec<double> r) {
  constexpr double c = 2 * kLog2E;
  const Vec<double> s = r / (2 + r);
  return fma(s, polynomial(s * s, c / 11, c / 9, c / 7, c / 5, c / 3, c), power);
}

// With more bits than it keeps, so that powers of ten give whole numbers.
Vec<float> log10(Vec<float> x) {
  const auto [power, r] = exponential::Factors<float>(x);
  const auto scaled = [](auto... factors) { return long_log2(factors...) * 0.30102999566398119521; };
  return exponential::with_limits(x, in_float64(scaled, power, r));
}

// 2^(y log2 x) magnifies the error of the logarithm, so it is computed in float64.
Vec<float> power_of_positive(Vec<float> x, Vec<float> y) {
  const auto raise = [](Vec<double> power, Vec<double> r, Vec<double> exponent) {
    constexpr double rounder = exponential::Format<double>::kRounder;
    const auto u = max_or_second(broadcast(-200.0), min_or_second(broadcast(200.0), exponent * long_log2(power, r)));
    const Vec<double> shifted = u + rounder, rest = (u - (shifted - rounder)) * (1 / kLog2E);
    const Vec<double> near_one =
        polynomial(rest, 1 / 40320.0, 1 / 5040.0, 1 / 720.0, 1 / 120.0, 1 / 24.0, 1 / 6.0, 0.5, 1.0, 1.0);
    return bit_cast<Vec<double>>(bit_cast<Vec<uint64_t>>(near_one) + (bit_cast<Vec<uint64_t>>(shifted) << 52));
  };
  const auto [power, r] = exponential::Factors<float>(x);
  return in_float64(raise, x == 0 ? broadcast(-kInfinity<float>) : power, r, y);
}

template <class V>
__attribute__((noinline, flatten)) V any_power(V x, V y) {
  if constexpr (std::is_same_v<V, Vec<float>>) {
    const auto plain =
        (bit_cast<Vec<uint32_t>>(x) < bit_cast<uint32_t>(kInfinity<float>)) & (abs(y) < kInfinity<float>);
    if (!any(~plain | (y == 0))) return power_of_positive(x, y);
    return each_lane(x, y, [](float a, float b) { return __builtin_powf(a, b); });
  } else {
    return each_lane(x, y, [](double a, double b) { return __builtin_pow(a, b); });
  }
}

// The exponents that models use are products, quotients and roots. Calls `use` with the function of x for one of them,
// or else returns what `otherwise` gives.
template <class T, class Use, class Otherwise>
DANLU_INLINE auto for_exponent(T exponent, Use use, Otherwise otherwise) {
  if (exponent == 3) return use([](auto x) { return x * x * x; });
  if (exponent == 2) return use([](auto x) { return x * x; });
  if (exponent == 1) return use([](auto x) { return x; });
  if (exponent == 4) return use([](auto x) { return (x * x) * (x * x); });
  if (exponent == -1) return use([](auto x) { return 1 / x; });
  if (exponent == -2) return use([](auto x) { return 1 / (x * x); });
  // For pow, -inf and -0 have positive roots.
  if (exponent == 0.5) return use([](auto x) { return sqrt(x == -kInfinity<T> ? -x : x + 0); });
  if (exponent == -0.5) return use([](auto x) { return 1 / sqrt(x == -kInfinity<T> ? -x : x + 0); });
  return otherwise();
}

template <class V>
V power(V x, V y) {
  const auto general = [&] { return any_power(x, y); };
  return any(y != y[0]) ? general() : for_exponent(y[0], [&](auto function) { return function(x); }, general);
}

constexpr Operation kAnyPower = operation<2>("pow", [](auto x, auto y) { return power(x, y); }, kTranscendental);

// One exponent for all is looked at only once.
void raise(const Stream* inputs, void* output, int64_t count) {
  const auto general = [&] { kAnyPower.float32(inputs, output, count); };
  if (inputs[1].mask != Stream::kRepeating) return general();
  for_exponent(
      *static_cast<const float*>(inputs[1].data),
      [&]<class F>(F) { apply<float, Signature::Uniform, F, 0>(inputs, output, count); }, general);
}

constexpr Operation with_float32(Operation row, Loop loop) { return row.float32 = loop, row; }

template <class V>
concept Whole = std::is_integral_v<Lane<V>>;

// The quotient, rounded towards zero. That of two numbers of 32 bits is exact in float64.
template <Whole V>
__attribute__((noinline)) V whole_quotient(V a, V b) {
  if (any(b == 0)) throw std::runtime_error("ZeroDivisionError: an integer tensor is divided by zero.");
  if (!any((a <= INT32_MIN) | (a > INT32_MAX) | (b < INT32_MIN) | (b > INT32_MAX))) {
    const auto real = [](V v) { return convert<double>(convert<int32_t>(v)); };
    return convert<Lane<V>>(convert<int32_t>(real(a) / real(b)));
  }
  V quotient;
  for (int i = 0; i < kLanesOf<V>; ++i) quotient[i] = b[i] == -1 ? -static_cast<uint64_t>(a[i]) : a[i] / b[i];
  return quotient;
}

template <Whole V>
V left_over(V a, V b, V quotient) {
  using Bits = Vec<std::make_unsigned_t<Lane<V>>>;  // Unsigned overflow is defined.
  return bit_cast<V>(bit_cast<Bits>(a) - bit_cast<Bits>(quotient) * bit_cast<Bits>(b));
}

template <Whole V>
V fmod(V a, V b) {
  return left_over(a, b, whole_quotient(a, b));
}

template <Whole V>
V floor_divide(V a, V b) {
  const V quotient = whole_quotient(a, b), rest = left_over(a, b, quotient);
  return quotient + ((rest != 0) & ((rest ^ b) < 0));  // True is -1.
}

template <Whole V>
V remainder(V a, V b) {
  return left_over(a, b, floor_divide(a, b));
}

// a - b trunc(a / b) is exact in float64 while the quotient is short.
Vec<float> fmod(Vec<float> a, Vec<float> b) {
  if (any(~((abs(a) < abs(b) * 0x1p24f) & (abs(b) < kInfinity<float>)))) {
    return each_lane(a, b, [](float x, float y) { return __builtin_fmodf(x, y); });
  }
  return copysign(in_float64([](auto x, auto y) { return x - y * trunc(x / y); }, a, b), a);
}

Vec<float> remainder(Vec<float> a, Vec<float> b) {
  const Vec<float> rest = fmod(a, b);
  return (b < 0 ? -rest : rest) < 0 ? rest + b : rest;
}

// A quotient of floats that lies just below a whole number may round up to it, but not in float64 while it is short.
Vec<float> floor_divide(Vec<float> a, Vec<float> b) {
  const Vec<float> quotient = in_float64([](auto x, auto y) { return floor(x / y); }, a, b);
  const Vec<float> behind_zero = ((a != 0) & (a * b < 0)) ? all<Vec<float>>(-1) : quotient;
  return b == 0 ? quotient : abs(a) == kInfinity<float> ? a - a : abs(b) == kInfinity<float> ? behind_zero : quotient;
}

Vec<float> whole_quotient(Vec<float> a, Vec<float> b) { return trunc(a / b); }

// An infinity counts even beside NaN.
Vec<float> hypot(Vec<float> a, Vec<float> b) {
  const Vec<float> length = in_float64([](auto x, auto y) { return sqrt(x * x + y * y); }, a, b);
  return ((abs(a) == kInfinity<float>) | (abs(b) == kInfinity<float>)) ? broadcast(kInfinity<float>) : length;
}

Vec<float> cosine_from_sine(Vec<float> x) { return sqrt((1 - x) * (1 + x)); }

constexpr Operation kOperations[] = {
    operation<2, kFloat32 | kIntegers>(
        "floor_divide", [](auto a, auto b) { return floor_divide(a, b); }, kTranscendental),
    operation<2, kFloat32 | kIntegers>(
        "trunc_divide", [](auto a, auto b) { return whole_quotient(a, b); }, kTranscendental),
    operation<2, kFloat32 | kIntegers>(
        "fmod", [](auto a, auto b) { return fmod(a, b); }, kTranscendental),
    operation<2, kFloat32 | kIntegers>(
        "remainder", [](auto a, auto b) { return remainder(a, b); }, kTranscendental),
    operation<1, kFloat32>(
        "exp2", [](auto x) { return exp2(x); }, kTranscendental),
    operation<1, kFloat32>(
        "log2", [](auto x) { return log2(x); }, kTranscendental),
    operation<1, kFloat32>(
        "log10", [](auto x) { return log10(x); }, kTranscendental),
    operation<1, kFloat32>(
        "tan", [](auto x) { return sin(x) / cos(x); }, kTranscendental),
    operation<2, kFloat32>(
        "atan2", [](auto y, auto x) { return atan2(y, x); }, kTranscendental),
    operation<1, kFloat32>(
        "asin", [](auto x) { return atan2(x, cosine_from_sine(x)); }, kTranscendental),
    operation<1, kFloat32>(
        "acos", [](auto x) { return atan2(cosine_from_sine(x), x); }, kTranscendental),
    operation<2, kFloat32>(
        "hypot", [](auto a, auto b) { return hypot(a, b); }, kTranscendental),
    operation<2, kFloat32>("copysign", [](auto a, auto b) { return copysign(a, b); }),
    operation<1>("reciprocal", [](auto x) { return 1 / x; }),
    operation<1>("sqrt", [](auto x) { return sqrt(x); }),
    operation<1>("rsqrt", [](auto x) { return rsqrt(x); }),
    operation<1>("floor", [](auto x) { return floor(x); }),
    operation<1>("ceil", [](auto x) { return ceil(x); }),
    operation<1>("trunc", [](auto x) { return trunc(x); }),
    operation<1>("round", [](auto x) { return round(x); }),
    with_float32(kAnyPower, raise),
    operation<1>(
        "exp", [](auto x) { return exp(x); }, kTranscendental),
    operation<1>(
        "expm1", [](auto x) { return expm1(x); }, kTranscendental),
    operation<1>(
        "log", [](auto x) { return log(x); }, kTranscendental),
    operation<1>(
        "log1p", [](auto x) { return log1p(x); }, kTranscendental),
    operation<1>(
        "erf", [](auto x) { return erf(x); }, kTranscendental),
    operation<1>(
        "sin", [](auto x) { return sin(x); }, kTranscendental),
    operation<1>(
        "cos", [](auto x) { return cos(x); }, kTranscendental),
    operation<1>(
        "tanh", [](auto x) { return tanh(x); }, kTranscendental),
    operation<1>(
        "sigmoid", [](auto x) { return sigmoid(x); }, kTranscendental),
    operation<2>("tanh_backward", [](auto g, auto y) { return g * (1 - y * y); }),
    operation<2>("sigmoid_backward", [](auto g, auto y) { return g * (1 - y) * y; }),
};

}  // namespace

std::span<const Operation> mathematical_operations() { return kOperations; }

}  // namespace danlu::elementwise
