// What each optimizer does to a range of one parameter.
#pragma once

#include "runtime/kernel.h"
#include "simd/floats.h"
#include "simd/math.h"
#include "simd/windows.h"

namespace danlu::updates {

using namespace simd;

// The arguments of a call, as one parameter sees them.
struct Entry {
  Arguments arguments;
  size_t first, stride;
  bool maximize, wide_scalars;

  double number(int index) const { return arguments[index].real; }
  template <class T>
  T* tensor(int list) const {
    return arguments[first + list * stride].as<T>();
  }

  double scalar(int list) const { return wide_scalars ? *tensor<double>(list) : *tensor<float>(list); }
  void set_scalar(int list, double value) const {
    wide_scalars ? void(*tensor<double>(list) = value) : void(*tensor<float>(list) = value);
  }

  double step() const { return scalar(2); }
  void count_step() const { set_scalar(2, step() + 1); }
  // The share of a running mean that gradients have filled since its start at zero.
  double filled(double beta) const { return 1 - __builtin_pow(beta, step()); }
};

// `before` and `after` change the scalars, once for each parameter. `kCost` is that of one element.
struct Rule {
  static constexpr int kCost = 4;
  static void before(const Entry& entry) { entry.count_step(); }
  static void after(const Entry&) {}
};

// Replaces each vector p of the parameter by next(window, p, g), where g is negated to maximise, and holds the decay.
template <class T, class Next>
DANLU_INLINE void descend(const Entry& entry, T decay, int64_t begin, int64_t end, Next next) {
  T *parameter = entry.tensor<T>(0), *gradient = entry.tensor<T>(1);
  const T sign = entry.maximize ? -1 : 1;
  for_each_window<T>(begin, end, [=](auto window) DANLU_ALWAYS {
    const Vec<T> p = window.load(parameter), g = window.load(gradient) * sign;
    window.store(parameter, next(window, p, decay != 0 ? fma(p, broadcast(decay), g) : g));
  });
}

// A running mean in which the newest term has the weight 1 - beta.
template <class T>
struct Running {
  Running(T* values, double beta) : values(values), kept(beta), fresh(1 - beta) {}

  DANLU_INLINE Vec<T> add(auto window, Vec<T> x) const {
    const Vec<T> old = window.load(values), mean = fma(x - old, broadcast(fresh), old);
    return window.store(values, mean), mean;
  }

  DANLU_INLINE Vec<T> add_square(auto window, Vec<T> x) const {
    const Vec<T> mean = fma(x * fresh, x, window.load(values) * kept);
    return window.store(values, mean), mean;
  }

  T *values, kept, fresh;
};

// What Adam and its relatives share. Their numbers start with lr, weight_decay, beta1, beta2 and eps.
template <class T>
struct Moments {
  Moments(const Entry& entry, int list, bool decoupled)
      : mean(entry.tensor<T>(list), entry.number(2)),
        square(entry.tensor<T>(list + 1), entry.number(3)),
        decay(decoupled ? 0 : entry.number(1)),
        shrink(decoupled ? 1 - entry.number(0) * entry.number(1) : 1),
        eps(entry.number(4)) {}

  Running<T> mean, square;
  T decay, shrink, eps;
};

struct Sgd : Rule {
  static constexpr int kNumbers = 4, kCost = 2;
  bool has_momentum, nesterov;

  static void before(const Entry&) {}

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const T rate = entry.number(0), momentum = entry.number(2), undamped = 1 - entry.number(3);
    T* buffer = has_momentum ? entry.tensor<T>(2) : nullptr;
    descend<T>(entry, entry.number(1), begin, end, [=, nesterov = nesterov](auto window, auto p, auto g) DANLU_ALWAYS {
      if (buffer != nullptr) {
        const Vec<T> velocity = fma(g, broadcast(undamped), window.load(buffer) * momentum);
        window.store(buffer, velocity);
        g = nesterov ? fma(velocity, broadcast(momentum), g) : velocity;
      }
      return fma(g, broadcast(-rate), p);
    });
  }
};

struct Adam : Rule {
  static constexpr int kNumbers = 5;
  bool amsgrad, decoupled;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const Moments<T> own(entry, 3, decoupled);
    const T rate = entry.number(0) / entry.filled(entry.number(2));
    const T unbias = 1 / __builtin_sqrt(entry.filled(entry.number(3)));
    T* largest = amsgrad ? entry.tensor<T>(5) : nullptr;
    descend<T>(entry, own.decay, begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      Vec<T> v = own.square.add_square(window, g);
      if (largest != nullptr) window.store(largest, v = max(window.load(largest), v));
      return p * own.shrink - rate * own.mean.add(window, g) / fma(sqrt(v), broadcast(unbias), broadcast(own.eps));
    });
  }
};

struct Adamax : Rule {
  static constexpr int kNumbers = 5;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const Running<T> mean(entry.tensor<T>(3), entry.number(2));
    const T rate = entry.number(0) / entry.filled(entry.number(2)), kept = entry.number(3), eps = entry.number(4);
    T* peaks = entry.tensor<T>(4);
    descend<T>(entry, entry.number(1), begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> peak = max(window.load(peaks) * kept, abs(g) + eps);
      window.store(peaks, peak);
      return p - rate * mean.add(window, g) / peak;
    });
  }
};

struct Nadam : Rule {
  static constexpr int kNumbers = 6;
  bool decoupled;

  static double momentum(const Entry& entry, double step) {
    return entry.number(2) * (1 - __builtin_pow(0.96, step * entry.number(5)) / 2);
  }

  static void before(const Entry& entry) {
    entry.count_step();
    entry.set_scalar(3, entry.scalar(3) * momentum(entry, entry.step()));
  }

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const Moments<T> own(entry, 4, decoupled);
    const double now = momentum(entry, entry.step()), ahead = momentum(entry, entry.step() + 1);
    const double lr = entry.number(0), product = entry.scalar(3);
    const T of_mean = lr * ahead / (1 - product * ahead), of_gradient = lr * (1 - now) / (1 - product);
    const T unbias = 1 / __builtin_sqrt(entry.filled(entry.number(3)));
    descend<T>(entry, own.decay, begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> scale = fma(sqrt(own.square.add_square(window, g)), broadcast(unbias), broadcast(own.eps));
      return p * own.shrink - (of_mean * own.mean.add(window, g) + of_gradient * g) / scale;
    });
  }
};

struct Radam : Rule {
  static constexpr int kNumbers = 5;
  bool decoupled;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const Moments<T> own(entry, 3, decoupled);
    const double beta2 = entry.number(3), seen = entry.filled(beta2), longest = 2 / (1 - beta2) - 1;
    const double length = longest - 2 * entry.step() * __builtin_pow(beta2, entry.step()) / seen;
    const auto trust = [](double n) { return (n - 4) * (n - 2) / n; };
    const bool adapts = length > 5;
    const T rate = entry.number(0) / entry.filled(entry.number(2)) *
                   (adapts ? __builtin_sqrt(seen * trust(length) / trust(longest)) : 1);
    descend<T>(entry, own.decay, begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> change = rate * own.mean.add(window, g), v = own.square.add_square(window, g);
      return p * own.shrink - (adapts ? change / (sqrt(v) + own.eps) : change);
    });
  }
};

struct Rmsprop : Rule {
  static constexpr int kNumbers = 5;
  bool centered, has_momentum;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const T rate = entry.number(0), eps = entry.number(3), momentum = entry.number(4);
    const Running<T> square(entry.tensor<T>(3), entry.number(2));
    const Running<T> mean(centered ? entry.tensor<T>(4) : nullptr, entry.number(2));
    T* buffer = has_momentum ? entry.tensor<T>(4 + centered) : nullptr;
    descend<T>(entry, entry.number(1), begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      Vec<T> v = square.add_square(window, g);
      if (mean.values != nullptr) {
        const Vec<T> m = mean.add(window, g);
        v = fma(-m, m, v);
      }
      Vec<T> step = g / (sqrt(v) + eps);
      if (buffer != nullptr) window.store(buffer, step = fma(window.load(buffer), broadcast(momentum), step));
      return fma(step, broadcast(-rate), p);
    });
  }
};

struct Adagrad : Rule {
  static constexpr int kNumbers = 4;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const T rate = entry.number(0) / (1 + entry.number(2) * (entry.step() - 1)), eps = entry.number(3);
    T* sums = entry.tensor<T>(3);
    descend<T>(entry, entry.number(1), begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> sum = fma(g, g, window.load(sums));
      window.store(sums, sum);
      return p - rate * g / (sqrt(sum) + eps);
    });
  }
};

struct Adadelta : Rule {
  static constexpr int kNumbers = 4;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const T rate = entry.number(0), eps = entry.number(3);
    const Running<T> square(entry.tensor<T>(3), entry.number(2)), moved(entry.tensor<T>(4), entry.number(2));
    descend<T>(entry, entry.number(1), begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> delta = g * sqrt((window.load(moved.values) + eps) / (square.add_square(window, g) + eps));
      moved.add_square(window, delta);
      return p - rate * delta;
    });
  }
};

struct Asgd : Rule {
  static constexpr int kNumbers = 5, kCost = 2;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const T rate = entry.scalar(3), shrink = 1 - entry.number(2) * entry.scalar(3), share = entry.scalar(4);
    T* average = entry.tensor<T>(5);
    descend<T>(entry, entry.number(1), begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> next = p * shrink - rate * g, old = window.load(average);
      window.store(average, share == 1 ? next : fma(next - old, broadcast(share), old));
      return next;
    });
  }

  static void after(const Entry& entry) {
    const double lr = entry.number(0), averaged = entry.step() - entry.number(4);
    entry.set_scalar(3, lr / __builtin_pow(1 + entry.number(2) * lr * entry.step(), entry.number(3)));
    entry.set_scalar(4, averaged > 1 ? 1 / averaged : 1);
  }
};

struct Rprop : Rule {
  static constexpr int kNumbers = 4;

  template <class T>
  void update(const Entry& entry, int64_t begin, int64_t end) const {
    const T shrink = entry.number(0), grow = entry.number(1), least = entry.number(2), most = entry.number(3);
    T *previous = entry.tensor<T>(3), *sizes = entry.tensor<T>(4);
    descend<T>(entry, 0, begin, end, [=](auto window, auto p, auto g) DANLU_ALWAYS {
      const Vec<T> agreement = g * window.load(previous), old = window.load(sizes), zero{};
      const Vec<T> wanted = select(agreement > 0, old * grow, select(agreement < 0, old * shrink, old));
      const Vec<T> size = min(max(wanted, broadcast(least)), broadcast(most)), kept = select(agreement < 0, zero, g);
      window.store(sizes, size);
      window.store(previous, kept);
      return p - select(kept > 0, size, select(kept < 0, -size, zero));
    });
  }
};

}  // namespace danlu::updates
