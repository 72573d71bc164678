// The probabilities p are computed again from the statistics. With dropout's factors f:
//   dv = (p f)^T dy,   ds = scale p (f (dy v^T) - sum(dy y)),   dq = ds k,   dk = ds^T q.
// One thread owns a key head with all its query heads, so dk and dv need no sums across threads.
#include "kernels/attention/scores.h"

namespace danlu::attention {
namespace {

enum Position { kQ = 0, kDy = 6, kY, kStatistics, kDq, kDk, kDv };

template <class T>
class HeadGradients {
  using V = Vec<T>;

 public:
  HeadGradients(const Attention& attention, Arguments arguments) : a_(attention), arguments_(arguments) {}

  void run(int64_t sample, int64_t key_head) {
    std::fill_n(dk_.data(), dk_.size(), T{});
    std::fill_n(dv_.data(), dv_.size(), T{});
    const int64_t group = a_.heads / a_.key_heads;
    for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      for (int64_t query = 0; query < a_.queries; query += kQueries) {
        s_.go_to(sample, head, query);
        prepare_queries();
        for (KeyBlock block = s_.block_from(0); block.count > 0; block = s_.block_from(block.first + block.count)) {
          add_block(block);
        }
        products::copy_matrix<T>(row_of<T>(arguments_[kDq], a_.dq, sample, head, query), a_.dq[2],
                                 {dq_by_column_.data(), 1, kQueries}, s_.queries, a_.key_width);
      }
    }
    products::copy_matrix<T>(row_of<T>(arguments_[kDk], a_.dk, sample, key_head, 0), a_.dk[2],
                             {dk_.data(), key_stride_, 1}, a_.keys, a_.key_width);
    products::copy_matrix<T>(row_of<T>(arguments_[kDv], a_.dv, sample, key_head, 0), a_.dv[2],
                             {dv_.data(), value_stride_, 1}, a_.keys, a_.value_width);
  }

 private:
  void prepare_queries() {
    const int64_t queries = s_.queries, width = a_.value_width;
    products::pack_matrix(q_.data(), key_stride_, s_.rows_of(arguments_[kQ], a_.q), queries, a_.key_width);
    products::pack_matrix(dy_.data(), value_stride_, s_.rows_of(arguments_[kDy], a_.dy), queries, width);
    products::pack_matrix<T>(dy_by_column_.data(), kQueries, {dy_.data(), 1, value_stride_}, width, queries);
    const Matrix<T> y = s_.rows_of(arguments_[kY], a_.y);
    const T* statistics = s_.statistics_in(arguments_[kStatistics]);
    for (int64_t query = 0; query < queries; ++query) {
      V sum{};
      for (int64_t i = 0; i < width; i += kLanes<T>) {
        const V part = load_partial(y.at(query, i), std::min<int64_t>(kLanes<T>, width - i));
        sum = fma(part, load(dy_.data() + query * value_stride_ + i), sum);
      }
      levels_[query] = reduce_sum(sum), maxima_[query] = statistics[query],
      inverses_[query] = statistics[a_.queries + query];
    }
    for (T* array : {levels_, maxima_, inverses_}) std::fill(array + queries, array + kQueries, T{});
  }

  void add_block(const KeyBlock& block) {
    const int64_t first = block.first_lane, lanes = s_.lanes - first, queries = s_.queries - first;
    T *p = s_.compute(block), *ds = ds_.data();
    const T* factors = s_.draw(block);
    multiply(block.count, lanes, a_.value_width, s_.v.from(block.first, 0), dy_by_column_.data() + first, kQueries,
             ds + first, kQueries, false);
    const T scale = a_.scale;
    for (int64_t lane = first; lane < s_.lanes; lane += kLanes<T>) {
      const V shift = load(maxima_ + lane), inverse = load(inverses_ + lane), level = load(levels_ + lane);
      for (int64_t i = lane; i < block.count * kQueries; i += kQueries) {
        const V probability = exp(load(p + i) - shift) * inverse,
                factor = factors ? load(factors + i) : broadcast<T>(1);
        store(ds + i, probability * scale * fma(factor, load(ds + i), -level));
        store(p + i, probability * factor);
      }
    }
    multiply<T>(block.count, a_.value_width, queries, {p + first, kQueries, 1}, dy_.data() + first * value_stride_,
                value_stride_, dv_.data() + block.first * value_stride_, value_stride_, true);
    multiply<T>(block.count, a_.key_width, queries, {ds + first, kQueries, 1}, q_.data() + first * key_stride_,
                key_stride_, dk_.data() + block.first * key_stride_, key_stride_, true);
    multiply(a_.key_width, lanes, block.count, s_.k.from(block.first, 0).transposed(), ds + first, kQueries,
             dq_by_column_.data() + first, kQueries, block.first > 0);
  }

  const Attention& a_;
  Arguments arguments_;
  Scores<T> s_{a_, arguments_};
  const int64_t key_stride_ = round_up(a_.key_width, kLanes<T>), value_stride_ = round_up(a_.value_width, kLanes<T>);
  Scratch<T> q_{kQueries * key_stride_}, dy_{kQueries * value_stride_};
  Scratch<T> dy_by_column_{a_.value_width * kQueries}, dq_by_column_{a_.key_width * kQueries}, ds_{kKeys * kQueries};
  Scratch<T> dk_{a_.keys * key_stride_}, dv_{a_.keys * value_stride_};
  alignas(64) T levels_[kQueries], maxima_[kQueries], inverses_[kQueries];
};

template <class T>
class Backward : public Kernel {
 public:
  explicit Backward(const Attention& attention) : a_(attention) {}
  int64_t cost() const override { return static_cast<int64_t>(2.5 * multiply_adds(a_)); }

  void run(Arguments arguments) const override {
    const int64_t tasks = a_.batch * a_.key_heads;
    const int64_t grain = static_cast<int64_t>(tasks * kMultiplyAddsPerThread / cost()) + 1;
    parallel_turns(tasks, grain, [&](int64_t begin, Turns& turns) {
      HeadGradients<T> gradients(a_, arguments);
      for (const int64_t turn : turns) gradients.run((begin + turn) / a_.key_heads, (begin + turn) % a_.key_heads);
    });
  }

 private:
  Attention a_;
};

}  // namespace
}  // namespace danlu::attention

danlu::KernelPtr danlu::make_attention_backward(const Attention& a) {
  return attention::make_for_dtype<attention::Backward>(a);
}
