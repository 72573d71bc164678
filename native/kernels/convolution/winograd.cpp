// Winograd's method: 36 matrix products of tiles by channels take the place of 144 multiply-adds for each tile.
//
// Transformed images are 2.25 times their size and transformed weights 4 times, so only the smaller is made whole. The
// other is made a piece at a time, and used while it is in L2. The points are float32 for bfloat16 too, whose
// rounding errors the transforms would multiply.
#include "kernels/convolution/winograd_points.h"

namespace danlu::convolution {
namespace {

using namespace winograd;

constexpr int64_t kWidth = kPanel<float>, kHeight = tile_rows<float>(kWidth);

// For each point: rows of `c` = the same rows of A, times rows of `b`.
struct PointProducts {
  const float* a;  // at the first point
  int64_t a_point, a_row, a_step;
  const Points& b;
  int64_t depth;
  const Points& c;
  int64_t rows, columns;
  bool accumulate;

  void run() const {
    with_help(kPointCount, [&](Turns& points) { multiply(points); });
  }

  void multiply(Turns& points) const {
    const int64_t height = even_part(rows, tile_rows<float>(columns));
    Tile<float> tile;
    tile.a_step = a_step;
    tile.b_step = b.row_stride;
    tile.depth = depth;
    tile.accumulate = accumulate;
    tile.ahead_step = std::min<int64_t>(64, ceil_div(b.row_stride * sizeof(float), ceil_div(rows, height)));
    for (const int64_t point : points) {
      tile.b = b.at(point);
      auto ahead = reinterpret_cast<const char*>(b.at(point + 1));
      for (int64_t i = 0; i < rows; i += height, ahead += depth * tile.ahead_step) {
        const int64_t count = std::min(height, rows - i);
        for (int64_t r = 0; r < count; ++r)
          tile.a[r] = a + point * a_point + (i + r) * a_row, tile.c[r] = c.at(point, i + r);
        tile.ahead = ahead;
        multiply_tile(tile, count, columns);
      }
    }
  }
};

class WinogradKernel : public SweepKernel {
 public:
  using SweepKernel::SweepKernel;

 protected:
  Range panel_of(int64_t index) const {
    return {index * width_, std::min(width_, sweep_.target_channels - index * width_)};
  }

  static Range range_of(Share share) { return {share.begin, share.end - share.begin}; }

  template <class S>
  Points all_patches(const S* source, int64_t threads) const {
    Points patches(tiling_.count(), patch_stride_);
    run_tasks(threads, threads, [&](int64_t part) {
      const Range tiles = range_of(Share(tiling_.count(), part, threads));
      tiling_.load_patches(patches, tiles.first, source, tiles);
    });
    return patches;
  }

  std::vector<Points> all_filters() const {
    std::vector<Points> filters;
    for (int64_t panel = 0; panel < panels_; ++panel) filters.emplace_back(channels_, width_);
    return filters;
  }

  int64_t threads() const { return threads_for(sweep_.multiply_adds / 3); }

  Tiling tiling_{sweep_};
  int64_t channels_ = sweep_.source_channels;
  int64_t patch_stride_ = spread_over_sets<float>(channels_);
  int64_t width_ = even_part(sweep_.target_channels, kWidth, kLanes<float>);
  int64_t panels_ = ceil_div(sweep_.target_channels, width_);
};

// What the kernel for images shares with the one that packs its weight. Packed filters lie as they are used: a panel's
// blocks of source channels, one after the other.
class WinogradFilters : public WinogradKernel {
 public:
  using WinogradKernel::WinogradKernel;

  int64_t packed_size() const { return panels_ * blocks_ * block_size_; }

 protected:
  Range sources_of(int64_t block) const { return {block * depth_, std::min(depth_, channels_ - block * depth_)}; }

  Points filters_in(float* packed, int64_t panel, int64_t block) const {
    return {depth_, width_, packed + (panel * blocks_ + block) * block_size_};
  }

  template <class S>
  void pack(float* packed, const S* weight) const {
    const int64_t vectors = channels_ / kLanes<float>;
    run_tasks(panels_ * vectors, threads(), [&](int64_t task) {
      const int64_t panel = task / vectors, first = task % vectors * kLanes<float>;
      tiling_.load_filters(filters_in(packed, panel, first / depth_), first % depth_, weight, {first, kLanes<float>},
                           panel_of(panel));
    });
  }

  bool few_tiles_ = tiling_.count() <= sweep_.target_channels / 2;
  int64_t depth_ = few_tiles_ ? even_part(channels_, tiling_.count() < 16 ? 64 : 128, kLanes<float>) : channels_;
  int64_t blocks_ = ceil_div(channels_, depth_), block_size_ = Points(depth_, width_, nullptr).size();
};

template <class S>
class PackFilters final : public WinogradFilters {
 public:
  using WinogradFilters::WinogradFilters;

  void run(Arguments arguments) const override { pack(arguments[1].as<float>(), arguments[0].as<S>()); }
};

template <class S>
class WinogradImages final : public Producing<WinogradFilters> {
 public:
  WinogradImages(const Convolution& convolution, Role role, bool packed = false)
      : Producing(convolution, role), packed_(packed) {}

  void produce(Arguments arguments, const Finish& finish) const override {
    const S *source = arguments[0].as<S>(), *bias = arguments[2].as<S>();
    S* target = arguments[3].as<S>();
    few_tiles_ ? by_panels(source, arguments[1], bias, target, finish)
               : by_tiles(source, arguments[1], bias, target, finish);
  }

 private:
  void by_tiles(const S* source, const Argument& weight, const S* bias, S* target, const Finish& finish) const {
    const Scratch<float> copy(packed_ ? 0 : packed_size());
    if (!packed_) pack(copy.data(), weight.as<S>());
    float* filters = packed_ ? weight.as<float>() : copy.data();
    const int64_t threads = this->threads();
    const int64_t block = 4 * kHeight, tasks = round_up(ceil_div(tiling_.count(), 8 * block), threads);
    run_tasks(tasks, threads, [&](int64_t task) {
      const Share share(tiling_.count(), task, tasks, kHeight);
      const int64_t step = even_part(share.end - share.begin, block, kHeight);
      with_help(ceil_div(share.end - share.begin, step), [&](Turns& turns) {
        const Points patches(step, patch_stride_), results(step, width_);
        for (const int64_t turn : turns) {
          const int64_t first = share.begin + turn * step;
          const Range tiles{first, std::min(step, share.end - first)};
          tiling_.load_patches(patches, 0, source, tiles);
          for (int64_t panel = 0; panel < panels_; ++panel) {
            const Range targets = panel_of(panel);
            PointProducts{
                patches.at(0), patches.point_stride, patch_stride_, 1,    filters_in(filters, panel, 0), channels_,
                results,       tiles.count,          targets.count, false}
                .run();
            tiling_.store_tiles(results, target, bias, tiles, targets, Head<float>(finish));
          }
          if (finish.tail) tiling_.finish_tiles(*finish.tail, tiles, {0, sweep_.target_channels});
        }
      });
    });
  }

  void by_panels(const S* source, const Argument& weight, const S* bias, S* target, const Finish& finish) const {
    const int64_t threads = this->threads(), parts = parts_to_balance(panels_, threads);
    const Points patches = all_patches(source, threads);
    run_tasks(panels_ * parts, threads, [&](int64_t task) {
      const Range targets = panel_of(task / parts),
                  tiles = range_of(Share(tiling_.count(), task % parts, parts, kHeight));
      if (tiles.count == 0) return;
      const Points results(tiles.count, width_);
      const Scratch<float> copy(packed_ ? 0 : block_size_);
      for (int64_t block = 0; block < blocks_; ++block) {
        const Range sources = sources_of(block);
        const Points filters =
            packed_ ? filters_in(weight.as<float>(), task / parts, block) : filters_in(copy.data(), 0, 0);
        if (!packed_) tiling_.load_filters(filters, 0, weight.as<S>(), sources, targets);
        PointProducts{patches.at(0, tiles.first) + sources.first,
                      patches.point_stride,
                      patch_stride_,
                      1,
                      filters,
                      sources.count,
                      results,
                      tiles.count,
                      targets.count,
                      block > 0}
            .run();
      }
      tiling_.store_tiles(results, target, bias, tiles, targets, Head<float>(finish));
      if (finish.tail) tiling_.finish_tiles(*finish.tail, tiles, targets);
    });
  }

  bool packed_;
};

// The same products with the tiles as their sum: the rows are input channels, and the columns output channels.
template <class S>
class WinogradWeight final : public WinogradKernel {
 public:
  using WinogradKernel::WinogradKernel;

  void run(Arguments arguments) const override {
    const S *output = arguments[0].as<S>(), *input = arguments[1].as<S>();
    S* weight = arguments[2].as<S>();
    // By tiles, each thread would hold all the transformed filters.
    const bool few_tiles = tiling_.count() <= sweep_.target_channels * threads() / 2;
    few_tiles ? by_panels(output, input, weight) : by_tiles(output, input, weight);
  }

 private:
  void by_tiles(const S* output, const S* input, S* weight) const {
    const int64_t depth = 96, count = sweep_.weight_group;
    const int64_t parts = std::min(threads(), ceil_div(tiling_.count(), depth));
    const PartialSums<S> partial(weight, count, parts);
    run_tasks(parts, parts, [&](int64_t part) {
      const Share share(tiling_.count(), part, parts);
      const int64_t step = even_part(share.end - share.begin, depth);
      const std::vector<Points> filters = all_filters();
      const Points patches(step, patch_stride_), results(step, width_);
      for (int64_t first = share.begin; first < share.end; first += step) {
        const Range tiles{first, std::min(step, share.end - first)};
        tiling_.load_patches(patches, 0, input, tiles);
        for (int64_t panel = 0; panel < panels_; ++panel) {
          const Range targets = panel_of(panel);
          tiling_.load_tiles(results, output, tiles, targets);
          PointProducts{patches.at(0), patches.point_stride, 1,         patch_stride_, results,
                        tiles.count,   filters[panel],       channels_, targets.count, first > share.begin}
              .run();
        }
      }
      for (int64_t panel = 0; panel < panels_; ++panel) {
        tiling_.store_filters(filters[panel], 0, partial.part(part), {0, channels_}, panel_of(panel));
      }
    });
    partial.finish();
  }

  void by_panels(const S* output, const S* input, S* weight) const {
    const int64_t threads = this->threads(), parts = parts_to_balance(panels_, threads), height = 48;
    const Range tiles{0, tiling_.count()};
    const Points patches = all_patches(input, threads);
    run_tasks(panels_ * parts, threads, [&](int64_t task) {
      const Range targets = panel_of(task / parts);
      const Share share(channels_, task % parts, parts, kLanes<float>);
      const Points results(tiles.count, width_), filters(height, width_);
      tiling_.load_tiles(results, output, tiles, targets);
      for (int64_t c = share.begin; c < share.end; c += height) {
        const Range sources{c, std::min(height, share.end - c)};
        PointProducts{patches.at(0) + c, patches.point_stride, 1,    patch_stride_, results, tiles.count, filters,
                      sources.count,     targets.count,        false}
            .run();
        tiling_.store_filters(filters, 0, weight, sources, targets);
      }
    });
  }
};

void check(const Convolution& c) {
  const auto fits = [](const Images& images) {
    return channels_last(images) && images.channels % kLanes<float> == 0 && images.size[0] == 1;
  };
  constexpr Axes ones{1, 1, 1};
  require((c.dtype == Dtype::Float32 || c.dtype == Dtype::BFloat16) && c.kernel == Axes{1, 3, 3} && c.stride == ones &&
              c.dilation == ones && c.padding[0] == 0 && c.groups == 1 && fits(c.input) && fits(c.output),
          "convolution: Winograd's method takes plain 3 x 3 kernels on channels-last images of float32 or bfloat16, in "
          "whole vectors");
}

}  // namespace

KernelPtr make_winograd(const Convolution& c, Role role) {
  check(c);
  const auto make = [&]<class S>(S) -> KernelPtr {
    if (role == Role::Weight) return std::make_unique<WinogradWeight<S>>(c, role);
    return std::make_unique<WinogradImages<S>>(c, role);
  };
  return c.dtype == Dtype::Float32 ? make(float{}) : make(BFloat16{});
}

PackedWeight make_packed_winograd(const Convolution& c, Role role) {
  check(c);
  const auto make = [&]<class S>(S) -> PackedWeight {
    auto pack = std::make_unique<PackFilters<S>>(c, role);
    const int64_t nbytes = pack->packed_size() * sizeof(float);
    // With many pixels the transform is a small share of the time, and with very few, reading its result is no faster.
    const double pixels = c.multiply_adds() / c.weights();
    if (pixels > 4096 || pixels < 128) return {};
    return {std::move(pack), std::make_unique<WinogradImages<S>>(c, role, true), nbytes};
  };
  return c.dtype == Dtype::Float32 ? make(float{}) : make(BFloat16{});
}

}  // namespace danlu::convolution
