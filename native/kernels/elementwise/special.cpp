// The special functions that distributions and initialisers use. _ops/special/series.py is their reference.
#include <cstdio>
#include <stdexcept>
#include <string>

#include "kernels/elementwise/table.h"
#include "simd/math.h"

namespace danlu::elementwise {
namespace {

using namespace simd;
using Doubles = Vec<double>;

constexpr double kPi = 3.14159265358979323846, kHalfRootPi = 0.88622692545275801365;
constexpr int kShift = 9;  // The asymptotic series are exact to rounding from this argument on.

template <class V>
V complementary_error(V x) {
  if constexpr (std::is_same_v<V, Doubles>) {
    return erfc(x);
  } else {
    // The square of the leading bits is exact, so the exponential does not magnify its rounding.
    const V size = min(abs(x), all<V>(10.2)), lead = bit_cast<V>(bit_cast<Vec<uint32_t>>(size) & 0xfffff000u);
    const V tail = exp((lead - size) * (lead + size)) * scaled_erfc(size) * exp(-lead * lead);
    return x == 0 ? all<V>(1) : x < 0 ? 2 - tail : tail;
  }
}

// Winitzki's estimate has three digits, and each of Halley's steps triples them.
template <class V>
V inverse_error(V x) {
  const V p = abs(x), scaled = log1p(-p * p) * all<V>(-1 / 0.147);
  const V middle = all<V>(2 / (kPi * 0.147)) - scaled * all<V>(0.147 / 2);
  V y = sqrt(scaled / (sqrt(middle * middle + scaled) + middle));
  for (int step = 0; step < (std::is_same_v<V, Doubles> ? 3 : 1); ++step) {
    const V excess = p < all<V>(0.5) ? erf(y) - p : (1 - p) - complementary_error(y);
    const V newton = excess * all<V>(kHalfRootPi) * exp(y * y);
    y -= newton / (1 + y * newton);
  }
  return copysign(p == 1 ? all<V>(kInfinity<double>) : y, x);
}

// Reflection, for negative arguments, is rare enough for the C library.
Doubles sine_of_pi_times(Doubles x) { return sin(kPi * (x - round(x))); }

__attribute__((noinline)) Doubles log_gamma(Doubles x) {
  const Doubles z = x < 0 ? 1 - x : x, raised = z < kShift ? z + kShift : z, inverse = 1 / raised;
  Doubles rising = z;
  for (int step = 1; step < kShift; ++step) rising *= z + double(step);
  const Doubles series = polynomial(inverse * inverse, 1 / 156.0, -691 / 360360.0, 1 / 1188.0, -1 / 1680.0, 1 / 1260.0,
                                    -1 / 360.0, 1 / 12.0);
  Doubles y = (raised - 0.5) * (log(raised) - 1) + 0.41893853320467274178 + series * inverse;  // (ln 2 pi - 1) / 2
  y = ((z == 1) | (z == 2)) ? Doubles{} : z < kShift ? y - log(rising) : y;
  if (any(x < 0)) y = x < 0 ? log(kPi / abs(sine_of_pi_times(x))) - y : y;
  return abs(x) == kInfinity<double> ? abs(x) : y;
}

__attribute__((noinline)) Doubles digamma(Doubles x) {
  const Doubles z = x < 0 ? 1 - x : x, inverse = 1 / (z + kShift), square = inverse * inverse;
  const Doubles series =
      polynomial(square, 1 / 12.0, -691 / 32760.0, 1 / 132.0, -1 / 240.0, 1 / 252.0, -1 / 120.0, 1 / 12.0);
  Doubles y = log(z + kShift) - 0.5 * inverse - series * square - 1 / z;
  for (int step = 1; step < kShift; ++step) y -= 1 / (z + double(step));
  if (!any(x < 0)) return y;
  const Doubles angle = kPi * (x - round(x));
  return x < 0 ? (angle == 0 ? broadcast(kNan<double>) : y - kPi * cos(angle) / sin(angle)) : y;
}

__attribute__((noinline)) Doubles trigamma(Doubles x) {
  const Doubles z = x < 0 ? 1 - x : x, inverse = 1 / (z + kShift), square = inverse * inverse;
  const Doubles series =
      polynomial(square, -3617 / 510.0, 7 / 6.0, -691 / 2730.0, 5 / 66.0, -1 / 30.0, 1 / 42.0, -1 / 30.0, 1 / 6.0);
  Doubles y = inverse + square * (0.5 + series * inverse);
  for (int step = 0; step < kShift; ++step) y += 1 / ((z + double(step)) * (z + double(step)));
  if (!any(x < 0)) return y;
  const Doubles ratio = kPi / sine_of_pi_times(x);
  return x < 0 ? ratio * ratio - y : y;
}

// The terms of these series cancel near their roots, so float32 is computed in float64 too.
template <int... I>
Vec<float> by_halves(Doubles (*function)(Doubles), Vec<float> x, std::integer_sequence<int, I...>) {
  constexpr int n = sizeof...(I);
  const auto low = convert<float>(function(convert<double>(__builtin_shufflevector(x, x, I...))));
  const auto high = convert<float>(function(convert<double>(__builtin_shufflevector(x, x, (I + n)...))));
  return __builtin_shufflevector(low, high, I..., (I + n)...);
}

Doubles in_doubles(Doubles (*function)(Doubles), Doubles x) { return function(x); }

Vec<float> in_doubles(Doubles (*function)(Doubles), Vec<float> x) {
  return by_halves(function, x, std::make_integer_sequence<int, kLanes<double>>{});
}

template <class V>
V log_add_exp(V a, V b) {
  return max(a, b) + log1p(exp(a == b ? V{} : -abs(a - b)));  // Equal infinities have no difference.
}

[[noreturn]] void refuse_probability(const char* name, double value) {
  char shown[32];
  std::snprintf(shown, sizeof shown, "%.9g", value);
  throw std::runtime_error(std::string("the ") + name + " must hold probabilities from 0 to 1, but holds " + shown +
                           ". For logits, use binary_cross_entropy_with_logits.");
}

template <class V>
void require_probabilities(const char* name, V x) {
  const auto outside = ~((x >= 0) & (x <= 1));
  for (int lane = 0; any(outside); ++lane) {
    if (outside[lane]) refuse_probability(name, x[lane]);
  }
}

template <class V>
V binary_cross_entropy(V p, V t) {
  require_probabilities("input", p), require_probabilities("target", t);
  return (t - 1) * max_or_second(log1p(-p), all<V>(-100)) - t * max_or_second(log(p), all<V>(-100));
}

constexpr int kSeries = 4 * kTranscendental;

constexpr Operation kOperations[] = {
    operation<1>(
        "erfc", [](auto x) { return complementary_error(x); }, kTranscendental),
    operation<1>(
        "erfinv", [](auto x) { return inverse_error(x); }, kSeries),
    operation<1>(
        "lgamma", [](auto x) { return in_doubles(log_gamma, x); }, kSeries),
    operation<1>(
        "digamma", [](auto x) { return in_doubles(digamma, x); }, kSeries),
    operation<1>(
        "trigamma", [](auto x) { return in_doubles(trigamma, x); }, kSeries),
    operation<2>(
        "logaddexp", [](auto a, auto b) { return log_add_exp(a, b); }, kTranscendental),
    operation<2, kFloat32>(
        "xlogy", []<class V>(V a, V b) { return ((a == 0) & (b == b)) ? V{} : a * log(b); }, kTranscendental),
    operation<2, kFloat32>(
        "binary_cross_entropy", [](auto p, auto t) { return binary_cross_entropy(p, t); }, 2 * kTranscendental),
};

}  // namespace

std::span<const Operation> special_operations() { return kOperations; }

}  // namespace danlu::elementwise
