#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels/sorting.h"
#include "kernels/sorting/keys.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace sorting;

constexpr int64_t kGrain = 1 << 13;  // elements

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
    parallel_for(outer_ * inner, kGrain / length + 1, [&](int64_t begin, int64_t end) {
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
            before += (items[j].key < items[i].key) + ((items[j].key == items[i].key) & (j < i));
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

}  // namespace

KernelPtr make_ranking(Dtype dtype, int64_t outer, int64_t length, int64_t inner) {
  if (outer < 1 || length < 1 || inner < 1) return nullptr;
  if (dtype == Dtype::Float32) return std::make_unique<Ranker<float>>(outer, length, inner);
  if (dtype == Dtype::Float64) return std::make_unique<Ranker<double>>(outer, length, inner);
  return dtype == Dtype::Int64 ? std::make_unique<Ranker<int64_t>>(outer, length, inner) : nullptr;
}

}  // namespace danlu
