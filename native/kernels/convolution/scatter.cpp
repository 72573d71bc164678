// The input's gradient for few input channels. One matrix product gives what each output pixel sends through every tap
// to every channel, so the vectors are full however few the channels; those shares are then added to their places.
#include "kernels/convolution/methods.h"

namespace danlu::convolution {
namespace {

constexpr int64_t kBandBytes = 128 << 10, kShareBytes = 96 << 10;  // They stay in L2 together.

template <class S>
class ScatterImages final : public Kernel {
  using T = Compute<S>;
  static constexpr int kShort = 16 / sizeof(T);  // Rows of a kernel are too short for wider vectors.

 public:
  explicit ScatterImages(const Convolution& convolution) : c_(convolution) {}

  int64_t cost() const override { return static_cast<int64_t>(std::min(c_.multiply_adds() / 8, 1e18)); }

  void run(Arguments arguments) const override {
    const int64_t size = packed_size<S>(sources_, shares_), threads = threads_for(2 * c_.multiply_adds());
    Scratch<T> packed(c_.groups * size);
    for (int64_t group = 0; group < c_.groups; ++group) {
      const Matrix<S> filters{arguments[1].as<S>() + group * sources_ * shares_, shares_, 1};
      pack_operand(&packed[group * size], filters, sources_, shares_);
    }
    // A task owns a band of the input's rows. Output rows that reach into two bands are multiplied for both.
    const int64_t rows = c_.input.size[1], planes = c_.batch * c_.groups;
    const int64_t tallest = std::max<int64_t>(kBandBytes / (targets_ * pitch_ * sizeof(T)), 8 * c_.kernel[1]);
    const int64_t wanted = round_up(ceil_div(rows, tallest), parts_to_balance(planes, threads));
    const int64_t height = round_up(ceil_div(rows, wanted), c_.stride[1]), bands = ceil_div(rows, height);
    run_tasks(planes * bands, threads, [&](int64_t task) {
      const int64_t group = task / bands % c_.groups, top = task % bands * height;
      compute(arguments, &packed[group * size], task / bands / c_.groups, group, top, std::min(height, rows - top),
              planes * bands == 1);
    });
  }

 private:
  // A task that is `alone` shares its products among the threads.
  void compute(Arguments arguments, const T* packed, int64_t image, int64_t group, int64_t top, int64_t rows,
               bool alone) const {
    const Images &in = c_.input, &out = c_.output;
    const int64_t plane = rows * pitch_, width = out.size[2], stride = c_.stride[1];
    const S* bias = arguments[2].as<S>();
    Scratch<T> band(targets_ * plane);
    for (int64_t c = 0; c < targets_; ++c) {
      std::fill_n(&band[c * plane], plane, bias ? simd::read_one(bias + group * targets_ + c) : T{});
    }

    const int64_t above = top + c_.padding[1], reach = (c_.kernel[1] - 1) * c_.dilation[1];
    const int64_t begin = ceil_div(std::max<int64_t>(above - reach, 0), stride) * width;
    const int64_t end = std::min(ceil_div(above + rows, stride), out.size[1]) * width;
    const int64_t chunk = std::max<int64_t>(kShareBytes / (shares_ * sizeof(T)) / 24, 2) * 24;
    const Matrix<S> pixels{arguments[0].as<S>() + image * out.image_stride + group * sources_ * out.channel_stride,
                           out.strides[2], out.channel_stride};
    Scratch<T> shares(chunk * shares_ + kShort);
    for (int64_t first = begin, y = begin / width, x = 0; first < end; first += chunk) {
      const int64_t count = std::min(chunk, end - first);
      (alone
           ? multiply<S>
           : multiply_serial<
                 S>)({count, shares_, sources_, pixels.from(first, 0), {}, shares.data(), shares_, false, {}, packed});
      for (int64_t i = 0; i < count; ++i) {
        add_shares(&band[x * c_.stride[2]], rows, y * stride - above, &shares[i * shares_]);
        if (++x == width) x = 0, ++y;
      }
    }

    S* target = arguments[3].as<S>() + image * in.image_stride + top * in.strides[1];
    for (int64_t c = 0; c < targets_; ++c) {
      copy_matrix<S, T>(target + (group * targets_ + c) * in.channel_stride, in.strides[1],
                        {&band[c * plane + c_.padding[2]], pitch_, 1}, rows, in.size[2]);
    }
  }

  // Adds one pixel's shares[channel][row][column] to a band of `rows` rows. The kernel's first row falls on `top`.
  DANLU_INLINE void add_shares(T* band, int64_t rows, int64_t top, const T* shares) const {
    const int64_t down = c_.kernel[1], across = c_.kernel[2], whole = (across - 1) / kShort * kShort;
    const int64_t channels = targets_, pitch = pitch_;
    Vec<simd::Integer<T>, kShort> wanted{};
    for (int lane = 0; lane < kShort; ++lane) wanted[lane] = whole + lane < across ? -1 : 0;
    for (int64_t h = 0, row = top; h < down; ++h, row += c_.dilation[1]) {
      if (row < 0 || row >= rows) continue;
      for (int64_t c = 0; c < channels; ++c) {
        const T* from = shares + (c * down + h) * across;
        T* to = band + (c * rows + row) * pitch;
        for (int64_t w = 0; w < whole; w += kShort) {
          simd::store(to + w, simd::load<T, kShort>(to + w) + simd::load<T, kShort>(from + w));
        }
        const auto last = simd::select(wanted, simd::load<T, kShort>(from + whole), Vec<T, kShort>{});
        simd::store(to + whole, simd::load<T, kShort>(to + whole) + last);
      }
    }
  }

  Convolution c_;
  int64_t sources_ = c_.output.channels / c_.groups, targets_ = c_.input.channels / c_.groups;
  int64_t shares_ = targets_ * c_.taps();
  // A band's rows hold the padding, and room for a last vector.
  int64_t pitch_ =
      std::max(c_.padding[2] + c_.input.size[2], (c_.output.size[2] - 1) * c_.stride[2] + c_.kernel[2]) + kShort;
};

}  // namespace

KernelPtr make_scatter(const Convolution& c, Role role) {
  const Images &in = c.input, &out = c.output;
  const bool flat = in.size[0] == 1 && out.size[0] == 1 && c.kernel[0] == 1 && c.padding[0] == 0;
  const bool rows_join = out.size[1] == 1 || out.strides[1] == out.size[2] * out.strides[2];
  require(role == Role::Input && flat && c.dilation[2] == 1 && c.padding[1] >= 0 && c.padding[2] >= 0 && rows_join &&
              (in.size[2] == 1 || in.strides[2] == 1),
          "convolution: the scattering method writes the input's planes from dense images, without dilation in a row");
  return simd::make_for_floats<ScatterImages>(c.dtype, c);
}

}  // namespace danlu::convolution
