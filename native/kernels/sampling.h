// Samplers that read a stream of random bits in order. They consume it exactly as PyTorch's CPU samplers do, so they
// run on one thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace danlu::sampling {

// The Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998).
struct Stream {
  static constexpr size_t kWords = 624;

  explicit Stream(uint32_t seed);

  std::array<uint32_t, kWords> words;
  size_t position = kWords;            // of the next word to draw
  std::optional<double> spare_normal;  // Box-Muller makes two values; the second waits here for the next request.
};

// Uniform on [low, high).
void uniform(Stream& stream, std::span<float> out, float low, float high);
void uniform(Stream& stream, std::span<double> out, double low, double high);

// Standard normal values, made one pair at a time.
void normal(Stream& stream, std::span<double> out);

// Normal values, made in blocks of `kBlock`: the first half of a block's uniform values gives radii and the second
// half angles. The size must be a multiple of `kBlock`.
inline constexpr size_t kBlock = 16;
void normal_blocks(Stream& stream, std::span<float> out, float mean, float deviation);
void normal_blocks(Stream& stream, std::span<double> out, double mean, double deviation);

// low + (bits mod count), from 64 bits a value if `wide` and from 32 otherwise. A count of 0 stands for 2^64.
void integers(Stream& stream, std::span<int64_t> out, int64_t low, uint64_t count, bool wide);

// 0 .. n-1 in random order.
void permutation(Stream& stream, std::span<int64_t> out);

// Each of these replaces a distribution's parameter with a draw from it. A parameter outside its domain gives NaN.
void poisson(Stream& stream, std::span<double> rates);
void gamma(Stream& stream, std::span<double> shapes);
void binomial(Stream& stream, std::span<double> counts, std::span<const double> probabilities);

}  // namespace danlu::sampling
