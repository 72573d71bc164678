// In each direction, one pass takes sums per cell, a little arithmetic turns them into an affine map per cell, and a
// second pass applies it.
#include "kernels/normalization/channel_passes.h"
#include "simd/math.h"

namespace danlu::normalization {
namespace {

// Gives each cell the value of its group.
template <class T>
void spread(const T* values, int64_t groups, int64_t per_group, T* cells) {
  if (per_group == 1) return void(std::copy_n(values, groups, cells));
  for (int64_t group = 0; group < groups; ++group) std::fill_n(cells + group * per_group, per_group, values[group]);
}

// Gives each cell its slope and level in y = (x - mean) slope + level.
template <class T>
void forward_map(const ChannelNorm& norm, const T* rstd, const T* weight, const T* bias, T* slope, T* level) {
  const int64_t channels = norm.channels;
  spread(rstd, norm.sets * norm.groups, channels / norm.groups, slope);
  for (int64_t first = 0; first < norm.sets * channels; first += channels) {
    for (int64_t c = 0; weight && c < channels; ++c) slope[first + c] *= weight[c];
    bias ? std::copy_n(bias, channels, level + first) : std::fill_n(level + first, channels, T{});
  }
}

template <class S>
class Forward : public Producing<> {
  using T = Compute<S>;

 public:
  explicit Forward(const ChannelNorm& norm) : norm_(norm), passes_(norm) {}
  int64_t cost() const override { return 4 * passes_.cells() * passes_.cell_size(); }

  void produce(Arguments arguments, const Finish& finish) const override {
    const S* x = arguments[0].as<S>();
    const T *weight = arguments[1].as<T>(), *bias = arguments[2].as<T>();
    T *mean = arguments[7].as<T>(), *rstd = arguments[8].as<T>();
    const int64_t cells = passes_.cells(), channels = norm_.channels, per_group = channels / norm_.groups;
    if (norm_.frozen) {
      const T* variance = arguments[4].as<T>();
      const T eps = norm_.eps;
      std::copy_n(arguments[3].as<T>(), channels, mean);
      for_each_vector<T>(channels, [&](int64_t c, int64_t count) {
        write(rstd + c, 1 / sqrt(read(variance + c, count) + eps), count);
      });
    } else {
      measure(x, mean, rstd, arguments[3].as<T>(), arguments[4].as<T>(), arguments[5].real);
    }
    Scratch<T> coefficients(3 * cells);
    T *center = coefficients.data(), *slope = center + cells, *level = slope + cells;
    spread(mean, norm_.sets * norm_.groups, per_group, center);
    forward_map(norm_, rstd, weight, bias, slope, level);
    const Affine<T> affine{center, slope, level, nullptr};
    if constexpr (std::is_floating_point_v<S>) {
      if (finish.has_head())
        return passes_.template apply<Pass::Finishing>(x, nullptr, affine, arguments[6].as<S>(), finish);
    }
    passes_.template apply<Pass::Forward>(x, nullptr, affine, arguments[6].as<S>(), finish);
  }

 private:
  void measure(const S* x, T* mean, T* rstd, T* running_mean, T* running_variance, double momentum) const {
    const int64_t cells = passes_.cells(), per_group = norm_.channels / norm_.groups;
    Scratch<T> shifts(cells);
    Scratch<double> sums(cells), squares(cells);
    passes_.first_values(x, shifts.data());
    passes_.template sum<Pass::Forward>(x, nullptr, shifts.data(), sums.data(), squares.data());
    const double size = passes_.cell_size(), n = size * per_group, per_size = 1 / size, per_cell = 1.0 / per_group;
    for (int64_t group = 0, first = 0; first < cells; ++group, first += per_group) {
      double average = 0, variance = 0;
      for (int64_t cell = first; cell < first + per_group; ++cell) average += shifts[cell] + sums[cell] * per_size;
      average *= per_cell;
      // The variance within each cell, and that of the cells' means.
      for (int64_t cell = first; cell < first + per_group; ++cell) {
        const double offset = sums[cell] * per_size, between = shifts[cell] + offset - average;
        variance += std::max(squares[cell] * per_size - offset * offset, 0.0) + between * between;
      }
      variance *= per_cell;
      mean[group] = average;
      rstd[group] = 1 / __builtin_sqrt(variance + norm_.eps);
      if (running_mean) running_mean[group] = (1 - momentum) * running_mean[group] + momentum * average;
      if (running_variance) {
        running_variance[group] = (1 - momentum) * running_variance[group] + momentum * variance * (n / (n - 1));
      }
    }
  }

  ChannelNorm norm_;
  ChannelPasses<S> passes_;
};

// With h = dy weight, and means over a group: dx = rstd (h - mean(h) - (x - mean) rstd^2 mean(h (x - mean))).
template <class S>
class Backward : public Producing<> {
  using T = Compute<S>;

 public:
  explicit Backward(const ChannelNorm& norm, bool gated = false, bool relu = false)
      : norm_(norm), passes_(norm), gated_(gated), relu_(relu) {}
  int64_t cost() const override { return 8 * passes_.cells() * passes_.cell_size(); }

  void produce(Arguments arguments, const Finish& finish) const override {
    const S *dy = arguments[0].as<S>(), *x = arguments[1].as<S>();
    const T *weight = arguments[2].as<T>(), *rstd = arguments[4].as<T>();
    const int64_t cells = passes_.cells(), channels = norm_.channels, per_group = channels / norm_.groups;
    Scratch<T> coefficients(4 * cells);
    T *center = coefficients.data(), *slope = center + cells, *level = slope + cells, *gain = level + cells;
    Scratch<double> sums(cells), products(cells), dweight(channels), dbias(channels);
    spread(arguments[3].as<T>(), norm_.sets * norm_.groups, per_group, center);
    const Arguments outputs = arguments.last(3);
    const Scratch<T> forward(gated_ ? 2 * cells : 0);
    Gate<T> gate;
    if (gated_) {
      forward_map(norm_, rstd, weight, arguments[5].as<T>(), forward.data(), &forward[cells]);
      const double low = relu_ ? 0 : arguments[6].real, high = relu_ ? __builtin_nan("") : arguments[7].real;
      gate = {forward.data(), &forward[cells], static_cast<T>(low), static_cast<T>(high)};
      passes_.template sum<Pass::Gated>(x, dy, center, sums.data(), products.data(), gate);
    } else {
      passes_.template sum<Pass::Backward>(x, dy, center, sums.data(), products.data());
    }

    std::fill_n(dweight.data(), channels, 0.0);
    std::fill_n(dbias.data(), channels, 0.0);
    const double per_element = 1.0 / (passes_.cell_size() * per_group);
    for (int64_t set = 0; set < cells; set += channels) {
      for (int64_t first = 0; first < channels; first += per_group) {
        const double scale = *rstd++;
        double sum = 0, product = 0;
        for (int64_t c = first; c < first + per_group; ++c) {
          const double w = weight ? weight[c] : 1;
          sum += w * sums[set + c];
          product += w * products[set + c];
          dweight[c] += scale * products[set + c];
          dbias[c] += sums[set + c];
          gain[set + c] = w * scale;
        }
        for (int64_t c = first; c < first + per_group; ++c) {
          slope[set + c] = -scale * scale * scale * product * per_element;
          level[set + c] = -scale * sum * per_element;
        }
      }
    }
    std::copy_n(dweight.data(), channels, outputs[1].as<T>());
    std::copy_n(dbias.data(), channels, outputs[2].as<T>());

    if (norm_.frozen) {
      std::fill_n(level, cells, T{});
      passes_.template apply<Pass::Forward>(dy, nullptr, {level, gain, level, nullptr}, outputs[0].as<S>(), finish);
    } else if (gated_) {
      passes_.template apply<Pass::Gated>(x, dy, {center, slope, level, gain}, outputs[0].as<S>(), finish, gate);
    } else {
      passes_.template apply<Pass::Backward>(x, dy, {center, slope, level, gain}, outputs[0].as<S>(), finish);
    }
  }

 private:
  ChannelNorm norm_;
  ChannelPasses<S> passes_;
  bool gated_, relu_;
};

const ChannelNorm& checked(const ChannelNorm& norm) {
  if (norm.batch < 1 || norm.channels < 1 || norm.pixels < 1 || norm.sets < 1 || norm.groups < 1) {
    throw std::invalid_argument("the kernels of batch and group norm take no empty input.");
  }
  return norm;
}

}  // namespace
}  // namespace danlu::normalization

namespace danlu {

using namespace normalization;

KernelPtr make_channel_norm(const ChannelNorm& norm) { return make_for_floats<Forward>(norm.dtype, checked(norm)); }
KernelPtr make_channel_norm_backward(const ChannelNorm& norm) {
  return make_for_floats<Backward>(norm.dtype, checked(norm));
}
KernelPtr make_channel_norm_gated(const ChannelNorm& norm, bool relu) {
  if (norm.frozen) throw std::invalid_argument("a frozen norm has no gated gradient.");
  return make_for_floats<Backward>(norm.dtype, checked(norm), true, relu);
}

}  // namespace danlu
