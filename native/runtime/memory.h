// The caching allocator behind every tensor and every scratch buffer. Safe across threads and across fork.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace danlu {

inline constexpr size_t kAlignment = 64;

// Uninitialised, aligned and never null. Throws a std::bad_alloc (MemoryError) that names the size.
void* allocate(size_t nbytes);

// `nbytes` is the size that was asked for.
void deallocate(void* block, size_t nbytes) noexcept;

// In bytes, after rounding to the allocator's sizes.
struct MemoryStats {
  size_t current;  // in use
  size_t peak;     // the most in use since reset_peak_memory()
  size_t cached;   // held for reuse
};

MemoryStats memory_stats();
void reset_peak_memory();

// Returns to the system all that is held for reuse.
void empty_cache();

// Beyond this many cached bytes, freed memory goes back to the system. Returns the previous limit, which at first is a
// quarter of the machine's memory.
size_t set_cache_limit(size_t nbytes);

// For tests: of the allocations to come, the one with this number fails. They count from 1, and 0 means none. Returns
// what was left of the previous count.
int64_t fail_allocation(int64_t number);

// An uninitialised array that lives as long as its scope.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count) : size_(count), data_(static_cast<T*>(allocate(nbytes()))) {}
  Scratch(Scratch&& other) noexcept { *this = std::move(other); }
  Scratch& operator=(Scratch&& other) noexcept {
    std::swap(size_, other.size_);
    std::swap(data_, other.data_);
    return *this;
  }
  ~Scratch() {
    if (data_) deallocate(data_, nbytes());
  }

  T* data() const { return data_; }
  int64_t size() const { return size_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  size_t nbytes() const {
    size_t product;
    return __builtin_mul_overflow(size_, sizeof(T), &product) ? SIZE_MAX : product;
  }

  int64_t size_ = 0;
  T* data_ = nullptr;
};

}  // namespace danlu
