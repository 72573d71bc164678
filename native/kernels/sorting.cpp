#include "kernels/sorting.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <string>

#include "runtime/memory.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

constexpr int64_t kGrain = 1 << 11;  // elements
constexpr int64_t kFewOfMany = 64;   // A heap of the best pays where the line is this many times as long.
constexpr int64_t kFew = 8;
constexpr int64_t kBlock = 32;
constexpr uint64_t kSign = uint64_t(1) << 63;

// Every dtype and both directions are sorted as unsigned keys, so that the algorithms are compiled once.
struct Item {
  uint64_t key;
  int64_t position;

  bool operator<(const Item& other) const { return key < other.key; }
};

uint64_t key_of(int64_t value) { return uint64_t(value) ^ kSign; }

uint64_t key_of(double value) {
  const uint64_t bits = std::bit_cast<uint64_t>(value + 0.0);  // The sum turns -0 into 0.
  return (bits ^ (-(bits >> 63) | kSign)) | -uint64_t(value != value);
}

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

// Leaves the few best of a short line in order among `items`, by insertion without branches. A key's lowest bits make
// way for its position. Fails where two of the best may be tied, since `arrange` has PyTorch's order for ties.
template <int Kept, class T>
bool insert_best(const T* x, Item* items, const Sorting& s, uint64_t flip) {
  constexpr uint64_t position = kFew * kFewOfMany - 1;
  uint64_t best[Kept + 1];
  std::fill_n(best, Kept + 1, ~uint64_t(0));
  for (int64_t i = 0; i < s.length; ++i) {
    uint64_t key = ((key_of(x[i * s.inner]) ^ flip) & ~position) | i;
    for (int64_t rank = 0; rank <= Kept; ++rank) {
      const uint64_t held = best[rank], lesser = key < held ? key : held;
      best[rank] = lesser;
      key ^= held ^ lesser;
    }
  }
  for (int64_t rank = 0; rank < s.count; ++rank) {
    if ((best[rank] ^ best[rank + 1]) <= position) return false;
    items[rank].position = best[rank] & position;
  }
  return true;
}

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
    const bool inserts = s_.method == SortMethod::Select && count <= kFew;
    const auto insert = count <= 2 ? insert_best<2, T> : count <= 5 ? insert_best<5, T> : insert_best<kFew, T>;
    parallel_for(s_.outer * inner, kGrain / length + 1, [&](int64_t begin, int64_t end) {
      Scratch<Item> scratch(few ? count : s_.method == SortMethod::Stable ? 2 * length : length);
      Item* items = scratch.data();
      for (int64_t line = begin; line < end; ++line) {
        const T* x = arguments[0].as<const T>() + line / inner * length * inner + line % inner;
        if (few) {
          keep_best(x, items, s_, flip);
        } else if (!inserts || !insert(x, items, s_, flip)) {
          for (int64_t i = 0; i < length; ++i) items[i] = {key_of(x[i * inner]) ^ flip, i};
          arrange(items, s_);
        }
        const int64_t start = line / inner * count * inner + line % inner;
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

// Keeps the items that share the wanted one's highest undecided byte, until all that are left are equal.
int64_t position_of_rank(Item* items, int64_t count, int64_t rank) {
  for (;;) {
    uint64_t varying = 0;
    for (int64_t i = 0; i < count; ++i) varying |= items[i].key ^ items[0].key;
    if (!varying) return items[rank].position;
    const int shift = std::max<int>(std::bit_width(varying) - 8, 0);
    int64_t sizes[256] = {}, kept = 0;
    for (int64_t i = 0; i < count; ++i) ++sizes[items[i].key >> shift & 255];
    uint64_t digit = 0;
    while (rank >= sizes[digit]) rank -= sizes[digit++];
    for (int64_t i = 0; i < count; ++i) {
      const Item item = items[i];
      items[kept] = item, kept += (item.key >> shift & 255) == digit;
    }
    count = kept;
  }
}

template <class T>
class Ranker final : public Kernel {
 public:
  Ranker(int64_t outer, int64_t length, int64_t inner) : outer_(outer), length_(length), inner_(inner) {}

  int64_t cost() const override { return 4 * outer_ * length_ * inner_; }

  void run(Arguments arguments) const override {
    const int64_t length = length_, inner = inner_;
    parallel_for(outer_ * inner, 4 * kGrain / length + 1, [&](int64_t begin, int64_t end) {
      const Scratch<Item> items(length);
      for (int64_t line = begin; line < end; ++line) {
        const T* x = arguments[0].as<const T>() + line / inner * length * inner + line % inner;
        const int64_t rank = arguments[1].as<int64_t>()[line];
        if (rank < 0 || rank >= length)
          throw std::out_of_range("a line has no value of rank " + std::to_string(rank) + ".");
        for (int64_t i = 0; i < length; ++i) items[i] = {key_of(x[i * inner]), i};
        if (length > kShortLine) {
          arguments[2].as<int64_t>()[line] = position_of_rank(items.data(), length, rank);
          continue;
        }
        for (int64_t i = 0; i < length; ++i) {  // Each one's rank is counted.
          int64_t before = 0;
          for (int64_t j = 0; j < length; ++j)
            before += (items[j].key < items[i].key) | ((items[j].key == items[i].key) & (j < i));
          if (before != rank) continue;
          arguments[2].as<int64_t>()[line] = i;
          break;
        }
      }
    });
  }

 private:
  static constexpr int64_t kShortLine = 32;

  int64_t outer_, length_, inner_;
};

template <class T>
class Bisector final : public Kernel {
 public:
  explicit Bisector(const Bisection& bisection) : s_(bisection) {}

  int64_t cost() const override { return s_.lines * s_.count * std::bit_width(uint64_t(s_.length)); }

  void run(Arguments arguments) const override {
    const T *bounds = arguments[0].as<T>(), *values = arguments[1].as<T>();
    int64_t* places = arguments[2].as<int64_t>();
    const int64_t length = s_.length, count = s_.count;
    parallel_for(s_.lines * count, 4 * kGrain, [&](int64_t i, int64_t end) {
      for (int64_t line = i / count; i < end; ++line) {
        const T* own = bounds + line * length;
        const int64_t stop = std::min(end, (line + 1) * count);
        for (; i + kTogether <= stop; i += kTogether) bisect<kTogether>(own, values + i, places + i);
        for (; i < stop; ++i) bisect<1>(own, values + i, places + i);
      }
    });
  }

 private:
  static constexpr int kTogether = 8;

  // Without branches, which would be coin tosses, and in step, so that the values hide each other's loads.
  template <int Count>
  void bisect(const T* bounds, const T* values, int64_t* places) const {
    int64_t firsts[Count] = {};
    const auto probe = [&, right = s_.right](int64_t width) {
      for (int k = 0; k < Count; ++k) {
        const T bound = bounds[firsts[k] + width - 1], value = values[k];
        const bool below = right ? (bound <= value) | (value != value) : !(bound >= value) & (bound == bound);
        firsts[k] += width & -int64_t{below};
      }
    };
    for (int64_t left = s_.length; left > 1; left -= left / 2) probe(left / 2);
    probe(1);
    std::copy_n(firsts, Count, places);
  }

  Bisection s_;
};

}  // namespace

KernelPtr make_ranking(Dtype dtype, int64_t outer, int64_t length, int64_t inner) {
  if (outer < 1 || length < 1 || inner < 1) return nullptr;
  if (dtype == Dtype::Float32) return std::make_unique<Ranker<float>>(outer, length, inner);
  if (dtype == Dtype::Float64) return std::make_unique<Ranker<double>>(outer, length, inner);
  return dtype == Dtype::Int64 ? std::make_unique<Ranker<int64_t>>(outer, length, inner) : nullptr;
}

KernelPtr make_bisection(const Bisection& bisection) {
  if (bisection.lines < 1 || bisection.length < 1 || bisection.count < 1) return nullptr;
  if (bisection.dtype == Dtype::Float32) return std::make_unique<Bisector<float>>(bisection);
  if (bisection.dtype == Dtype::Float64) return std::make_unique<Bisector<double>>(bisection);
  return bisection.dtype == Dtype::Int64 ? std::make_unique<Bisector<int64_t>>(bisection) : nullptr;
}

KernelPtr make_sorting(const Sorting& sorting) {
  if (sorting.count < 1 || sorting.count > sorting.length) return nullptr;
  if (sorting.dtype == Dtype::Float32) return std::make_unique<Sorter<float>>(sorting);
  if (sorting.dtype == Dtype::Float64) return std::make_unique<Sorter<double>>(sorting);
  return sorting.dtype == Dtype::Int64 ? std::make_unique<Sorter<int64_t>>(sorting) : nullptr;
}

}  // namespace danlu
