// The two passes over memory that batch and group norm are made of, in either layout. A cell is one channel of one set
// of samples; arrays of cells are (sets, channels).
#pragma once

#include <algorithm>

#include "kernels/chain/producer.h"
#include "kernels/normalization.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"

namespace danlu::normalization {

using namespace simd;

inline constexpr int64_t kGrain = 1 << 16;
inline constexpr int64_t kFinished = 1024;  // elements that go to an epilogue together, while they are in L1

// The lanes of one Vec<T> as doubles.
template <class T>
struct Wide {
  static constexpr int kParts = sizeof(double) / sizeof(T);
  Vec<double> parts[kParts] = {};
};

DANLU_INLINE Wide<double> widen(Vec<double> v) { return {{v}}; }

DANLU_INLINE Wide<float> widen(Vec<float> v) {
#if defined(__AVX512F__)
  return {{_mm512_maskz_cvtps_pd(0xff, __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7)),
           _mm512_maskz_cvtps_pd(0xff, __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15))}};
#elif defined(__AVX2__)
  return {{_mm256_cvtps_pd(__builtin_shufflevector(v, v, 0, 1, 2, 3)),
           _mm256_cvtps_pd(__builtin_shufflevector(v, v, 4, 5, 6, 7))}};
#else
  return {{convert<double>(__builtin_shufflevector(v, v, 0, 1)), convert<double>(__builtin_shufflevector(v, v, 2, 3))}};
#endif
}

// Gated is Backward through a clamp, and Finishing is Forward with the head of an epilogue.
enum class Pass { Forward, Backward, Gated, Finishing };

constexpr bool reads_gradient(Pass pass) { return pass == Pass::Backward || pass == Pass::Gated; }

// The forward pass gave y = (x - center) slope + level, with arrays of cells. A bound of NaN stops nothing.
template <class T>
struct Gate {
  const T *slope = nullptr, *level = nullptr;
  T low = 0, high = 0;
};

// The same for one vector of elements.
template <class S>
struct GateLanes {
  using V = Vec<Compute<S>>;
  V slope = V{}, level = V{}, low = V{}, high = V{};

  DANLU_INLINE V operator()(V dy, V deviation) const {
    V y = fma(deviation, slope, level);
    if constexpr (std::is_same_v<S, BFloat16>) {  // The clamp saw y as it was stored.
      S stored[kLanes<float>];
      write(stored, y, kLanes<float>);
      y = read(stored, kLanes<float>);
    }
    return ((y <= low) | (y >= high)) ? V{} : dy;
  }
};

// `lanes_of` takes a vector from an array of cells.
template <class S, Pass P, class Lanes>
DANLU_INLINE GateLanes<S> gate_lanes(const Gate<Compute<S>>& gate, Lanes lanes_of) {
  GateLanes<S> lanes;
  if (P != Pass::Gated) return lanes;
  lanes.slope = lanes_of(gate.slope), lanes.level = lanes_of(gate.level);
  lanes.low = broadcast(gate.low), lanes.high = broadcast(gate.high);
  return lanes;
}

// The sums of u and of u (x - center) in double, where u is dy or, going forward, x - center itself. With a center that
// is one of the values, even one pass gives an accurate variance.
template <class S, Pass P>
struct Moments {
  using T = Compute<S>;
  Wide<T> plain, weighted;

  DANLU_INLINE void add(const S* x, const S* dy, int64_t at, Vec<T> center, const GateLanes<S>& gate, int64_t count) {
    Vec<T> deviation = read(x + at, count) - center;
    if (count < kLanes<T>) deviation = select(first_lanes<T>(count), deviation, Vec<T>{});
    Vec<T> factor = reads_gradient(P) ? read(dy + at, count) : deviation;
    if constexpr (P == Pass::Gated) factor = gate(factor, deviation);
    const Wide<T> d = widen(deviation), u = widen(factor);
    for (int k = 0; k < Wide<T>::kParts; ++k) {
      plain.parts[k] += u.parts[k];
      weighted.parts[k] = fma(u.parts[k], d.parts[k], weighted.parts[k]);
    }
  }
};

// out = (x - center) slope + level, plus dy gain going backward. Each is an array of cells.
template <class T>
struct Affine {
  const T *center, *slope, *level, *gain;
};

template <class S>
class ChannelPasses {
  using T = Compute<S>;

 public:
  explicit ChannelPasses(const ChannelNorm& norm)
      : channels_(norm.channels),
        pixels_(norm.pixels),
        sets_(norm.sets),
        samples_(norm.batch / norm.sets),
        channels_last_(norm.channels_last || norm.pixels == 1) {}

  int64_t cells() const { return sets_ * channels_; }
  int64_t cell_size() const { return samples_ * pixels_; }

  void first_values(const S* x, T* values) const {
    for (int64_t set = 0; set < sets_; ++set, x += channels_ * cell_size()) {
      for (int64_t c = 0; c < channels_; ++c) *values++ = read_one(x + c * (channels_last_ ? 1 : pixels_));
    }
  }

  template <Pass P>
  void sum(const S* x, const S* dy, const T* centers, double* plain, double* weighted, const Gate<T>& gate = {}) const {
    if (channels_last_) return sum_columns<P>(x, dy, centers, plain, weighted, gate);
    // A sample's part of the next few cells, which is due when the other samples have had their turn.
    const int64_t distance = samples_ > 1 ? pixels_ + 256 / sizeof(S) : 4096 / sizeof(S);
    parallel_for(cells(), kGrain / cell_size() + 1, [&](int64_t begin, int64_t end) {
      for (int64_t cell = begin; cell < end; ++cell) {
        Moments<S, P> moments;
        const auto lanes = gate_lanes<S, P>(gate, [&](const T* cells) DANLU_ALWAYS { return broadcast(cells[cell]); });
        const Vec<T> center = broadcast(centers[cell]);
        for (int64_t sample = 0, at = start_of(cell); sample < samples_; ++sample, at += channels_ * pixels_) {
          for_each_vector<T>(pixels_, [&](int64_t i, int64_t count) DANLU_ALWAYS {
            __builtin_prefetch(x + at + i + distance);
            if constexpr (reads_gradient(P)) __builtin_prefetch(dy + at + i + distance);
            moments.add(x, dy, at + i, center, lanes, count);
          });
        }
        plain[cell] = total(moments.plain);
        weighted[cell] = total(moments.weighted);
      }
    });
  }

  template <Pass P>
  void apply(const S* x, const S* dy, Affine<T> affine, S* out, const Finish& finish, Gate<T> gate = {}) const {
    Head<T> head;
    if constexpr (P == Pass::Finishing) head = Head<T>(finish);
    const Finish rest = P == Pass::Finishing ? Finish{.tail = finish.tail} : finish;
    const auto step = [=](int64_t at, int64_t count, auto coefficient) DANLU_ALWAYS {
      const Vec<T> deviation = read(x + at, count) - coefficient(affine.center);
      Vec<T> v = fma(deviation, coefficient(affine.slope), coefficient(affine.level));
      if constexpr (reads_gradient(P)) {
        Vec<T> g = read(dy + at, count);
        if constexpr (P == Pass::Gated) g = gate_lanes<S, P>(gate, coefficient)(g, deviation);
        v = fma(g, coefficient(affine.gain), v);
      }
      if constexpr (P == Pass::Finishing) v = head.unscaled(v, at, count);
      write(out + at, v, count);
    };
    // A line is a pixel's channels or a channel's pixels, whichever are adjacent.
    const int64_t length = channels_last_ ? channels_ : pixels_, lines_per_set = channels_ * cell_size() / length;
    parallel_for(sets_ * lines_per_set, kGrain / length + 1, [&](int64_t begin, int64_t end) {
      const auto body = step;  // A copy that no store can alias.
      const int64_t n = length, together = rest.tail || rest.has_head() ? kFinished / n + 1 : end - begin;
      for (int64_t line = begin; line < end;) {
        const int64_t set = line / lines_per_set, first = set * channels_, start = line,
                      stop = std::min({end, (set + 1) * lines_per_set, line + together});
        for (; channels_last_ && line < stop; ++line) {
          for_each_vector<T>(n, [&](int64_t i, int64_t count) DANLU_ALWAYS {
            body(line * n + i, count, [&](const T* cells) DANLU_ALWAYS { return read(cells + first + i, count); });
          });
        }
        for (int64_t c = line % channels_; line < stop; ++line, c = c + 1 == channels_ ? 0 : c + 1) {
          for_each_vector<T>(n, [&](int64_t i, int64_t count) DANLU_ALWAYS {
            body(line * n + i, count, [&](const T* cells) DANLU_ALWAYS { return broadcast(cells[first + c]); });
          });
        }
        finish_stored(rest, out, start * n, 0, (stop - start) * n, 1, (stop - start) * n);
      }
    });
  }

 private:
  static DANLU_INLINE double total(const Wide<T>& wide) {
    Vec<double> sum{};
    for (const Vec<double>& part : wide.parts) sum += part;
    return reduce_sum(sum);
  }

  int64_t start_of(int64_t cell) const {
    return (cell / channels_ * samples_ * channels_ + cell % channels_) * pixels_;
  }

  // Each set is a matrix with a column per channel. When sets are few, threads share the rows of each.
  template <Pass P>
  void sum_columns(const S* x, const S* dy, const T* centers, double* plain, double* weighted,
                   const Gate<T>& gate) const {
    constexpr int64_t kRowsAtOnce = 8;
    const int64_t rows = cell_size(), width = channels_, vectors = (width + kLanes<T> - 1) / kLanes<T>;
    const int64_t shares =
        sets_ % thread_count() == 0 ? 1 : std::clamp<int64_t>(rows * width / kGrain, 1, thread_count());
    const int64_t distance = kRowsAtOnce * width + 4096 / sizeof(S);
    Scratch<Moments<S, P>> partial(sets_ * shares * vectors);
    parallel_for(sets_ * shares, shares > 1 ? 1 : kGrain / (rows * width) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t set = task / shares, share = task % shares, last = set * rows + rows * (share + 1) / shares;
        Moments<S, P>* columns = partial.data() + task * vectors;
        std::fill_n(columns, vectors, Moments<S, P>{});
        for (int64_t row = set * rows + rows * share / shares; row < last; row += kRowsAtOnce) {
          const int64_t stop = std::min(last, row + kRowsAtOnce);
          for_each_vector<T>(width, [&](int64_t i, int64_t count) DANLU_ALWAYS {
            Moments<S, P> moments = columns[i / kLanes<T>];
            const auto lanes_of = [&](const T* cells) DANLU_ALWAYS { return read(cells + set * width + i, count); };
            const Vec<T> center = lanes_of(centers);
            const auto lanes = gate_lanes<S, P>(gate, lanes_of);
            // Walking down columns hides the stream from the processor, so a later block is asked for in order.
            int64_t ahead = row * width + i * kRowsAtOnce + distance;
            for (int64_t r = row; r < stop; ++r, ahead += kLanes<T>) {
              __builtin_prefetch(x + ahead);
              if constexpr (reads_gradient(P)) __builtin_prefetch(dy + ahead);
              moments.add(x, dy, r * width + i, center, lanes, count);
            }
            columns[i / kLanes<T>] = moments;
          });
        }
      }
    });
    std::fill_n(plain, cells(), 0.0);
    std::fill_n(weighted, cells(), 0.0);
    for (int64_t task = 0; task < sets_ * shares; ++task) {
      const int64_t first = task / shares * width;
      for_each_vector<double>(width, [&](int64_t i, int64_t count) DANLU_ALWAYS {
        const Moments<S, P>& moments = partial[task * vectors + i / kLanes<T>];
        const int part = i % kLanes<T> / kLanes<double>;
        write(plain + first + i, read(plain + first + i, count) + moments.plain.parts[part], count);
        write(weighted + first + i, read(weighted + first + i, count) + moments.weighted.parts[part], count);
      });
    }
  }

  int64_t channels_, pixels_, sets_, samples_;
  bool channels_last_;
};

}  // namespace danlu::normalization
