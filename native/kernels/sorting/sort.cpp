#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/sorting.h"
#include "kernels/sorting/keys.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/vector.h"

namespace danlu {
namespace {

using namespace sorting;

constexpr int64_t kGrain = 1 << 11;  // elements
constexpr int64_t kFewOfMany = 64;   // A heap of the best pays where the line is this many times as long.
constexpr int64_t kFew = 8;
constexpr int64_t kBlock = 32;

// A stable sort by the bytes in which the keys differ, from the lowest. Bits below `lowest` never decide. It declines
// where comparing is quicker.
bool sort_by_digits(Item* items, Item* spare, int64_t length, int lowest) {
  uint64_t varying = 0;
  for (int64_t i = 0; i < length; ++i) varying |= items[i].key ^ items[0].key;
  int passes = 0;
  for (int shift = lowest; shift < 64; shift += 8) passes += (varying >> shift & 255) != 0;
  if (length < 16 * passes) return false;
  Item* from = items;
  for (int shift = lowest; shift < 64; shift += 8) {
    if (!(varying >> shift & 255)) continue;
    int64_t places[256] = {};
    for (int64_t i = 0; i < length; ++i) ++places[from[i].key >> shift & 255];
    std::exclusive_scan(places, places + 256, places, int64_t{0});
    for (int64_t i = 0; i < length; ++i) spare[places[from[i].key >> shift & 255]++] = from[i];
    std::swap(from, spare);
  }
  if (from != items) std::copy_n(from, length, items);
  return true;
}

// A stable sort needs room for twice the items.
void arrange(Item* items, const Sorting& s) {
  Item *const middle = items + s.count, *const end = items + s.length;
  const auto then_by_position = [](const Item& a, const Item& b) {
    return a.key != b.key ? a.key < b.key : a.position < b.position;
  };
  if (s.method == SortMethod::Stable) {
    constexpr int kBelowFloat = 29;  // the bits that a double has and a float has not
    if (sort_by_digits(items, end, s.length, s.dtype == Dtype::Float32 ? kBelowFloat : 0)) return;
    return std::sort(items, end, then_by_position);
  }
  if (s.method == SortMethod::Unstable) return std::sort(items, end);
  std::nth_element(items, middle - 1, end);
  std::sort(items, middle - 1);
}

// The positions of the few best in each of a vector of short lines, by insertion without branches.
template <class T>
struct BestOfLines {
  using Key = simd::Integer<T>;
  using Keys = simd::Vec<Key>;
  static constexpr Key kLast = std::numeric_limits<Key>::max();

  template <int Kept>
  void find(const T* const* lines, const Sorting& s) {
    alignas(64) T values[kFew * kFewOfMany][simd::kLanes<T>];
    const int64_t length = s.length, step = s.inner;
    for (int lane = 0; lane < simd::kLanes<T>; ++lane) {
      for (int64_t i = 0; i < length; ++i) values[i][lane] = lines[lane][i * step];
    }
    Keys best[Kept + 1], places[Kept + 1] = {};
    std::fill_n(best, Kept + 1, simd::broadcast(kLast));
    for (int64_t i = 0; i < length; ++i) {
      Keys key = keys_of(simd::load(values[i])) ^ -Key{s.descending}, place = simd::broadcast<Key>(i);
#pragma GCC unroll 16
      for (int rank = 0; rank <= Kept; ++rank) {
        const Keys better = key < best[rank], held = best[rank], held_place = places[rank];
        best[rank] = better ? key : held, places[rank] = better ? place : held_place;
        key = better ? held : key, place = better ? held_place : place;
      }
    }
    tied = Keys{};
#pragma GCC unroll 16
    for (int rank = 0; rank < Kept; ++rank) {
      positions[rank] = places[rank];
      if (rank < s.count) tied |= best[rank] == best[rank + 1];
    }
  }

  static Keys keys_of(simd::Vec<T> v) {
    if constexpr (std::is_integral_v<T>) {
      return v;
    } else {
      const Keys bits = simd::bit_cast<Keys>(v + 0);  // The sum turns -0 into 0.
      return v != v ? simd::broadcast(kLast) : bits < 0 ? bits ^ kLast : bits;
    }
  }

  Keys positions[kFew];
  Keys tied;  // Such a line is left to `arrange`, which has PyTorch's order for ties.
};

// Leaves the best of a long line in order among `items`. Most values lose to the worst that is kept, a block at a time.
template <class T>
void keep_best(const T* x, Item* items, const Sorting& s, uint64_t flip) {
  const int64_t count = s.count, length = s.length, step = s.inner;
  for (int64_t i = 0; i < count; ++i) items[i] = {key_of(x[i * step]) ^ flip, i};
  std::make_heap(items, items + count);
  for (int64_t begin = count; begin < length; begin += kBlock) {
    const int64_t end = std::min(begin + kBlock, length);
    const T worst = x[items[0].position * step];
    if (step == 1 && end - begin == kBlock) {
      int losers = 0;
      for (int64_t i = 0; i < kBlock; ++i) losers += flip ? x[begin + i] <= worst : x[begin + i] >= worst;
      if (losers == kBlock) continue;
    }
    for (int64_t i = begin; i < end; ++i) {
      if (const Item item{key_of(x[i * step]) ^ flip, i}; item < items[0]) {
        std::pop_heap(items, items + count);
        items[count - 1] = item;
        std::push_heap(items, items + count);
      }
    }
  }
  std::sort_heap(items, items + count);
}

template <class T>
class Sorter final : public Kernel {
 public:
  explicit Sorter(const Sorting& sorting) : s_(sorting) {}

  int64_t cost() const override { return s_.outer * s_.inner * s_.length * std::bit_width(uint64_t(s_.length)); }

  void run(Arguments arguments) const override {
    const int64_t length = s_.length, count = s_.count, inner = s_.inner;
    const uint64_t flip = s_.descending ? ~uint64_t(0) : 0;
    const bool few = s_.method == SortMethod::Select && count * kFewOfMany <= length;
    const bool inserts =
        s_.method == SortMethod::Select && count <= kFew && !few && s_.outer * inner >= simd::kLanes<T> / 4;
    using Best = BestOfLines<T>;
    const auto insert = count <= 2   ? &Best::template find<2>
                        : count <= 5 ? &Best::template find<5>
                                     : &Best::template find<kFew>;
    const T* input = arguments[0].as<const T>();
    parallel_for(s_.outer * inner, (inserts ? 4 : 1) * kGrain / length + 1, [&](int64_t begin, int64_t end) {
      Scratch<Item> scratch(few ? count : s_.method == SortMethod::Stable ? 2 * length : length);
      Item* items = scratch.data();
      Best best{};
      for (int64_t line = begin, plane = begin / inner, column = begin % inner; line < end; ++line, ++column) {
        if (column == inner) column = 0, ++plane;
        const T* x = input + plane * length * inner + column;
        const int lane = (line - begin) & (simd::kLanes<T> - 1);
        if (inserts && lane == 0) {
          const T* lines[simd::kLanes<T>] = {x};
          for (int64_t next = 1, own = column; next < simd::kLanes<T>; ++next) {  // Lanes past the end repeat the last.
            const bool turns = ++own == inner;
            if (turns) own = 0;
            lines[next] = lines[next - 1] + (line + next >= end ? 0 : turns ? (length - 1) * inner + 1 : 1);
          }
          (best.*insert)(lines, s_);
        }
        if (few) {
          keep_best(x, items, s_, flip);
        } else if (inserts && !best.tied[lane]) {
          for (int64_t i = 0; i < count; ++i) items[i].position = best.positions[i][lane];
        } else {
          for (int64_t i = 0; i < length; ++i) items[i] = {key_of(x[i * inner]) ^ flip, i};
          arrange(items, s_);
        }
        const int64_t start = plane * count * inner + column;
        for (int64_t i = 0; i < count; ++i) {
          arguments[1].as<T>()[start + i * inner] = x[items[i].position * inner];
          arguments[2].as<int64_t>()[start + i * inner] = items[i].position;
        }
      }
    });
  }

 private:
  Sorting s_;
};

}  // namespace

KernelPtr make_sorting(const Sorting& sorting) {
  if (sorting.count < 1 || sorting.count > sorting.length) return nullptr;
  if (sorting.dtype == Dtype::Float32) return std::make_unique<Sorter<float>>(sorting);
  if (sorting.dtype == Dtype::Float64) return std::make_unique<Sorter<double>>(sorting);
  return sorting.dtype == Dtype::Int64 ? std::make_unique<Sorter<int64_t>>(sorting) : nullptr;
}

}  // namespace danlu
