#include "kernels/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <utility>

#include "simd/math.h"

namespace danlu::sampling {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Replaces all words by the next ones. The three stretches differ in which of their neighbours are new already.
__attribute__((noinline)) void twist(Stream& stream) {
  constexpr size_t n = Stream::kWords, far = 397;
  uint32_t* words = stream.words.data();
  const auto next = [](uint32_t own, uint32_t following, uint32_t distant) {
    const uint32_t joined = (own & 0x80000000) | (following & 0x7fffffff);
    return distant ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
  };
  for (size_t i = 0; i < n - far; ++i) words[i] = next(words[i], words[i + 1], words[i + far]);
  for (size_t i = n - far; i < n - 1; ++i) words[i] = next(words[i], words[i + 1], words[i + far - n]);
  words[n - 1] = next(words[n - 1], words[0], words[far - 1]);
  stream.position = 0;
}

uint32_t tempered(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

uint32_t next32(Stream& stream) {
  if (stream.position >= Stream::kWords) twist(stream);
  return tempered(stream.words[stream.position++]);
}

uint64_t next64(Stream& stream) {
  const uint64_t high = next32(stream);
  return high << 32 | next32(stream);
}

// On [0, 1), from as many low bits as the type has digits.
template <class T = double>
T unit(Stream& stream) {
  constexpr uint64_t kCount = uint64_t{1} << std::numeric_limits<T>::digits;
  const uint64_t bits = sizeof(T) == 4 ? next32(stream) : next64(stream);
  return static_cast<T>(static_cast<int64_t>(bits % kCount)) * (T{1} / kCount);
}

void fill_units(Stream& stream, std::span<double> out) {
  for (double& value : out) value = unit(stream);
}

// What `unit` would give, in vectors.
void fill_units(Stream& stream, std::span<float> out) {
  while (!out.empty()) {
    if (stream.position >= Stream::kWords) twist(stream);
    const size_t count = std::min(out.size(), Stream::kWords - stream.position);
    const uint32_t* words = &stream.words[stream.position];
    for (size_t i = 0; i < count; ++i) out[i] = static_cast<int32_t>(tempered(words[i]) & 0xffffff) * 0x1p-24f;
    stream.position += count, out = out.subspan(count);
  }
}

template <class T>
T stretch(T unit_value, T low, T high) {
  const T value = std::fma(unit_value, high - low, low);
  return value == high ? low : value;  // Rounding can reach the open end.
}

double draw_normal(Stream& stream) {
  if (stream.spare_normal) return *std::exchange(stream.spare_normal, std::nullopt);
  const double angle = 2 * std::numbers::pi * unit(stream);
  const double radius = std::sqrt(-2 * std::log1p(-unit(stream)));
  stream.spare_normal = radius * std::sin(angle);
  return radius * std::cos(angle);
}

// The Box-Muller transform of a few blocks at a time, with their halves gathered so that vectors of any width are full.
template <class T>
void fill_normal_blocks(Stream& stream, std::span<T> out, T mean, T deviation) {
  constexpr size_t kHalf = kBlock / 2, kPairs = 32 * kHalf;
  if (out.size() % kBlock) throw std::runtime_error("normal_blocks: the size must be a multiple of 16");
  T first[kPairs] = {}, second[kPairs] = {};
  for (size_t start = 0; start < out.size(); start += 2 * kPairs) {
    const size_t pairs = std::min(kPairs, (out.size() - start) / 2);
    fill_units(stream, out.subspan(start, 2 * pairs));
    for (size_t i = 0; i < pairs; i += kHalf) {
      std::copy_n(&out[start + 2 * i], kHalf, first + i);
      std::copy_n(&out[start + 2 * i + kHalf], kHalf, second + i);
    }
    for (size_t i = 0; i < pairs; i += simd::kLanes<T>) {
      const auto radius = simd::sqrt(T{-2} * simd::log(T{1} - simd::load(first + i)));
      const auto angle = 2 * std::numbers::pi_v<T> * simd::load(second + i);
      simd::store(first + i, radius * simd::cos(angle) * deviation + mean);
      simd::store(second + i, radius * simd::sin(angle) * deviation + mean);
    }
    for (size_t i = 0; i < pairs; i += kHalf) {
      std::copy_n(first + i, kHalf, &out[start + 2 * i]);
      std::copy_n(second + i, kHalf, &out[start + 2 * i + kHalf]);
    }
  }
}

// Counts the uniform factors that keep a product above exp(-rate).
double poisson_by_products(Stream& stream, double rate) {
  const double floor = std::exp(-rate);
  double events = 0;
  for (double product = unit(stream); product > floor; product *= unit(stream)) ++events;
  return events;
}

// Hörmann's transformed rejection with squeeze (PTRS), for rates of 10 and more.
double poisson_by_rejection(Stream& stream, double rate) {
  const double b = 0.931 + 2.53 * std::sqrt(rate), a = 0.02483 * b - 0.059;
  const double hat_scale = 1.1239 + 1.1328 / (b - 3.4), squeeze = 0.9277 - 3.6224 / (b - 2);
  for (;;) {
    const double u = unit(stream) - 0.5, v = unit(stream), edge = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / edge + b) * u + rate + 0.43);
    if (edge >= 0.07 && v <= squeeze) return k;
    if (k < 0 || (edge < 0.013 && v > edge)) continue;
    if (std::log(v * hat_scale / (a / (edge * edge) + b)) <= k * std::log(rate) - rate - std::lgamma(k + 1)) return k;
  }
}

double draw_poisson(Stream& stream, double rate) {
  if (!(rate >= 0)) return kNaN;
  if (rate == 0 || std::isinf(rate)) return rate;
  return rate < 10 ? poisson_by_products(stream, rate) : poisson_by_rejection(stream, rate);
}

// Marsaglia and Tsang's method. A shape under 1 uses Gamma(a) = Gamma(a + 1) U^(1/a).
double draw_gamma(Stream& stream, double shape) {
  if (!(shape >= 0)) return kNaN;
  if (shape == 0 || std::isinf(shape)) return shape;
  if (shape < 1) {
    const double shrink = std::pow(1 - unit(stream), 1 / shape);
    return shrink * draw_gamma(stream, shape + 1);
  }
  const double d = shape - 1.0 / 3, spread = 1 / std::sqrt(9 * d);
  for (;;) {
    const double z = draw_normal(stream), root = 1 + spread * z;
    if (root <= 0) continue;
    const double cube = root * root * root, u = 1 - unit(stream), square = z * z;
    if (u < 1 - 0.0331 * square * square || std::log(u) < square / 2 + d * (1 - cube + std::log(cube))) return d * cube;
  }
}

// Counts the geometric waiting times that fit into n trials.
double binomial_by_waiting(Stream& stream, double n, double p) {
  const double log_failure = std::log1p(-p);
  for (double successes = 0, trials = 0;; ++successes) {
    trials += std::ceil(std::log(unit(stream)) / log_failure);
    if (trials > n) return successes;
  }
}

// Hörmann's transformed rejection with squeeze (BTRS), for n p of 10 and more.
double binomial_by_rejection(Stream& stream, double n, double p) {
  const double deviation = std::sqrt(n * p * (1 - p)), mode = std::floor((n + 1) * p);
  const double b = 1.15 + 2.53 * deviation, a = 0.0248 * b + 0.01 * p - 0.0873;
  const double hat_scale = (2.83 + 5.1 / b) * deviation, squeeze = 0.92 - 4.2 / b;
  const auto log_mass = [&](double k) {
    return k * std::log(p / (1 - p)) - std::lgamma(k + 1) - std::lgamma(n - k + 1);
  };
  for (;;) {
    const double u = unit(stream) - 0.5, v = unit(stream), edge = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / edge + b) * u + n * p + 0.5);
    if (k < 0 || k > n) continue;
    if (edge >= 0.07 && v <= squeeze) return k;
    if (std::log(v * hat_scale / (a / (edge * edge) + b)) <= log_mass(k) - log_mass(mode)) return k;
  }
}

double draw_binomial(Stream& stream, double n, double p) {
  if (!std::isfinite(n) || std::isnan(p)) return kNaN;
  if (n <= 0 || p <= 0) return 0;
  if (p >= 1) return n;
  if (p > 0.5) return n - draw_binomial(stream, n, 1 - p);
  return n * p < 10 ? binomial_by_waiting(stream, n, p) : binomial_by_rejection(stream, n, p);
}

}  // namespace

Stream::Stream(uint32_t seed) {
  words[0] = seed;
  for (uint32_t i = 1; i < kWords; ++i) words[i] = 1812433253 * (words[i - 1] ^ words[i - 1] >> 30) + i;
}

void uniform(Stream& stream, std::span<float> out, float low, float high) {
  for (size_t start = 0; start < out.size(); start += 4096) {
    const std::span<float> part = out.subspan(start, std::min<size_t>(4096, out.size() - start));
    fill_units(stream, part);
    for (float& value : part) value = stretch(value, low, high);
  }
}

void uniform(Stream& stream, std::span<double> out, double low, double high) {
  for (double& value : out) value = stretch(unit(stream), low, high);
}

void normal(Stream& stream, std::span<double> out) {
  for (double& value : out) value = draw_normal(stream);
}

void normal_blocks(Stream& stream, std::span<float> out, float mean, float deviation) {
  fill_normal_blocks(stream, out, mean, deviation);
}

void normal_blocks(Stream& stream, std::span<double> out, double mean, double deviation) {
  fill_normal_blocks(stream, out, mean, deviation);
}

void integers(Stream& stream, std::span<int64_t> out, int64_t low, uint64_t count, bool wide) {
  for (int64_t& value : out) {
    const uint64_t bits = wide ? next64(stream) : next32(stream);
    value = static_cast<int64_t>(count == 0 ? bits : bits % count + static_cast<uint64_t>(low));
  }
}

// Fisher-Yates. 32 bits a swap would be visibly biased for a very long list.
void permutation(Stream& stream, std::span<int64_t> out) {
  const uint64_t n = out.size();
  const bool wide = n >= std::numeric_limits<uint32_t>::max() / 20;
  for (uint64_t i = 0; i < n; ++i) out[i] = static_cast<int64_t>(i);
  for (uint64_t i = 0; i + 1 < n; ++i) std::swap(out[i], out[i + (wide ? next64(stream) : next32(stream)) % (n - i)]);
}

void poisson(Stream& stream, std::span<double> rates) {
  for (double& value : rates) value = draw_poisson(stream, value);
}

void gamma(Stream& stream, std::span<double> shapes) {
  for (double& value : shapes) value = draw_gamma(stream, value);
}

void binomial(Stream& stream, std::span<double> counts, std::span<const double> probabilities) {
  if (counts.size() != probabilities.size()) throw std::runtime_error("binomial: each count needs one probability");
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = draw_binomial(stream, counts[i], probabilities[i]);
}

}  // namespace danlu::sampling
