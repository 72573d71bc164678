// Convolution of channels-last codes, read where they lie. A linear layer is the case of one pixel.
#include <algorithm>
#include <vector>

#include "kernels/int8.h"
#include "kernels/int8/tiles.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace int8;

constexpr int64_t kBlockRows = 64;
constexpr int64_t kSmallWork = 1 << 19;  // multiplications that are not worth a second thread

int64_t divided_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t product(const Triple& t) { return t[0] * t[1] * t[2]; }

// Precedes the weights of each packed panel.
struct alignas(64) PanelHeader {
  int32_t totals[kPanel];  // of each channel's weights, by which the zero of the input's grid is taken out
  Meeting meeting;
};

// The order of the sum, and the panels of the packed weight.
struct Layout : Int8Convolution {
  explicit Layout(const Int8Convolution& convolution) : Int8Convolution(convolution) {
    const ByteWindows& w = windows;
    depthwise = groups > 1 && groups == w.channels && groups == outputs;
    taken = w.channels / groups, made = depthwise ? outputs : outputs / groups;
    joined = groups == 1 && w.dilation[2] == 1 ? w.kernel[2] : 1;
    steps = divided_up(joined * taken, kStep);
    for (int d = 0; d < 3; ++d) {
      const int64_t reach = (w.output[d] - 1) * w.stride[d] + (w.kernel[d] - 1) * w.dilation[d] + 1;
      padded[d] = std::max(w.before[d] + w.size[d], reach);
    }
    for (int64_t tap = 0; tap < product(w.kernel); tap += joined) {
      const Triple k = position(tap, w.kernel);
      runs.push_back(offset({k[0] * w.dilation[0], k[1] * w.dilation[1], k[2] * w.dilation[2]}));
      run_weights.push_back(k[0] * weight_strides[2] + k[1] * weight_strides[3] + k[2] * weight_strides[4]);
    }
    copies = padded != w.size || (depthwise ? outputs % kPanel : joined * taken % kStep) != 0;
    group_panels = divided_up(made, kPanel), panels = depthwise ? group_panels : group_panels * groups;
    panel_bytes = sizeof(PanelHeader) + divided_up(runs.size() * kPanel * (depthwise ? 4 : steps * kStep), 64) * 64;
  }

  static Triple position(int64_t index, const Triple& size) {
    return {index / size[2] / size[1], index / size[2] % size[1], index % size[2]};
  }
  int64_t offset(const Triple& at) const {
    return ((at[0] * padded[1] + at[1]) * padded[2] + at[2]) * windows.channels;
  }
  int64_t first_channel(int64_t panel) const { return panel / group_panels * made + panel % group_panels * kPanel; }
  int64_t width(int64_t panel) const { return std::min<int64_t>(kPanel, made - panel % group_panels * kPanel); }

  bool depthwise, copies;  // the input is copied if it needs padding, or if a vector would read past its end
  int64_t taken, made;     // channels of one group
  int64_t joined;          // neighbouring taps whose codes form one run
  int64_t steps, group_panels, panels, panel_bytes;
  Triple padded;
  std::vector<int64_t> runs, run_weights;
};

// Over the steps of a packed panel.
Meeting meeting_of(const int8_t* weights, int64_t steps) {
  using Shorts = simd::Vec<int16_t>;
  constexpr int kPairs = simd::kLanes<int16_t>;
  Shorts two{}, four{};
  const auto* pairs = reinterpret_cast<const int16_t*>(weights);
  const auto larger = [](Shorts a, Shorts b) { return a > b ? a : b; };
  for (int64_t step = 0; step < steps; ++step, pairs += 4 * kPanel) {
    for (int at = 0; at < 2 * kPanel; at += kPairs) {
      Shorts above[2], below[2];
      for (int half = 0; half < 2; ++half) {
        const Shorts both = simd::load(pairs + half * 2 * kPanel + at);
        const Shorts even = ((both & 0xff) ^ 0x80) - 0x80, odd = both >> 8;
        above[half] = larger(even, Shorts{}) + larger(odd, Shorts{}), below[half] = above[half] - even - odd;
        two = larger(two, larger(above[half], below[half]));
      }
      four = larger(four, larger(above[0] + above[1], below[0] + below[1]));
    }
  }
  return !simd::any(four > 128) ? Meeting::Four : !simd::any(two > 128) ? Meeting::Two : Meeting::One;
}

void pack(const Layout& l, const int8_t* weight, int8_t* packed) {
  parallel_for(l.panels, kSmallWork / 16 / l.panel_bytes + 1, [&](int64_t begin, int64_t end) {
    const int64_t taken = l.taken, stride = l.weight_strides[1], run_terms = l.depthwise ? 4 : l.steps * kStep;
    std::memset(packed + begin * l.panel_bytes, 0, (end - begin) * l.panel_bytes);
    for (int64_t panel = begin; panel < end; ++panel) {
      auto* header = reinterpret_cast<PanelHeader*>(packed + panel * l.panel_bytes);
      auto* target = reinterpret_cast<int8_t*>(header + 1);
      for (int64_t j = 0; j < l.width(panel); ++j) {
        const int8_t* filter = weight + (l.first_channel(panel) + j) * l.weight_strides[0];
        int32_t total = 0;
        for (size_t run = 0; run < l.runs.size(); ++run) {
          uint64_t k = run * run_terms;
          for (int64_t tap = 0; tap < l.joined; ++tap) {
            const int8_t* source = filter + l.run_weights[run] + tap * l.weight_strides[4];
            for (int64_t c = 0; c < taken; ++c, ++k)
              total += target[(k / 4 * kPanel + j) * 4 + k % 4] = source[c * stride];
          }
        }
        header->totals[j] = total;
      }
      if (!l.depthwise) header->meeting = meeting_of(target, l.runs.size() * l.steps);
    }
  });
}

// y = clamp(gain (sum - zero total) + shift + residual_gain residual), in the units of the output.
class Finish {
 public:
  Finish(const Layout& l, Arguments a)
      : outputs_(l.outputs),
        scale_(a[2].as<float>()),
        bias_(a[3].as<float>()),
        residual_(a[5].as<uint8_t>()),
        y_(a[9].as<uint8_t>()),
        residual_codes_(a[6].pointer),
        codes_(a[8].pointer) {
    const auto grid = [&](int place) { return a[place].pointer ? *a[place].as<Grid>() : Grid{1, 0}; };
    const Grid x = grid(4), residual = grid(6), y = grid(8);
    zero = x.zero >= 0 && x.zero <= 255 ? static_cast<int32_t>(x.zero) : 0;
    unit_ = 1 / y.scale, gain_ = x.scale * unit_, residual_gain_ = residual.scale * unit_;
    shift_ = y.zero - residual.zero * residual_gain_;
    low_ = l.low * unit_ + y.zero, high_ = l.high * unit_ + y.zero;
    if (codes_) low_ = std::clamp(low_, 0.f, 255.f), high_ = std::clamp(high_, 0.f, 255.f);
  }

  // One panel, of which `width` channels exist, for `rows` pixels.
  void run(const int32_t* sums, const int32_t* totals, int64_t pixel, int64_t rows, int64_t channel,
           int64_t width) const {
    const int64_t at = pixel * outputs_ + channel;
    if (width == kPanel && codes_ && (residual_codes_ || !residual_)) {
      const Terms terms[] = {terms_of(totals, channel, kLanes), terms_of(totals + kLanes, channel + kLanes, kLanes)};
      return residual_ ? codes_of_panel<true>(sums, terms, at, rows) : codes_of_panel<false>(sums, terms, at, rows);
    }
    for (int64_t j = 0; j < width; j += kLanes) {
      const int64_t lanes = std::min<int64_t>(kLanes, width - j);
      any_vector(sums + j, terms_of(totals + j, channel + j, lanes), at + j, rows, lanes);
    }
  }

  int32_t zero;

 private:
  // Of one vector of channels.
  struct Terms {
    Ints base;
    Floats gain, shift;

    Floats value(const int32_t* sums) const {
      return simd::fma(simd::convert<float>(simd::load(sums) - base), gain, shift);
    }
  };

  DANLU_INLINE Terms terms_of(const int32_t* totals, int64_t channel, int64_t width) const {
    return {simd::load(totals) * (zero - kCodeShift), simd::load_partial(scale_ + channel, width) * gain_,
            (bias_ ? simd::load_partial(bias_ + channel, width) * unit_ : Floats{}) + shift_};
  }

  // Codes in and codes out, as in all of a network's inner layers.
  template <bool adds>
  DANLU_INLINE void codes_of_panel(const int32_t* sums, const Terms (&terms)[2], int64_t at, int64_t rows) const {
    const Floats low = simd::broadcast(low_), high = simd::broadcast(high_), weight = simd::broadcast(residual_gain_);
    const int64_t stride = outputs_;  // copies, which no store of a byte can change
    const uint8_t* const residual = residual_;
    uint8_t* const y = y_;
    for (int64_t row = 0; row < rows; ++row, at += stride, sums += kPanel) {
      const auto half = [&](int i) {
        Floats v = terms[i].value(sums + i * kLanes);
        if constexpr (adds) v = simd::fma(simd::convert<float>(load_codes(residual + at + i * kLanes)), weight, v);
        return simd::min_or_second(high, simd::max_or_second(low, v));
      };
      store_codes(y + at, half(0), half(1));
    }
  }

  void any_vector(const int32_t* sums, const Terms terms, int64_t at, int64_t rows, int64_t width) const {
    const Floats low = simd::broadcast(low_), high = simd::broadcast(high_), weight = simd::broadcast(residual_gain_);
    const int64_t stride = outputs_;
    const uint8_t* const residual = residual_;
    uint8_t* const y = y_;
    const bool adds_codes = residual_codes_, codes = codes_;
    const auto loop = [&](bool whole) __attribute__((always_inline)) {
      for (int64_t row = 0; row < rows; ++row, at += stride) {
        uint8_t part[kLanes] = {};
        Floats v = terms.value(sums + row * kPanel);
        if (adds_codes) {
          if (!whole) std::memcpy(part, residual + at, width);
          v = simd::fma(simd::convert<float>(load_codes(whole ? residual + at : part)), weight, v);
        } else if (residual) {
          const float* from = reinterpret_cast<const float*>(residual) + at;
          v = simd::fma(whole ? simd::load(from) : simd::load_partial(from, width), weight, v);
        }
        v = simd::min_or_second(high, simd::max_or_second(low, v));
        if (codes) {
          store_codes(whole ? y + at : part, v);
          if (!whole) std::memcpy(y + at, part, width);
        } else {
          float* to = reinterpret_cast<float*>(y) + at;
          whole ? simd::store(to, v) : simd::store_partial(to, v, width);
        }
      }
    };
    width == kLanes ? loop(true) : loop(false);
  }

  int64_t outputs_;
  const float *scale_, *bias_;
  const uint8_t* residual_;
  uint8_t* y_;
  bool residual_codes_, codes_;
  float unit_, gain_, residual_gain_, shift_, low_, high_;
};

class Convolution final : public Kernel {
 public:
  enum class Job { Pack, RunPacked, PackAndRun };

  Convolution(const Int8Convolution& convolution, Job job) : l_(convolution), job_(job) {}

  void run(Arguments arguments) const override {
    if (job_ == Job::Pack) return pack(l_, arguments[0].as<int8_t>(), arguments[1].as<int8_t>());
    const int8_t* weight = arguments[1].as<int8_t>();
    Scratch<int8_t> packed;
    if (job_ == Job::PackAndRun) {
      packed = Scratch<int8_t>(nbytes());
      pack(l_, weight, packed.data());
      weight = packed.data();
    }
    const Finish finish(l_, arguments);
    const uint8_t* x = arguments[0].as<uint8_t>();
    const Scratch<uint8_t> copy = l_.copies ? padded(x, finish.zero) : Scratch<uint8_t>();
    if (l_.copies) x = copy.data();

    // A task is some pixels by some panels. With few pixels the threads share out the weights instead.
    const int64_t blocks = divided_up(pixels(), kBlockRows), tiles = divided_up(pixels(), kRows);
    const int64_t wanted = cost() < kSmallWork ? 1 : 8 * thread_count();
    const int64_t parts = std::min(l_.panels, divided_up(wanted, blocks));
    parallel_tasks(blocks * parts, [&](int64_t task) {
      const int64_t block = task % blocks, part = task / blocks, first = tiles * block / blocks * kRows;
      const int64_t count = std::min(pixels(), tiles * (block + 1) / blocks * kRows) - first;
      run_block(x, weight, finish, first, count, l_.panels * part / parts, l_.panels * (part + 1) / parts);
    });
  }

  int64_t cost() const override { return pixels() * l_.outputs * l_.taken * product(l_.windows.kernel); }
  int64_t nbytes() const { return l_.panels * l_.panel_bytes; }

 private:
  int64_t pixels() const { return l_.windows.batch * product(l_.windows.output); }

  Scratch<uint8_t> padded(const uint8_t* x, int zero) const {
    const ByteWindows& w = l_.windows;
    const int64_t line = l_.padded[2] * w.channels, lines = w.batch * l_.padded[0] * l_.padded[1];
    const int64_t front = w.before[2] * w.channels, inner = w.size[2] * w.channels;
    Scratch<uint8_t> copy(lines * line + kPanel);
    std::memset(copy.data() + lines * line, 0, kPanel);
    parallel_for(lines, (1 << 16) / line + 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Triple at = Layout::position(i, {w.batch, l_.padded[0], l_.padded[1]});
        const int64_t plane = at[1] - w.before[0], row = at[2] - w.before[1];
        uint8_t* target = copy.data() + i * line;
        std::memset(target, zero, line);
        if (plane < 0 || plane >= w.size[0] || row < 0 || row >= w.size[1]) continue;
        std::memcpy(target + front, x + ((at[0] * w.size[0] + plane) * w.size[1] + row) * inner, inner);
      }
    });
    return copy;
  }

  void run_block(const uint8_t* x, const int8_t* weight, const Finish& finish, int64_t first, int64_t count,
                 int64_t begin, int64_t end) const {
    const ByteWindows& w = l_.windows;
    const uint8_t* starts[kBlockRows];
    alignas(64) int32_t sums[kBlockRows * kPanel];
    int64_t image = first / product(w.output);
    Triple at = Layout::position(first % product(w.output), w.output);
    for (int64_t row = 0; row < count; ++row) {
      starts[row] =
          x + l_.offset({image * l_.padded[0] + at[0] * w.stride[0], at[1] * w.stride[1], at[2] * w.stride[2]});
      int d = 2;
      for (; d >= 0 && ++at[d] == w.output[d]; --d) at[d] = 0;
      image += d < 0;
    }
    std::fill(starts + count, starts + kBlockRows, starts[0]);
    for (int64_t panel = begin, group = 0; panel < end; ++panel) {
      if (const int64_t further = panel / l_.group_panels - group) {
        for (const uint8_t*& start : starts) start += further * l_.taken;
        group += further;
      }
      const auto* header = reinterpret_cast<const PanelHeader*>(weight + panel * l_.panel_bytes);
      const auto* weights = reinterpret_cast<const int8_t*>(header + 1);
      const int64_t channel = l_.first_channel(panel), width = l_.width(panel), run_count = l_.runs.size();
      const Block block{starts, count, l_.runs.data(), run_count, l_.steps, weights, weights + l_.panel_bytes, sums};
      l_.depthwise ? sum_depthwise_block(block, channel) : sum_block(block, header->meeting);
      finish.run(sums, header->totals, first, count, channel, width);
    }
  }

  Layout l_;
  Job job_;
};

}  // namespace

KernelPtr make_int8_convolution(const Int8Convolution& convolution) {
  return std::make_unique<Convolution>(convolution, Convolution::Job::PackAndRun);
}

PackedWeight make_packed_int8_convolution(const Int8Convolution& convolution) {
  auto packer = std::make_unique<Convolution>(convolution, Convolution::Job::Pack);
  const int64_t nbytes = packer->nbytes();
  return {std::move(packer), std::make_unique<Convolution>(convolution, Convolution::Job::RunPacked), nbytes};
}

}  // namespace danlu
