// Arithmetic, comparisons and bitwise operations.
#include "kernels/elementwise/table.h"
#include "simd/math.h"

namespace danlu::elementwise {
namespace {

using namespace simd;

constexpr int kNumbers = kFloats | kIntegers, kRing = kFloats | kWrapping | kBytes, kBits = kIntegers | kBytes | kBool;

template <int Arity, int Kinds = kNumbers, class F>
constexpr Operation predicate(std::string_view name, F function) {
  return operation<Arity, Kinds, Signature::Predicate>(name, function);
}

// The lowest integer has no opposite, and wraps round to itself.
template <Vector V>
DANLU_INLINE V magnitude(V a) {
  if constexpr (std::is_integral_v<Lane<V>>) {
    return a < 0 ? bit_cast<V>(-bit_cast<Vec<std::make_unsigned_t<Lane<V>>>>(a)) : a;
  } else {
    return abs(a);
  }
}

// Of complex numbers, each in two neighbouring lanes.
template <Vector V>
DANLU_INLINE V complex_product(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    const V real = __builtin_shufflevector(b, b, (I & ~1)...), imaginary = __builtin_shufflevector(b, b, (I | 1)...);
    const V straight = a * real, crossed = __builtin_shufflevector(a, a, (I ^ 1)...) * imaginary;
    return fma(crossed, V{Lane<V>(I % 2 ? 1 : -1)...}, straight);
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

constexpr Operation kOperations[] = {
    operation<2, kRing>("add", [](auto a, auto b) { return a + b; }),
    operation<2, kRing>("sub", [](auto a, auto b) { return a - b; }),
    operation<2, kRing>("mul", [](auto a, auto b) { return a * b; }),
    operation<2>("complex_mul", [](auto a, auto b) { return complex_product(a, b); }),
    operation<1>(
        "conjugate", []<class V>(V a) { return (iota<Integer<Lane<V>>>() & 1) != 0 ? -a : a; }, 2),
    operation<2>("div", [](auto a, auto b) { return a / b; }),
    operation<1, kRing>("neg", [](auto a) { return -a; }),
    operation<1, kNumbers>("abs", [](auto a) { return magnitude(a); }),
    operation<1, kNumbers>("sign", []<class V>(V a) { return a > 0   ? all<V>(1)
                                                             : a < 0 ? all<V>(-1)
                                                                     : V{}; }),
    operation<3, kRing>("add_scaled", [](auto a, auto b, auto alpha) { return fma(b, alpha, a); }),
    operation<4>("addcmul", [](auto a, auto b, auto c, auto value) { return fma(value * b, c, a); }),
    operation<4>("addcdiv", [](auto a, auto b, auto c, auto value) { return a + value * b / c; }),
    // Measured from the nearer end, so that both ends are exact.
    operation<3>("lerp",
                 []<class V>(V a, V b, V weight) {
                   const auto near_start = abs(weight) < all<V>(0.5);
                   return fma(near_start ? weight : weight - 1, b - a, near_start ? a : b);
                 }),
    operation<2>("squared_error", [](auto x, auto target) { return (x - target) * (x - target); }),
    operation<4>("scaled_difference", [](auto a, auto b, auto c, auto factor) { return (a - b) * (c * factor); }),
    operation<4>("huber_error",
                 [](auto x, auto target, auto delta, auto scale) {
                   const auto error = abs(x - target), near = min(error, delta);
                   return scale * near * (error - near / 2);
                 }),
    operation<2, kNumbers>("maximum", [](auto a, auto b) { return max(a, b); }),
    operation<2, kNumbers>("minimum", [](auto a, auto b) { return min(a, b); }),
    operation<3, kNumbers>("clamp", [](auto a, auto low, auto high) { return min(high, max(low, a)); }),
    operation<4>("nan_to_num",
                 []<class V>(V x, V nan, V high, V low) {
                   constexpr auto infinity = kInfinity<Lane<V>>;
                   return x == infinity ? high : (x == -infinity ? low : (x != x ? nan : x));
                 }),
    operation<3, kNumbers, Signature::Choice>("where", [](auto mask, auto a, auto b) { return mask ? a : b; }),

    predicate<2>("eq", [](auto a, auto b) { return a == b; }),
    predicate<2>("ne", [](auto a, auto b) { return a != b; }),
    predicate<2>("lt", [](auto a, auto b) { return a < b; }),
    predicate<2>("le", [](auto a, auto b) { return a <= b; }),
    predicate<1, kFloats>("isnan", [](auto a) { return a != a; }),
    predicate<1, kFloats>("isinf", []<class V>(V a) { return abs(a) == kInfinity<Lane<V>>; }),
    predicate<1, kFloats>("isfinite", []<class V>(V a) { return abs(a) < kInfinity<Lane<V>>; }),

    operation<2, kBits>("and", [](auto a, auto b) { return a & b; }),
    operation<2, kBits>("or", [](auto a, auto b) { return a | b; }),
    operation<2, kBits>("xor", [](auto a, auto b) { return a ^ b; }),
};

}  // namespace

std::span<const Operation> arithmetic_operations() { return kOperations; }

}  // namespace danlu::elementwise
