// The loss of a row with label t is -sum_c a[c] log p[c], where a[c] = w[c] ((1 - s) [c = t] + s / classes) for class
// weights w and smoothing s. The mean divides by the sum of w[t] over the rows that are not ignored.
#include <stdexcept>
#include <string>

#include "kernels/softmax.h"
#include "kernels/softmax/short_lines.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace softmax;
using Reduce = ClassLoss::Reduce;

[[noreturn]] void refuse_label(const ClassLoss& plan, int64_t label) {
  throw std::out_of_range(std::string(plan.from_logits ? "cross_entropy" : "nll_loss") + ": Target " +
                          std::to_string(label) + " is out of bounds for " + std::to_string(plan.classes) +
                          " classes. A label must lie in [0, " + std::to_string(plan.classes) +
                          "), or equal ignore_index (" + std::to_string(plan.ignore_index) + ").");
}

// The labels and class weights of one call, checked.
template <class T>
struct Labels {
  Labels(const ClassLoss& plan, Arguments arguments) : of(arguments[1].as<int64_t>()), weights(arguments[2].as<T>()) {
    const int64_t ignored = plan.ignore_index, classes = plan.classes;
    int64_t counted = 0, valid = 0;  // This loop has no branch, so that it runs on vectors.
    for (int64_t row = 0, rows = plan.rows; row < rows; ++row) {
      counted += of[row] != ignored;
      valid += (of[row] != ignored) & (of[row] >= 0) & (of[row] < classes);
    }
    if (weights == nullptr && valid == counted) {
      total_weight = counted;
      return;
    }
    for (int64_t row = 0; row < plan.rows; ++row) {
      if (of[row] == ignored) continue;
      if (of[row] < 0 || of[row] >= classes) refuse_label(plan, of[row]);
      if (weights != nullptr) total_weight += weights[of[row]];
    }
  }

  T weight(int64_t label) const { return weights != nullptr ? weights[label] : 1; }
  Vec<T> weights_in(auto window) const { return weights != nullptr ? window.load(weights) : broadcast(T{1}); }

  const int64_t* of;
  const T* weights;
  double total_weight = 0;
};

template <class T>
class Forward final : public Kernel {
 public:
  explicit Forward(const ClassLoss& plan) : plan_(plan) {}

  int64_t cost() const override { return plan_.rows * (plan_.from_logits ? 8 * plan_.classes : 1); }

  void run(Arguments arguments) const override {
    const Labels<T> labels(plan_, arguments);
    const int64_t classes = plan_.classes;
    const T* scores = arguments[0].as<T>();
    T* log_probabilities = arguments[plan_.from_logits ? 4 : 0].template as<T>();
    T* loss = arguments[3].as<T>();
    const Scratch<double> sums((plan_.rows + block_ - 1) / block_);
    const int64_t grain = plan_.from_logits ? lines_per_thread(classes) : kPicksPerThread;
    // Each block's losses are picked while its log-probabilities are in the cache.
    parallel_for(sums.size(), (grain + block_ - 1) / block_, [&](int64_t first, int64_t last) {
      for (int64_t block = first; block < last; ++block) {
        const int64_t begin = block * block_, end = begin + block_ < plan_.rows ? begin + block_ : plan_.rows;
        if (plan_.from_logits) normalize(scores, log_probabilities, begin, end);
        double sum = 0;
        for (int64_t row = begin; row < end; ++row) {
          const int64_t label = labels.of[row];
          const double value =
              label == plan_.ignore_index ? 0 : row_loss(labels, label, log_probabilities + row * classes);
          if (plan_.reduce == Reduce::None) loss[row] = static_cast<T>(value);
          sum += value;
        }
        sums[block] = sum;
      }
    });
    double total = 0;
    for (int64_t block = 0; block < sums.size(); ++block) total += sums[block];
    if (plan_.reduce != Reduce::None)
      *loss = static_cast<T>(plan_.reduce == Reduce::Mean ? total / labels.total_weight : total);
  }

 private:
  static constexpr int64_t kPicksPerThread = 8192;

  void normalize(const T* scores, T* log_probabilities, int64_t begin, int64_t end) const {
    const int64_t classes = plan_.classes;
    if (short_rows_) {
      return ShortLines<T>(classes, 1)
          .each(begin * classes, end - begin, scores, nullptr, log_probabilities,
                [](auto line, const T* x, const T*, T* y) { log_forward(line, x, y); });
    }
    for (int64_t row = begin; row < end; ++row) {
      log_forward(Row<T>{classes}, scores + row * classes, log_probabilities + row * classes);
    }
  }

  double row_loss(const Labels<T>& labels, int64_t label, const T* log_p) const {
    const double sharp = -log_p[label] * labels.weight(label);
    if (plan_.smoothing == 0) return sharp;
    const T spread =
        -sum_over<T>(Row<T>{plan_.classes}, [&](auto w) { return w.load(log_p) * labels.weights_in(w); })[0];
    return (1 - plan_.smoothing) * sharp + plan_.smoothing / plan_.classes * spread;
  }

  ClassLoss plan_;
  bool short_rows_ = ShortLines<T>::suits_rows(plan_.rows, plan_.classes);
  int64_t block_ = short_rows_ ? 256 : 4096 / (plan_.classes + 1) + 1;  // rows
};

template <class T>
class Backward final : public Kernel {
 public:
  explicit Backward(const ClassLoss& plan) : plan_(plan) {}

  int64_t cost() const override { return 4 * plan_.rows * plan_.classes; }

  // With respect to log p the gradient is -a; with respect to logits it is p sum(a) - a.
  void run(Arguments arguments) const override {
    const Labels<T> labels(plan_, arguments);
    const int64_t classes = plan_.classes;
    const T* g = arguments[0].as<T>();
    const T share = static_cast<T>(plan_.smoothing / classes);
    const T spread =
        share == 0 ? 0 : share * sum_over<T>(Row<T>{classes}, [&](auto w) { return labels.weights_in(w); })[0];
    const bool reduced = plan_.reduce != Reduce::None;
    const T common = !reduced ? 0 : plan_.reduce == Reduce::Mean ? *g / static_cast<T>(labels.total_weight) : *g;
    parallel_for(plan_.rows, lines_per_thread(classes), [&](int64_t begin, int64_t end) {
      alignas(64) T probabilities[kBlock];
      const int64_t together = plan_.from_logits && classes <= kBlock / 8 ? kBlock / classes : 1;
      for (int64_t row = begin, held = begin, next = begin; row < end; ++row) {
        if (together > 1 && row == next) {
          held = row, next = row + together < end ? row + together : end;
          const T* log_p = arguments[3].as<T>() + row * classes;
          for_each_window<T>(0, (next - row) * classes, [&](auto window) __attribute__((always_inline)) {
            window.store(probabilities, exp(window.load(log_p)));
          });
        }
        const int64_t label = labels.of[row];
        T* out = arguments.back().as<T>() + row * classes;
        if (label == plan_.ignore_index || !plan_.from_logits) std::memset(out, 0, classes * sizeof(T));
        if (label == plan_.ignore_index) continue;
        const T scale = reduced ? common : g[row];
        const T sharp = static_cast<T>(1 - plan_.smoothing) * labels.weight(label);
        if (!plan_.from_logits) {
          out[label] = -scale * sharp;
          continue;
        }
        const T mass = scale * (sharp + spread), floor = scale * share;
        const T* source = together > 1 ? probabilities + (row - held) * classes : arguments[3].as<T>() + row * classes;
        for_each_window<T>(0, classes, [&](auto window) __attribute__((always_inline)) {
          const Vec<T> p = together > 1 ? window.load(source) : exp(window.load(source));
          window.store(out, p * mass - labels.weights_in(window) * floor);
        });
        // Computed again, since reading it back would wait for a partial store.
        const T p = together > 1 ? source[label] : exp(broadcast(source[label]))[0];
        out[label] = p * mass - labels.weight(label) * floor - scale * sharp;
      }
    });
  }

 private:
  static constexpr int64_t kBlock = 1024;  // Short rows are exponentiated together, so many elements at a time.

  ClassLoss plan_;
};

template <template <class> class Direction>
KernelPtr make(const ClassLoss& plan) {
  if (plan.smoothing != 0 && !plan.from_logits) return nullptr;
  if (plan.dtype == Dtype::Float32) return std::make_unique<Direction<float>>(plan);
  return plan.dtype == Dtype::Float64 ? std::make_unique<Direction<double>>(plan) : nullptr;
}

}  // namespace

KernelPtr make_class_loss(const ClassLoss& plan) { return make<Forward>(plan); }
KernelPtr make_class_loss_backward(const ClassLoss& plan) { return make<Backward>(plan); }

}  // namespace danlu
