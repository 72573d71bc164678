// Small blocks wait in one free list per size class. Large blocks are cut from mapped segments by best fit and merge
// with their free neighbours, so that the pages of one phase of a training step serve the different sizes of the next,
// and the process stays close to its peak use without faulting pages in again.
#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <set>

#include "runtime/sanitizers.h"

namespace danlu {
namespace {

constexpr size_t kLargestSmall = 32 << 10;
constexpr size_t kSmallCacheLimit = 16 << 20;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kSmallestSegment = 64 << 20;
constexpr size_t kAddressSpace = size_t{1} << 47;

constexpr size_t round_up(size_t n, size_t unit) { return (n + unit - 1) & ~(unit - 1); }

// Small sizes have four classes per doubling.
size_t block_size(size_t nbytes) {
  if (nbytes <= kAlignment) return kAlignment;
  return round_up(nbytes, nbytes > kLargestSmall ? kAlignment : std::max(kAlignment, std::bit_floor(nbytes) / 4));
}

class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(size_t asked, size_t in_use) {
    constexpr double kGiB = 1 << 30;
    std::snprintf(message_, sizeof message_,
                  "cannot allocate %zu bytes (%.2f GiB) with %.2f GiB already in tensors. Check the shape, or use a "
                  "smaller batch.",
                  asked, asked / kGiB, in_use / kGiB);
  }
  const char* what() const noexcept override { return message_; }

 private:
  char message_[192];
};

class SmallBlocks {
 public:
  size_t cached() const { return cached_; }

  void* take(size_t size) {
    Link*& head = heads_[size / kAlignment];
    if (!head) return std::aligned_alloc(kAlignment, size);
    cached_ -= size;
    return std::exchange(head, head->next);
  }

  void give(void* block, size_t size, bool keep) {
    if (!keep || cached_ + size > kSmallCacheLimit) return std::free(block);
    Link*& head = heads_[size / kAlignment];
    head = new (block) Link{head};
    cached_ += size;
  }

  void release() {
    for (Link*& head : heads_) {
      while (head) std::free(std::exchange(head, head->next));
    }
    cached_ = 0;
  }

 private:
  struct Link {
    Link* next;
  };
  Link* heads_[kLargestSmall / kAlignment + 1] = {};
  size_t cached_ = 0;
};

class LargeBlocks {
 public:
  size_t cached() const { return cached_; }

  void* take(size_t size) {
    auto fit = holes_by_size_.lower_bound({size, 0});
    if (fit == holes_by_size_.end()) {
      unmap_idle_segments();  // All are too small, and would only add to the process's size.
      if (!map_segment(std::max(size, kSmallestSegment)) && !map_segment(size)) return nullptr;
      fit = holes_by_size_.lower_bound({size, 0});
    }
    const auto [found, start] = *fit;
    remove_hole(holes_.find(start));
    if (found > size) add_hole(start + size, found - size);
    return reinterpret_cast<void*>(start);
  }

  void give(void* block, size_t size, bool keep) {
    Address start = reinterpret_cast<Address>(block);
    const auto segment = std::prev(segments_.upper_bound(start));
    auto after = holes_.upper_bound(start);
    if (after != holes_.begin() && start != segment->first) {
      if (const auto before = std::prev(after); end_of(*before) == start) {
        start = before->first;
        size += remove_hole(before);
      }
    }
    if (after != holes_.end() && after->first == start + size && after->first != end_of(*segment)) {
      size += remove_hole(after);
    }
    if (!keep && size == segment->second) {
      unmap(segment);
    } else {
      add_hole(start, size);
    }
  }

  // A hole beside a block in use keeps its addresses and loses its pages.
  void release() {
    unmap_idle_segments();
    const size_t page = sysconf(_SC_PAGESIZE);
    for (const auto& hole : holes_) {
      const Address first = round_up(hole.first, page), last = end_of(hole) & ~(page - 1);
      if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
    }
  }

 private:
  using Address = uintptr_t;
  using Extents = std::map<Address, size_t>;

  static Address end_of(const Extents::value_type& extent) { return extent.first + extent.second; }

  void add_hole(Address start, size_t size) {
    holes_.emplace(start, size);
    cached_ += size;
    holes_by_size_.emplace(size, start);
  }

  size_t remove_hole(Extents::iterator hole) {
    const auto [start, size] = *hole;
    holes_by_size_.erase({size, start});
    holes_.erase(hole);
    cached_ -= size;
    return size;
  }

  // Maps one huge page too many and trims the ends, since only aligned ranges get huge pages.
  bool map_segment(size_t size) {
    size = round_up(size, kHugePage);
    void* mapped = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return false;
    const Address start = round_up(reinterpret_cast<Address>(mapped), kHugePage);
    const size_t lead = start - reinterpret_cast<Address>(mapped);
    if (lead > 0) munmap(mapped, lead);
    munmap(reinterpret_cast<void*>(start + size), kHugePage - lead);
#if defined(MADV_HUGEPAGE)
    madvise(reinterpret_cast<void*>(start), size, MADV_HUGEPAGE);
#endif
    segments_.emplace(start, size);
    add_hole(start, size);
    return true;
  }

  void unmap(Extents::iterator segment) {
    munmap(reinterpret_cast<void*>(segment->first), segment->second);
    segments_.erase(segment);
  }

  void unmap_idle_segments() {
    for (auto next = segments_.begin(); next != segments_.end();) {
      const auto segment = next++;
      const auto hole = holes_.find(segment->first);
      if (hole == holes_.end() || hole->second != segment->second) continue;
      remove_hole(hole);
      unmap(segment);
    }
  }

  Extents segments_, holes_;
  std::set<std::pair<size_t, Address>> holes_by_size_;
  size_t cached_ = 0;
};

// The last few blocks of middling size wait unmerged for a request of their own size. Threads share a tensor out by
// halves, so each then writes the lines that its own cache holds; a block that starts elsewhere would swap them.
class RecentBlocks {
 public:
  size_t cached() const { return cached_; }

  void* take(size_t size) {
    for (Block* block = blocks_ + count_; block-- != blocks_;) {
      if (block->size == size) return remove(block).start;
    }
    return nullptr;
  }

  void give(void* start, size_t size, LargeBlocks& large) {
    if (size > kLimit / 4) return large.give(start, size, true);
    shrink(kLimit - size, kCount - 1, large);
    blocks_[count_++] = {start, size};
    cached_ += size;
  }

  // Passes the oldest blocks on, down to so many bytes and blocks.
  void shrink(size_t nbytes, size_t count, LargeBlocks& large) {
    while (cached_ > nbytes || count_ > count) {
      const Block oldest = remove(blocks_);
      large.give(oldest.start, oldest.size, true);
    }
  }

 private:
  static constexpr size_t kCount = 16, kLimit = 8 << 20;

  struct Block {
    void* start;
    size_t size;
  };

  Block remove(Block* block) {
    const Block removed = *block;
    std::copy(block + 1, blocks_ + count_--, block);
    cached_ -= removed.size;
    return removed;
  }

  Block blocks_[kCount];
  size_t count_ = 0, cached_ = 0;
};

struct Allocator {
  std::mutex mutex;
  SmallBlocks small;
  LargeBlocks large;
  RecentBlocks recent;
  size_t current = 0, peak = 0;
  int64_t until_failure = 0;
  size_t limit = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 4;

  size_t cached() const { return small.cached() + large.cached() + recent.cached(); }
  void* take(size_t size) {
    if (size <= kLargestSmall) return small.take(size);
    if (void* block = recent.take(size)) return block;
    if (size > kSmallestSegment / 16) recent.shrink(0, 0, large);  // They may split the hole that it needs.
    return large.take(size);
  }
  void release() {
    small.release();
    recent.shrink(0, 0, large);
    large.release();
  }
};

// Never destroyed: tensors and caches may be freed while the process exits.
Allocator& allocator = *new Allocator;

// Holding the lock through fork gives the child whole lists.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { allocator.mutex.lock(); }, [] { allocator.mutex.unlock(); }, [] { allocator.mutex.unlock(); });

// In a sanitizer's build, blocks are the sanitizer's own: of the exact size, with red zones, and not used again soon.
// They take no lock either, since ThreadSanitizer would count that as an order between the threads of a kernel.
class ExposedBlocks {
 public:
  void* take(size_t nbytes) {
    void* block = nullptr;
    if (nbytes >= kAddressSpace || posix_memalign(&block, kAlignment, nbytes) != 0) throw OutOfMemory(nbytes, current_);
    if (nbytes == 0) sanitizers::forbid(block, 8);
    // What is read before it is written is NaN or -1, and so shows in the result.
    if (sanitizers::kAddress) std::memset(block, 0xff, std::min(nbytes, kSmallestSegment));
    const size_t now = current_.fetch_add(block_size(nbytes), kRelaxed) + block_size(nbytes);
    for (size_t peak = peak_.load(kRelaxed); peak < now && !peak_.compare_exchange_weak(peak, now, kRelaxed);) continue;
    return block;
  }

  void give(void* block, size_t nbytes) {
    current_.fetch_sub(block_size(nbytes), kRelaxed);
    std::free(block);
  }

  MemoryStats stats() const { return {current_, peak_, 0}; }
  void reset_peak() { peak_ = current_.load(); }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  std::atomic<size_t> current_ = 0, peak_ = 0;
} exposed_blocks;

}  // namespace

void* allocate(size_t nbytes) {
  if (sanitizers::exposing()) return exposed_blocks.take(nbytes);
  const size_t size = block_size(nbytes);
  std::lock_guard lock(allocator.mutex);
  const bool on_purpose = allocator.until_failure > 0 && --allocator.until_failure == 0;
  if (on_purpose || nbytes >= kAddressSpace) throw OutOfMemory(nbytes, allocator.current);
  void* block = allocator.take(size);
  if (!block) {  // What is held for other sizes may make room.
    allocator.release();
    if (!(block = allocator.take(size))) throw OutOfMemory(nbytes, allocator.current);
  }
  allocator.current += size;
  allocator.peak = std::max(allocator.peak, allocator.current);
  return block;
}

void deallocate(void* block, size_t nbytes) noexcept {
  if (sanitizers::exposing()) return exposed_blocks.give(block, nbytes);
  const size_t size = block_size(nbytes);
  std::lock_guard lock(allocator.mutex);
  allocator.current -= size;
  const bool keep = allocator.cached() + size <= allocator.limit;
  if (size <= kLargestSmall) return allocator.small.give(block, size, keep);
  try {
    keep ? allocator.recent.give(block, size, allocator.large) : allocator.large.give(block, size, false);
  } catch (const std::bad_alloc&) {
    // There is no memory even to note the hole. The block is lost, and the process goes on.
  }
}

MemoryStats memory_stats() {
  if (sanitizers::exposing()) return exposed_blocks.stats();
  std::lock_guard lock(allocator.mutex);
  return {allocator.current, allocator.peak, allocator.cached()};
}

void reset_peak_memory() {
  if (sanitizers::exposing()) return exposed_blocks.reset_peak();
  std::lock_guard lock(allocator.mutex);
  allocator.peak = allocator.current;
}

void empty_cache() {
  std::lock_guard lock(allocator.mutex);
  allocator.release();
}

int64_t fail_allocation(int64_t number) {
  std::lock_guard lock(allocator.mutex);
  return std::exchange(allocator.until_failure, number);
}

size_t set_cache_limit(size_t nbytes) {
  std::lock_guard lock(allocator.mutex);
  return std::exchange(allocator.limit, nbytes);
}

}  // namespace danlu
