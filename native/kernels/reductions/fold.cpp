// A reduction is a chain of passes, each along the middle of (outer, length, inner), and each pairwise: the rounding
// error of a sum grows with the logarithm of its length, whichever axis it runs along.
#include <limits>

#include "kernels/reductions.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"
#include "simd/math.h"
#include "simd/windows.h"

namespace danlu {
namespace {

using namespace simd;

constexpr int64_t kStrip = 512;  // Columns that are reduced together.
// Not much more than for elementwise kernels: what two threads have just written lies in the caches of both.
constexpr int64_t kWorkPerThread = 65536;

int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t pieces_of(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

// A reducer maps each element once, and combines what it has mapped. Its identity must map to itself.
struct Unmapped {
  static auto map(auto v) { return v; }
};

struct Sum : Unmapped {
  template <class T>
  static constexpr T kIdentity = 0;
  static auto combine(auto a, auto b) { return a + b; }
};

struct SumOfSizes : Sum {
  static auto map(auto v) { return abs(v); }
};

struct SumOfSquares : Sum {
  static auto map(auto v) { return v * v; }
};

struct Product : Unmapped {
  template <class T>
  static constexpr T kIdentity = 1;
  static auto combine(auto a, auto b) { return a * b; }
};

struct Largest : Unmapped {
  template <class T>
  static constexpr T kIdentity =
      std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<T>::infinity();
  static auto combine(auto a, auto b) { return max(a, b); }
};

struct Smallest : Unmapped {
  template <class T>
  static constexpr T kIdentity =
      std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();
  static auto combine(auto a, auto b) { return min(a, b); }
};

template <class S>
using Total = std::conditional_t<std::is_same_v<S, BFloat16>, float, S>;

// `count` elements, mapped, and the identity in the other lanes. bfloat16 is only summed, so zeros serve for it.
template <class R, class S, class T = Total<S>>
DANLU_INLINE Vec<T> mapped(const S* x, int64_t count) {
  if constexpr (std::is_same_v<S, BFloat16>) {
    return R::map(read(x, count));
  } else {
    return R::map(count == kLanes<T> ? load(x) : load_partial(x, count, R::template kIdentity<T>));
  }
}

template <class S, class R, class T = Total<S>>
DANLU_INLINE Vec<T> fold_short_row(const S* x, int64_t length) {
  constexpr int n = kLanes<T>;
  constexpr T identity = R::template kIdentity<T>;
  Vec<T> a = broadcast(identity);
  int64_t i = 0;
  if (length >= 4 * n) {
    Vec<T> b = a, c = a, d = a;
    for (; i + 4 * n <= length; i += 4 * n) {
      a = R::combine(a, mapped<R>(x + i, n));
      b = R::combine(b, mapped<R>(x + i + n, n));
      c = R::combine(c, mapped<R>(x + i + 2 * n, n));
      d = R::combine(d, mapped<R>(x + i + 3 * n, n));
    }
    a = R::combine(R::combine(a, b), R::combine(c, d));
  }
  for_each_window<T>(i, length, [&](auto window) { a = R::combine(a, mapped<R>(x + window.offset, window.count)); });
  return a;
}

template <class S, class R, class T = Total<S>>
__attribute__((noinline)) Vec<T> fold_row(const S* x, int64_t length) {
  constexpr int64_t leaf = 64 * kLanes<T>;
  if (length <= leaf) return fold_short_row<S, R>(x, length);
  const int64_t half = pieces_of(length / 2, leaf) * leaf;
  const Vec<T> first = fold_row<S, R>(x, half);
  return R::combine(first, fold_row<S, R>(x + half, length - half));
}

template <class S, class R, class T = Total<S>>
void fold_rows(const S* x, int64_t rows, int64_t length, T* out) {
  for (int64_t row = 0; row < rows; ++row) {
    out[row] = fold(fold_row<S, R>(x + row * length, length), [](auto a, auto b) { return R::combine(a, b); });
  }
}

template <class S, class R, class T = Total<S>>
__attribute__((noinline)) void fold_columns(const S* x, int64_t length, int64_t stride, int64_t width, T* out) {
  constexpr int64_t leaf = 16;
  if (length <= leaf) {
    // Four vectors at a time, so that their sums do not wait for each other.
    constexpr int64_t n = kLanes<T>;
    int64_t j = 0;
    for (; std::is_same_v<T, float> && j + 4 * n <= width; j += 4 * n) {
      Vec<T> totals[4];
      for (auto& total : totals) total = broadcast(R::template kIdentity<T>);
#pragma GCC unroll 1
      for (int64_t i = 0; i < length; ++i) {
        for (int v = 0; v < 4; ++v) totals[v] = R::combine(totals[v], mapped<R>(x + i * stride + j + v * n, n));
      }
      for (int v = 0; v < 4; ++v) store(out + j + v * n, totals[v]);
    }
    return for_each_window<T>(j, width, [&](auto window) {
      Vec<T> total = broadcast(R::template kIdentity<T>);
#pragma GCC unroll 1
      for (int64_t i = 0; i < length; ++i)
        total = R::combine(total, mapped<R>(x + i * stride + window.offset, window.count));
      window.store(out, total);
    });
  }
  const int64_t half = pieces_of(length / 2, leaf) * leaf;
  alignas(64) T second[kStrip];
  fold_columns<S, R>(x, half, stride, width, out);
  fold_columns<S, R>(x + half * stride, length - half, stride, width, second);
  for_each_window<T>(0, width, [&](auto w) { w.store(out, R::combine(w.load(out), w.load(second))); });
}

// The two loops of a reducer, without their element type.
struct Loops {
  void (*rows)(const void* x, int64_t rows, int64_t length, void* out);
  void (*columns)(const void* x, int64_t length, int64_t stride, int64_t width, void* out);
  int source_size, element_size;
};

template <class S, class R, class T = Total<S>>
constexpr Loops kLoops = {[](const void* x, int64_t rows, int64_t length, void* out) {
                            fold_rows<S, R>(static_cast<const S*>(x), rows, length, static_cast<T*>(out));
                          },
                          [](const void* x, int64_t length, int64_t stride, int64_t width, void* out) {
                            fold_columns<S, R>(static_cast<const S*>(x), length, stride, width, static_cast<T*>(out));
                          },
                          sizeof(S), sizeof(T)};

// The last step, on the outputs; `length` elements went into each.
using Finish = void (*)(void* out, int64_t count, int64_t length);

template <class T>
void divide(void* out, int64_t count, int64_t length) {
  T* y = static_cast<T*>(out);
  for_each_window<T>(0, count, [&](auto window) { window.store(y, window.load(y) / static_cast<T>(length)); });
}

template <class T>
void take_root(void* out, int64_t count, int64_t) {
  T* y = static_cast<T*>(out);
  for_each_window<T>(0, count, [&](auto window) { window.store(y, sqrt(window.load(y))); });
}

// Reduces (outer, length, inner) to (outer, pieces, inner). There are several pieces only to give threads a share.
struct Pass {
  int64_t outer, length, inner, piece_length;

  int64_t pieces() const { return pieces_of(length, piece_length); }
  int64_t outputs() const { return outer * pieces() * inner; }

  void run(const Loops& loops, const char* x, char* out) const {
    const int64_t size = loops.element_size, count = pieces(), strips = pieces_of(inner, kStrip);
    const int64_t grain = pieces_of(kWorkPerThread, piece_length * smaller(inner, kStrip) + 16);
    parallel_for(outer * count * strips, grain, [&](int64_t begin, int64_t end) {
      if (inner == 1 && count == 1)
        return loops.rows(x + begin * length * loops.source_size, end - begin, length, out + begin * size);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t line = task / strips, column = task % strips * kStrip, start = line % count * piece_length;
        const char* from = x + ((line / count * length + start) * inner + column) * loops.source_size;
        char* to = out + (line * inner + column) * size;
        const int64_t part = smaller(piece_length, length - start);
        inner == 1 ? loops.rows(from, 1, part, to)
                   : loops.columns(from, part, inner, smaller(kStrip, inner - column), to);
      }
    });
  }
};

class Fold final : public Kernel {
 public:
  Fold(const Reduction& plan, Loops first, Loops later, Finish finish) : first_(first), later_(later), finish_(finish) {
    std::vector<int64_t> shape = plan.shape;
    for (const int64_t size : shape) count_ *= size;
    // The longest dimension goes first, as that leaves the least for the later passes.
    for (;;) {
      size_t longest = shape.size();
      for (size_t d = 0; d < shape.size(); ++d) {
        if (plan.reduced.at(d) && shape[d] > (longest < shape.size() ? shape[longest] : 1)) longest = d;
      }
      if (longest == shape.size()) break;
      int64_t outer = 1, inner = 1;
      for (size_t d = 0; d < shape.size(); ++d) {
        if (d != longest) (d < longest ? outer : inner) *= shape[d];
      }
      add_passes(outer, std::exchange(shape[longest], 1), inner);
    }
    if (passes_.empty()) add_passes(1, 1, count_);
  }

  int64_t cost() const override { return count_; }

  void run(Arguments arguments) const override {
    const char* source = arguments.front().as<char>();
    char* output = arguments.back().as<char>();
    Scratch<char> held;
    for (const Pass& pass : passes_) {
      const bool last = &pass == &passes_.back();
      Scratch<char> partial = last ? Scratch<char>() : Scratch<char>(pass.outputs() * first_.element_size);
      pass.run(&pass == &passes_.front() ? first_ : later_, source, last ? output : partial.data());
      source = partial.data();
      held = std::move(partial);
    }
    const int64_t outputs = passes_.back().outputs();
    if (finish_ != nullptr) finish_(output, outputs, count_ / outputs);
  }

 private:
  // How a pass is cut depends on its sizes alone, so the result does not depend on the number of threads.
  void add_passes(int64_t outer, int64_t length, int64_t inner) {
    // Narrow rows would leave most lanes idle, so several are taken as one, and reduced among themselves afterwards.
    if (const int64_t together = smaller(length & -length, 16);
        inner > 1 && inner < 32 && length >= 256 && together > 1) {
      add_passes(outer, length / together, inner * together);
      return add_passes(outer, together, inner);
    }
    constexpr int64_t enough_tasks = 64;
    const int64_t wanted = enough_tasks / (outer * pieces_of(inner, kStrip));
    const int64_t pieces = smaller(wanted, length * smaller(inner, kStrip) / (kWorkPerThread / 2));
    if (pieces < 2) return passes_.push_back({outer, length, inner, length});
    passes_.push_back({outer, length, inner, pieces_of(pieces_of(length, pieces), 64) * 64});
    const int64_t left = passes_.back().pieces();
    passes_.push_back({outer, left, inner, left});
  }

  Loops first_, later_;
  Finish finish_;
  std::vector<Pass> passes_;
  int64_t count_ = 1;
};

template <class T>
KernelPtr make_fold(const Reduction& plan) {
  const auto fold = [&](Loops first, Loops later, Finish finish = nullptr) {
    return std::make_unique<Fold>(plan, first, later, finish);
  };
  const std::string& name = plan.operation;
  if (name == "max") return fold(kLoops<T, Largest>, kLoops<T, Largest>);
  if (name == "min") return fold(kLoops<T, Smallest>, kLoops<T, Smallest>);
  if constexpr (std::is_same_v<T, int64_t>) {
    if (name == "sum") return fold(kLoops<uint64_t, Sum>, kLoops<uint64_t, Sum>);  // Unsigned overflow is defined.
  } else if constexpr (std::is_floating_point_v<T>) {
    if (name == "sum") return fold(kLoops<T, Sum>, kLoops<T, Sum>);
    if (name == "mean") return fold(kLoops<T, Sum>, kLoops<T, Sum>, divide<T>);
    if (name == "prod") return fold(kLoops<T, Product>, kLoops<T, Product>);
    if (name == "norm1") return fold(kLoops<T, SumOfSizes>, kLoops<T, Sum>);
    if (name == "norm2") return fold(kLoops<T, SumOfSquares>, kLoops<T, Sum>, take_root<T>);
  }
  return nullptr;
}

}  // namespace

KernelPtr make_reduction(const Reduction& plan) {
  if (plan.dtype == Dtype::BFloat16 && (plan.operation == "sum" || plan.operation == "mean")) {
    const Finish finish = plan.operation == "mean" ? divide<float> : nullptr;
    return std::make_unique<Fold>(plan, kLoops<BFloat16, Sum>, kLoops<float, Sum>, finish);
  }
  if (plan.dtype == Dtype::Float32) return make_fold<float>(plan);
  if (plan.dtype == Dtype::Float64) return make_fold<double>(plan);
  if (plan.dtype == Dtype::Int64) return make_fold<int64_t>(plan);
  return plan.dtype == Dtype::Bool || plan.dtype == Dtype::UInt8 ? make_fold<uint8_t>(plan) : nullptr;
}

}  // namespace danlu
