// Turns a function of vectors into a row of a table of operations.
#pragma once

#include "kernels/elementwise/loop.h"
#include "simd/vector.h"

namespace danlu::elementwise {

// The lane types that an operation is compiled for.
enum Types {
  kFloats = 1,
  kIntegers = 2,
  kWrapping = 4,  // Integers, computed unsigned so that overflow is defined.
  kBytes = 8,
  kBool = 16,
  kFloat32 = 32,  // Alone.
};

// Widens or narrows integer lanes by a factor of two at a time, which compilers turn into packs and unpacks.
template <class To, simd::Vector V>
DANLU_INLINE auto resize(V v) {
  constexpr int size = sizeof(simd::Lane<V>);
  if constexpr (size == sizeof(To)) {
    return simd::convert<To>(v);
  } else {
    return resize<To>(simd::convert<simd::Integer<char[size < sizeof(To) ? size * 2 : size / 2]>>(v));
  }
}

template <class T, bool IsCondition, bool Whole>
DANLU_INLINE auto read(Stream stream, int64_t i, int64_t count) {
  if constexpr (IsCondition) {
    simd::Vec<int8_t, simd::kLanes<T>> bytes{};
    std::memcpy(&bytes, static_cast<const char*>(stream.data) + (i & stream.mask), Whole ? sizeof(bytes) : count);
    return resize<simd::Integer<T>>(bytes) != 0;
  } else {
    const T* source = static_cast<const T*>(stream.data) + (i & stream.mask);
    return Whole ? simd::load(source) : simd::load_partial(source, count, *source);  // No lane holds a foreign value.
  }
}

template <class T, bool IsCondition, bool Whole, class V>
DANLU_INLINE void write(void* output, int64_t i, V v, int64_t count) {
  if constexpr (IsCondition) {
    const auto bytes = resize<int8_t>(v) & 1;
    std::memcpy(static_cast<char*>(output) + i, &bytes, Whole ? sizeof(bytes) : count);
  } else if constexpr (Whole) {
    simd::store(static_cast<T*>(output) + i, v);
  } else {
    simd::store_partial(static_cast<T*>(output) + i, v, count);
  }
}

template <class T, Signature S, class F, int... I>
__attribute__((flatten)) void apply(const Stream* inputs, void* output, int64_t count) {
  constexpr bool predicate = S == Signature::Predicate, choice = S == Signature::Choice;
  const Stream streams[] = {inputs[I]...};
  int64_t i = 0;
  for (; i + simd::kLanes<T> <= count; i += simd::kLanes<T>) {
    write<T, predicate, true>(output, i, F{}(read<T, (choice && I == 0), true>(streams[I], i, 0)...), 0);
  }
  if (const int64_t rest = (count - i) % simd::kLanes<T>; rest > 0) {
    write<T, predicate, false>(output, i, F{}(read<T, (choice && I == 0), false>(streams[I], i, rest)...), rest);
  }
}

// For the first `Arrays` inputs advancing and the others repeating, and at least a vector. Returns whether they do.
template <int Arrays, class F, int... I>
DANLU_INLINE bool apply_to_arrays(const Stream* inputs, float* output, int64_t count) {
  constexpr int64_t lanes = simd::kLanes<float>;
  if (((inputs[I].mask != (I < Arrays ? Stream::kAdvancing : Stream::kRepeating)) || ...)) return false;
  const float* const data[] = {static_cast<const float*>(inputs[I].data)...};
  const simd::Vec<float> first[] = {simd::load(data[I])...};
  const auto result = [&](int64_t i) __attribute__((always_inline)) {
    return F{}((I < Arrays ? simd::load(data[I] + i) : first[I])...);
  };
  // The last vector overlaps the one before it, and is computed first since the output may be an input.
  const int64_t last = count - lanes;
  const simd::Vec<float> end = result(last);
  int64_t i = 0;
  for (; i + 3 * lanes < last; i += 4 * lanes) {
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) simd::store(output + i + v * lanes, result(i + v * lanes));
  }
#pragma GCC unroll 1
  for (; i < last; i += lanes) simd::store(output + i, result(i));
  simd::store(output + last, end);
  return true;
}

// A cheap function of float32 would spend most of its time on the masks and the loop.
template <class F, int... I>
__attribute__((flatten)) void apply_cheap(const Stream* inputs, void* output, int64_t count) {
  if (count >= simd::kLanes<float>) {
    if (apply_to_arrays<1, F, I...>(inputs, static_cast<float*>(output), count)) return;
    if (sizeof...(I) > 1 && apply_to_arrays<2, F, I...>(inputs, static_cast<float*>(output), count)) return;
  }
  apply<float, Signature::Uniform, F, I...>(inputs, output, count);
}

template <int Arity, int Kinds = kFloats, Signature S = Signature::Uniform, class F>
constexpr Operation operation(std::string_view name, F, int cost = 1) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    Operation row{name, Arity, cost, S, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr};
    if constexpr (Kinds & kFloats) row.float32 = apply<float, S, F, I...>, row.float64 = apply<double, S, F, I...>;
    if constexpr (Kinds & kFloat32) row.float32 = apply<float, S, F, I...>;
    if constexpr (S == Signature::Uniform && (Kinds & (kFloats | kFloat32)) && simd::kVectorBytes > 16) {
      if (cost == 1) row.float32 = apply_cheap<F, I...>;
    }
    if constexpr (Kinds & kIntegers) row.int32 = apply<int32_t, S, F, I...>, row.int64 = apply<int64_t, S, F, I...>;
    if constexpr (Kinds & kWrapping) row.int32 = apply<uint32_t, S, F, I...>, row.int64 = apply<uint64_t, S, F, I...>;
    if constexpr (Kinds & kBytes) row.uint8 = apply<uint8_t, S, F, I...>;
    if constexpr (Kinds & kBool) row.boolean = apply<uint8_t, S, F, I...>;
    return row;
  }(std::make_integer_sequence<int, Arity>{});
}

// The cost of an operation that evaluates a polynomial.
inline constexpr int kTranscendental = 4;

// A literal, in every lane of a vector of type `V`.
template <class V>
DANLU_INLINE V all(double value) {
  return simd::broadcast(static_cast<simd::Lane<V>>(value));
}

}  // namespace danlu::elementwise
