#pragma once

#include <bit>
#include <cstdint>

namespace danlu::sorting {

inline constexpr uint64_t kSign = uint64_t(1) << 63;

// Every dtype and both directions are sorted as unsigned keys, so that the algorithms are compiled once.
struct Item {
  uint64_t key;
  int64_t position;

  bool operator<(const Item& other) const { return key < other.key; }
};

inline uint64_t key_of(int64_t value) { return uint64_t(value) ^ kSign; }

inline uint64_t key_of(double value) {
  const uint64_t bits = std::bit_cast<uint64_t>(value + 0.0);  // The sum turns -0 into 0.
  return (bits ^ (-(bits >> 63) | kSign)) | -uint64_t(value != value);
}

}  // namespace danlu::sorting
