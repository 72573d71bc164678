// The online softmax (Milakov and Gimelshein, 2018): when a block of keys raises a row's maximum, what has been summed
// so far shrinks to match.
#include "kernels/attention/scores.h"

namespace danlu::attention {
namespace {

template <class T>
class Forward : public Kernel {
  using V = Vec<T>;

 public:
  explicit Forward(const Attention& attention) : a_(attention) {}
  int64_t cost() const override { return static_cast<int64_t>(multiply_adds(a_)); }

  void run(Arguments arguments) const override {
    const int64_t blocks = ceil_div(a_.queries, kQueries), tasks = a_.batch * a_.heads * blocks;
    const int64_t grain = static_cast<int64_t>(tasks * kMultiplyAddsPerThread / multiply_adds(a_)) + 1;
    parallel_turns(tasks, grain, [&](int64_t begin, Turns& turns) {
      Scores<T> scores(a_, arguments);
      Scratch<T> sums(a_.value_width * kQueries);
      for (const int64_t number : turns) {
        const int64_t task = begin + number;
        // Early and late blocks alternate, so that under a causal mask any range holds its share of the work.
        const int64_t turn = task % blocks, block = turn % 2 ? blocks - 1 - turn / 2 : turn / 2;
        scores.go_to(task / blocks / a_.heads, task / blocks % a_.heads, block * kQueries);
        attend(scores, sums.data(), arguments[6], arguments[7]);
      }
    });
  }

 private:
  // `sums` is the output before its division, with a row for each of its columns.
  void attend(Scores<T>& s, T* sums, const Argument& y, const Argument& statistics) const {
    alignas(64) T maxima[kQueries], totals[kQueries] = {};
    std::fill_n(maxima, kQueries, -kInfinity<T>);
    for (KeyBlock block = s.block_from(0); block.count > 0; block = s.block_from(block.first + block.count)) {
      T* weights = s.compute(block);
      const T* factors = s.draw(block);
      for (int64_t lane = block.first_lane; lane < s.lanes; lane += kLanes<T>) {
        const V before = load(maxima + lane), highest = highest_of(weights + lane, block.count, before);
        const V shift = finite_maximum(highest), shrink = exp(before - shift);
        V total{};
        for (int64_t i = lane; i < block.count * kQueries; i += kQueries) {
          const V weight = exp(load(weights + i) - shift);
          total += weight;
          store(weights + i, factors ? weight * load(factors + i) : weight);
        }
        store(maxima + lane, highest);
        store(totals + lane, fma(load(totals + lane), shrink, total));
        if (block.first > 0) scale_lanes(sums + lane, shrink);
      }
      multiply(a_.value_width, s.lanes - block.first_lane, block.count, s.v.from(block.first, 0).transposed(),
               weights + block.first_lane, kQueries, sums + block.first_lane, kQueries, block.first > 0);
    }
    for (int64_t lane = 0; lane < s.lanes; lane += kLanes<T>) {
      const V total = load(totals + lane), inverse = total == 0 ? V{} : 1 / total;
      scale_lanes(sums + lane, inverse);
      store(totals + lane, inverse);
      store(maxima + lane, finite_maximum(load(maxima + lane)));
    }
    products::copy_matrix<T>(row_of<T>(y, a_.y, s.sample, s.head, s.first_query), a_.y[2], {sums, 1, kQueries},
                             s.queries, a_.value_width);
    std::copy_n(maxima, s.queries, s.statistics_in(statistics));
    std::copy_n(totals, s.queries, s.statistics_in(statistics) + a_.queries);
  }

  // Passes over a NaN, which reaches the output through its own exponential.
  static V highest_of(const T* scores, int64_t count, V start) {
    V even = start, odd = start;
    for (int64_t key = 0; key < count; key += 2) {
      even = max_or_second(load(scores + key * kQueries), even);
      odd = max_or_second(load(scores + std::min(key + 1, count - 1) * kQueries), odd);
    }
    return max_or_second(even, odd);
  }

  void scale_lanes(T* sums, V factor) const {
    for (T* end = sums + a_.value_width * kQueries; sums < end; sums += kQueries) store(sums, load(sums) * factor);
  }

  Attention a_;
};

}  // namespace
}  // namespace danlu::attention

danlu::KernelPtr danlu::make_attention(const Attention& a) {
  const bool few = 4 * a.queries <= simd::kLanes<float> && a.dropout_threshold == 0;
  return few ? attention::make_for_few_queries(a) : attention::make_for_dtype<attention::Forward>(a);
}
