#include "kernels/ctc.h"

#include <algorithm>
#include <limits>
#include <string>

#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"
#include "simd/math.h"

namespace danlu {
namespace {

using namespace simd;

// One sample's states, and a row of logarithms over them that has impossible states on both sides.
template <class T>
class Lattice {
 public:
  Lattice(const Ctc& ctc, Arguments arguments, int64_t sample)
      : states(2 * ctc.labels + 1), classes_(states), room_(2 * (states + kMargin) + kMargin) {
    const int64_t *labels = arguments[1].as<int64_t>() + sample * ctc.labels,
                  count = arguments[3].as<int64_t>()[sample];
    const int64_t frames = arguments[2].as<int64_t>()[sample];
    if (count < 0 || count > ctc.labels || frames < 0 || frames > ctc.times) {
      throw std::runtime_error("sample " + std::to_string(sample) + " has more frames or labels than were given.");
    }
    std::fill_n(room_.data(), room_.size(), -kInfinity<T>);
    for (int64_t s = 0; s < states; ++s) {
      classes_[s] = s % 2 && s / 2 < count ? labels[s / 2] : ctc.blank;
      if (classes_[s] < 0 || classes_[s] >= ctc.classes) {
        throw std::runtime_error("a target is " + std::to_string(classes_[s]) + ", but there are " +
                                 std::to_string(ctc.classes) + " classes.");
      }
      if (s >= 2 && classes_[s] != classes_[s - 2]) skips()[s] = 0;
    }
  }

  int64_t class_of(int64_t state) const { return classes_[state]; }
  T* row() const { return room_.data() + kMargin; }

  // Makes the row `reached` plus what each of the first `count` states emits.
  void emit(const T* reached, const T* frame, int64_t count) const {
    for (int64_t s = 0; s < count; ++s) row()[s] = reached[s] + frame[classes_[s]];
  }

  // Sums the row over the three ways into each state, or with a `Direction` of 1 over those out of it.
  template <int Direction>
  void advance(T* reached, int64_t count) const {
    for_each_vector<T>(count, [&](int64_t s, int64_t n) DANLU_ALWAYS {
      const Vec<T> stay = load(row() + s), step = load(row() + s + Direction);
      const Vec<T> skip = load(row() + s + 2 * Direction) + load(skips() + s + (Direction > 0 ? 2 : 0));
      const Vec<T> peak = max(max(stay, step), max(skip, broadcast(std::numeric_limits<T>::lowest())));
      write(reached + s, log(exp(stay - peak) + exp(step - peak) + exp(skip - peak)) + peak, n);
    });
  }

  const int64_t states;

 private:
  static constexpr int64_t kMargin = kLanes<T> + 2;

  // 0 for a state that may be reached by a skip.
  T* skips() const { return row() + states + kMargin; }

  Scratch<int64_t> classes_;
  Scratch<T> room_;
};

class CtcKernel : public Kernel {
 public:
  explicit CtcKernel(const Ctc& ctc) : ctc_(ctc) {}

  int64_t cost() const override { return ctc_.samples * ctc_.times * (32 * ctc_.labels + ctc_.classes); }

  void run(Arguments arguments) const override {
    parallel_for(ctc_.samples, (ctc_.samples << 16) / cost() + 1, [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) run_sample(arguments, sample);
    });
  }

 protected:
  virtual void run_sample(Arguments arguments, int64_t sample) const = 0;

  Ctc ctc_;
};

template <class T>
class CtcLoss final : public CtcKernel {
  using CtcKernel::CtcKernel;

  void run_sample(Arguments arguments, int64_t sample) const override {
    const Lattice<T> lattice(ctc_, arguments, sample);
    const int64_t states = lattice.states, step = ctc_.samples * states;
    T* arrivals = arguments[5].as<T>() + sample * states;
    for (int64_t s = 0; s < states; ++s) arrivals[s] = s < 2 ? 0 : -kInfinity<T>;
    for (int64_t t = 0; t < ctc_.times; ++t) {
      lattice.emit(arrivals + t * step, arguments[0].as<T>() + (t * ctc_.samples + sample) * ctc_.classes, states);
      lattice.template advance<-1>(arrivals + (t + 1) * step, states);
    }
    const int64_t frames = arguments[2].as<int64_t>()[sample], count = arguments[3].as<int64_t>()[sample];
    arguments[4].as<T>()[sample] = -arrivals[frames * step + 2 * count];
  }
};

template <class T>
class CtcSlope final : public CtcKernel {
  using CtcKernel::CtcKernel;

  void run_sample(Arguments arguments, int64_t sample) const override {
    const Lattice<T> lattice(ctc_, arguments, sample);
    const int64_t frames = arguments[2].as<int64_t>()[sample], used = 2 * arguments[3].as<int64_t>()[sample] + 1;
    const T loss = arguments[4].as<T>()[sample];
    const Scratch<T> departures(used), shares(used);
    for (int64_t s = 0; s < used; ++s) departures[s] = s + 2 >= used ? 0 : -kInfinity<T>;
    for (int64_t t = ctc_.times; t-- > 0;) {
      const int64_t line = t * ctc_.samples + sample;
      const T *frame = arguments[0].as<T>() + line * ctc_.classes,
              *arrivals = arguments[5].as<T>() + line * lattice.states;
      T* slope = arguments[6].as<T>() + line * ctc_.classes;
      if (t >= frames) {
        std::fill_n(slope, ctc_.classes, T{});
        continue;
      }
      lattice.emit(departures.data(), frame, used);
      for_each_vector<T>(used, [&](int64_t s, int64_t n) DANLU_ALWAYS {
        write(&shares[s], exp(read(arrivals + s, n) + load(lattice.row() + s) + loss), n);
      });
      for_each_vector<T>(ctc_.classes,
                         [&](int64_t c, int64_t n) DANLU_ALWAYS { write(slope + c, exp(read(frame + c, n)), n); });
      for (int64_t s = 0; s < used; ++s) slope[lattice.class_of(s)] -= shares[s];
      lattice.template advance<1>(departures.data(), used);
    }
  }
};

template <template <class> class Pass>
KernelPtr make(const Ctc& ctc) {
  if (ctc.times < 1 || ctc.samples < 1 || ctc.classes < 1) return nullptr;
  if (ctc.dtype == Dtype::Float32) return std::make_unique<Pass<float>>(ctc);
  return ctc.dtype == Dtype::Float64 ? std::make_unique<Pass<double>>(ctc) : nullptr;
}

}  // namespace

KernelPtr make_ctc_loss(const Ctc& ctc) { return make<CtcLoss>(ctc); }
KernelPtr make_ctc_slope(const Ctc& ctc) { return make<CtcSlope>(ctc); }

}  // namespace danlu
