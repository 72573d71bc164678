#include "kernels/transfers.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "runtime/threads.h"
#include "simd/vector.h"

namespace danlu {
namespace {

constexpr int64_t kGrain = 1 << 15;     // elements
constexpr int64_t kPiece = 1 << 12;     // elements that stay in L1
constexpr int64_t kSharedRowUnit = 16;  // Threads divide a row in these, so that they seldom share a cache line.
constexpr int64_t kLongRow = 8;         // cache lines
constexpr int64_t kListed = 256;        // rows
constexpr int64_t kSampled = 256;       // values of an index
constexpr size_t kMaxAxes = 64, kMaxIndices = 64;

[[noreturn]] void reject(int64_t value, const TransferIndex& index, IndexRule rule) {
  const std::string message = "index " + std::to_string(value) + " is out of bounds for dimension " +
                              std::to_string(index.dim) + " with size " + std::to_string(index.size) + ".";
  if (rule == IndexRule::Elements) throw std::runtime_error(message);
  throw std::out_of_range(message);
}

inline int64_t entry(int64_t value, const TransferIndex& index, int64_t size, IndexRule rule) {
  if (uint64_t(value) < uint64_t(size)) [[likely]] {
    return value;
  }
  if (rule != IndexRule::Wrapping || value >= 0 || value < -size) reject(value, index, rule);
  return value + size;
}

// Visits each value of an index once, however often the walk repeats it.
void check(const int64_t* values, const Transfer& transfer, const TransferIndex& index, IndexRule rule, size_t axis) {
  const int64_t stride = index.port.strides[axis], count = stride ? transfer.shape[axis] : 1;
  if (axis + 1 == transfer.shape.size()) {
    const uint64_t last = index.size - 1;
    uint64_t signs = 0;  // A value is outside if it, or its distance to the last entry, is negative.
    for (int64_t i = 0; i < count; ++i) signs |= values[i * stride] | (last - values[i * stride]);
    if (signs >> 63 == 0) return;
    for (int64_t i = 0; i < count; ++i) entry(values[i * stride], index, index.size, rule);
  } else {
    for (int64_t i = 0; i < count; ++i) check(values + i * stride, transfer, index, rule, axis + 1);
  }
}

template <class T, TransferKind kKind>
inline void move(T& table, T& plain) {
  if constexpr (kKind == TransferKind::Read) plain = table;
  if constexpr (kKind == TransferKind::Write) table = plain;
  if constexpr (kKind == TransferKind::Add) table += plain;
  if constexpr (kKind == TransferKind::Maximum) table = ((plain > table) | (plain != plain)) ? plain : table;
  if constexpr (kKind == TransferKind::Minimum) table = ((plain < table) | (plain != plain)) ? plain : table;
}

// GCC's memcpy would move a cache line 16 bytes at a time on AVX2.
template <class T>
DANLU_INLINE void copy_line(T* to, const T* from) {
  for (size_t i = 0; i < 64 / sizeof(T); i += simd::kLanes<T>) simd::store(to + i, simd::load(from + i));
}

template <class T, TransferKind kKind>
inline void move_adjacent(T* __restrict table, T* __restrict plain, int64_t length) {
  if constexpr (kKind == TransferKind::Add) {
    for (int64_t i = 0; i < length; ++i) table[i] += plain[i];
  } else if constexpr (kKind == TransferKind::Maximum || kKind == TransferKind::Minimum) {
    int64_t i = 0;
    for (; i + simd::kLanes<T> <= length; i += simd::kLanes<T>) {
      const auto held = simd::load(table + i), offered = simd::load(plain + i);
      simd::store(table + i, kKind == TransferKind::Maximum ? simd::max(offered, held) : simd::min(offered, held));
    }
    for (; i < length; ++i) move<T, kKind>(table[i], plain[i]);
  } else {
    T* to = kKind == TransferKind::Read ? plain : table;
    const T* from = kKind == TransferKind::Read ? table : plain;
    constexpr int64_t kLine = 64 / sizeof(T);
    if (length < kLine || length > kLongRow * kLine) {
      std::memcpy(to, from, length * sizeof(T));
      return;
    }
    // A call would cost as much as a row of a few cache lines. The first and the last line overlap their neighbours,
    // whose stores are then aligned.
    copy_line(to, from);
    for (int64_t i = kLine - reinterpret_cast<uintptr_t>(to) % 64 / sizeof(T); i < length; i += kLine) {
      const int64_t start = std::min(i, length - kLine);
      copy_line(to + start, from + start);
    }
  }
}

struct Entries {
  int64_t begin, end;
};

// One of `shares` ranges of the table that the only index chooses about equally often, judged from a sample of it.
// A range keeps the table in the caches where the kernels before and after have it, since they divide it likewise.
Entries share_of_entries(const int64_t* values, const Transfer& transfer, int64_t share, int64_t shares) {
  const TransferIndex& index = transfer.indices[0];
  std::array<int64_t, kSampled> sample;
  for (uint32_t i = 0; i < kSampled; ++i) {
    int64_t at = 0;
    uint64_t fraction = i * 0x9e3779b9u;  // Of 2^32. Multiples of the golden ratio keep in step with no period.
    for (size_t axis = 0; axis + 1 < transfer.shape.size(); ++axis) {
      fraction = uint32_t(fraction) * uint64_t(transfer.shape[axis]);
      at += (fraction >> 32) * index.port.strides[axis];
    }
    sample[i] = values[at] < 0 ? values[at] + index.size : values[at];
  }
  const auto bound = [&](int64_t number) -> int64_t {
    if (number == 0 || number == shares) return number ? index.size : 0;
    const auto nth = sample.begin() + kSampled * number / shares;
    std::nth_element(sample.begin(), nth, sample.end());
    return *nth;
  };
  return {bound(share), bound(share + 1)};
}

// The innermost loop of a walk. Where at most one index chooses whole rows, the next loop out is done in one call too.
struct Row {
  char *table, *plain;
  int64_t length, table_step, plain_step;
  int64_t repeats = 1, table_skip = 0, plain_skip = 0;
  int64_t index_skip = 0;        // If not zero, the only index changes from one repeat to the next.
  std::optional<Entries> owned;  // Rows for which the index chooses another entry are left to other threads.
  std::span<const std::pair<int64_t, int64_t>> margins;
  IndexRule rule;
  int varying = 0;  // How many indices change along it; they are the first of these:
  const TransferIndex* indices[kMaxIndices];
  const int64_t* values[kMaxIndices];
};

template <class T, TransferKind kKind>
void move_row(const Row& row) {
  T* __restrict table = reinterpret_cast<T*>(row.table);
  T* __restrict plain = reinterpret_cast<T*>(row.plain);
  const int64_t length = row.length, table_step = row.table_step, plain_step = row.plain_step;
  if (row.varying == 1) {
    const TransferIndex& index = *row.indices[0];
    const int64_t *values = row.values[0], step = index.port.strides.back(), size = index.size, stride = index.stride;
    if (table_step == 0 && stride == 1 && step == 1 && plain_step == 1) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) move<T, kKind>(table[entry(values[i], index, size, row.rule)], plain[i]);
      return;
    }
    for (int64_t i = 0; i < length; ++i) {
      move<T, kKind>(table[i * table_step + entry(values[i * step], index, size, row.rule) * stride],
                     plain[i * plain_step]);
    }
  } else if (row.varying) {
    for (int64_t i = 0; i < length; ++i) {
      int64_t place = i * table_step;
      for (int k = 0; k < row.varying; ++k) {
        const TransferIndex& index = *row.indices[k];
        place += entry(row.values[k][i * index.port.strides.back()], index, index.size, row.rule) * index.stride;
      }
      move<T, kKind>(table[place], plain[i * plain_step]);
    }
  } else {
    const int64_t repeats = row.repeats, table_skip = row.table_skip, plain_skip = row.plain_skip;
    const int64_t index_skip = row.index_skip, *values = index_skip ? row.values[0] : nullptr;
    const int64_t size = index_skip ? row.indices[0]->size : 0, stride = index_skip ? row.indices[0]->stride : 0;
    const auto margins = row.margins;
    const auto move_one = [&](T* there, T* here) __attribute__((always_inline)) {
      if (table_step == 1 && plain_step == 1) {
        move_adjacent<T, kKind>(there, here, length);
      } else if (kKind == TransferKind::Write && table_step == 1 && plain_step == 0) {
        std::fill_n(there, length, T{*here});
      } else {
        for (int64_t i = 0; i < length; ++i) move<T, kKind>(there[i * table_step], here[i * plain_step]);
      }
      for (const auto& [in_table, in_plain] : margins) move<T, kKind>(there[in_table], here[in_plain]);
    };
    if (kKind == TransferKind::Read || !row.owned) {
      for (int64_t repeat = 0; repeat < repeats; ++repeat, table += table_skip, plain += plain_skip) {
        move_one(
            index_skip ? table + entry(values[repeat * index_skip], *row.indices[0], size, row.rule) * stride : table,
            plain);
      }
      return;
    }
    // This thread's rows are listed first, since a branch on each would be a coin toss.
    const auto [begin, end] = *row.owned;
    for (int64_t first = 0; first < repeats; first += kListed) {
      int64_t own[kListed], places[kListed], count = 0;
      for (int64_t repeat = first; repeat < std::min(repeats, first + kListed); ++repeat) {
        const int64_t number = entry(values[repeat * index_skip], *row.indices[0], size, row.rule);
        own[count] = repeat, places[count] = repeat * table_skip + number * stride;
        count += uint64_t(number - begin) < uint64_t(end - begin);
      }
      for (int64_t i = 0; i < count; ++i) move_one(table + places[i], plain + own[i] * plain_skip);
    }
  }
}

struct Loop {
  void (*move)(const Row&) = nullptr;
  int64_t itemsize = 0;
};

template <class T>
Loop copying(TransferKind kind) {
  return {kind == TransferKind::Read ? move_row<T, TransferKind::Read> : move_row<T, TransferKind::Write>, sizeof(T)};
}

template <TransferKind kKind, class Integer>
Loop combining(Dtype dtype) {
  if (dtype == Dtype::Float32) return {move_row<float, kKind>, 4};
  if (dtype == Dtype::Float64) return {move_row<double, kKind>, 8};
  return dtype == Dtype::Int64 ? Loop{move_row<Integer, kKind>, 8} : Loop{};
}

Loop loop_for(TransferKind kind, Dtype dtype) {
  using enum Dtype;
  if (kind == TransferKind::Add) return combining<TransferKind::Add, uint64_t>(dtype);  // which wraps round
  if (kind == TransferKind::Maximum) return combining<TransferKind::Maximum, int64_t>(dtype);
  if (kind == TransferKind::Minimum) return combining<TransferKind::Minimum, int64_t>(dtype);
  if (dtype == Bool || dtype == UInt8 || dtype == Int8) return copying<uint8_t>(kind);
  if (dtype == Int16 || dtype == UInt16 || dtype == Float16 || dtype == BFloat16) return copying<uint16_t>(kind);
  if (dtype == Int32 || dtype == UInt32 || dtype == Float32) return copying<uint32_t>(kind);
  return dtype == Int64 || dtype == UInt64 || dtype == Float64 ? copying<uint64_t>(kind) : Loop{};
}

class Transfers final : public Kernel {
 public:
  Transfers(TransferKind kind, Loop loop, IndexRule rule, std::vector<Transfer> transfers, int64_t cleared)
      : kind_(kind), loop_(loop), rule_(rule), transfers_(std::move(transfers)), cleared_(cleared) {
    for (const Transfer& transfer : transfers_) {
      int64_t count = 1;
      for (const int64_t size : transfer.shape) count *= size;
      elements_ += count;
      const bool thin = transfer.shape.back() * loop.itemsize < 64 || transfer.plain.strides.back() != 1;
      has_thin_blocks_ |= thin && transfers_.size() > 1;
    }
  }

  int64_t cost() const override { return elements_ + cleared_; }

  void run(Arguments arguments) const override {
    if (kind_ != TransferKind::Read) {
      for (const Transfer& transfer : transfers_) {
        for (const TransferIndex& index : transfer.indices)
          check(values_of(index, arguments), transfer, index, rule_, 0);
      }
    }
    parallel_for(cleared_ * loop_.itemsize, 8 * kGrain, [&](int64_t begin, int64_t end) {
      std::memset(arguments[transfers_[0].table.position].as<char>() + begin, 0, end - begin);
    });
    const int64_t threads = std::max<int64_t>(1, std::min<int64_t>(thread_count(), elements_ / kGrain));
    // Thin blocks lie in the cache lines of others, so all blocks advance together, a piece at a time.
    const int64_t pieces =
        has_thin_blocks_ ? std::max<int64_t>(1, elements_ / (kPiece + 256 * transfers_.size()) / threads) : 1;
    parallel_for(threads * pieces, pieces, [&](int64_t first, int64_t last) {
      for (int64_t share = first; share < last; ++share) run_share(arguments, share, threads * pieces);
    });
  }

 private:
  void run_share(Arguments arguments, int64_t share, int64_t shares) const {
    for (size_t number = 0; number < transfers_.size(); ++number) {
      const Transfer& transfer = transfers_[number];
      if (transfer.shared_axis < 0) {
        if (int64_t(number * shares / transfers_.size()) == share) walk(transfer, arguments, 0, 0, transfer.shape[0]);
      } else if (shares > 1 && writes_short_rows(transfer)) {
        const Entries owned = share_of_entries(values_of(transfer.indices[0], arguments), transfer, share, shares);
        walk(transfer, arguments, 0, 0, transfer.shape[0], owned);
      } else {
        const size_t axis = transfer.shared_axis;
        const int64_t size = transfer.shape[axis], unit = axis + 1 == transfer.shape.size() ? kSharedRowUnit : 1;
        const auto bound = [&](int64_t at) { return at == shares ? size : size / unit * at / shares * unit; };
        if (bound(share) < bound(share + 1)) walk(transfer, arguments, axis, bound(share), bound(share + 1));
      }
    }
  }

  // Threads that cut such rows would take each other's cache lines, so they divide the table's entries instead.
  bool writes_short_rows(const Transfer& transfer) const {
    const size_t inner = transfer.shape.size() - 1;
    if (kind_ == TransferKind::Read || transfer.indices.size() != 1 || inner == 0) return false;
    const std::vector<int64_t>& strides = transfer.indices[0].port.strides;
    return size_t(transfer.shared_axis) == inner && !strides[inner] && strides[inner - 1] &&
           transfer.shape[inner] * loop_.itemsize <= 2 * kLongRow * 64;
  }

  static const int64_t* values_of(const TransferIndex& index, Arguments arguments) {
    return arguments[index.port.position].as<const int64_t>() + index.port.offset;
  }

  // The part of a transfer in which the loop `part_axis` runs from `begin` to `end`.
  void walk(const Transfer& transfer, Arguments arguments, size_t part_axis, int64_t begin, int64_t end,
            std::optional<Entries> owned = {}) const {
    const size_t inner = transfer.shape.size() - 1, count = transfer.indices.size();
    int64_t sizes[kMaxAxes], counters[kMaxAxes];
    for (size_t axis = 0; axis <= inner; ++axis) sizes[axis] = transfer.shape[axis], counters[axis] = 0;
    sizes[part_axis] = end - begin;

    Row row;
    row.length = sizes[inner], row.rule = rule_, row.owned = owned;
    row.table_step = transfer.table.strides[inner], row.plain_step = transfer.plain.strides[inner];
    if (part_axis != inner || begin == 0) row.margins = transfer.margins;
    size_t steady = count;
    for (const TransferIndex& index : transfer.indices) {
      const size_t slot = index.port.strides[inner] ? row.varying++ : --steady;
      row.indices[slot] = &index;
      row.values[slot] = values_of(index, arguments);
    }
    if (inner && count <= 1 && !row.varying) {
      row.repeats = std::exchange(sizes[inner - 1], 1);
      row.table_skip = transfer.table.strides[inner - 1], row.plain_skip = transfer.plain.strides[inner - 1];
      if (count && (row.index_skip = transfer.indices[0].port.strides[inner - 1])) steady = count;
    }
    int64_t table = transfer.table.offset, plain = transfer.plain.offset;
    const auto advance = [&](size_t axis, int64_t steps) {
      table += steps * transfer.table.strides[axis];
      plain += steps * transfer.plain.strides[axis];
      for (size_t k = 0; k < count; ++k) row.values[k] += steps * row.indices[k]->port.strides[axis];
    };
    advance(part_axis, begin);

    for (;;) {
      int64_t place = table;
      for (size_t k = steady; k < count; ++k) {
        const TransferIndex& index = *row.indices[k];
        place += entry(*row.values[k], index, index.size, rule_) * index.stride;
      }
      row.table = arguments[transfer.table.position].as<char>() + place * loop_.itemsize;
      row.plain = arguments[transfer.plain.position].as<char>() + plain * loop_.itemsize;
      loop_.move(row);

      size_t axis = inner;
      for (; axis > 0 && ++counters[axis - 1] == sizes[axis - 1]; --axis) {
        counters[axis - 1] = 0;
        advance(axis - 1, 1 - sizes[axis - 1]);
      }
      if (axis == 0) return;
      advance(axis - 1, 1);
    }
  }

  TransferKind kind_;
  Loop loop_;
  IndexRule rule_;
  std::vector<Transfer> transfers_;
  int64_t cleared_, elements_ = 0;
  bool has_thin_blocks_ = false;
};

}  // namespace

KernelPtr make_transfers(TransferKind kind, Dtype dtype, IndexRule rule, std::vector<Transfer> transfers,
                         int64_t cleared) {
  for (const Transfer& transfer : transfers) {
    bool valid = !transfer.shape.empty() && transfer.shape.size() <= kMaxAxes && transfer.indices.size() <= kMaxIndices;
    for (const int64_t size : transfer.shape) valid &= size > 0;
    if (!valid) throw std::invalid_argument("a transfer takes 1 to 64 loops, none empty, and at most 64 indices.");
  }
  const Loop loop = loop_for(kind, dtype);
  if (kind == TransferKind::Read) {
    if (KernelPtr weave = make_weave(loop.itemsize, transfers)) return weave;
  }
  return loop.move ? std::make_unique<Transfers>(kind, loop, rule, std::move(transfers), cleared) : nullptr;
}

}  // namespace danlu
