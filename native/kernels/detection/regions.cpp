// Pooling over boxes. A task takes a block of channels of one image, copies the pixels that its boxes touch to a stage
// on which those channels lie side by side, and then goes through all the boxes. So every layout gets whole vectors,
// and no two tasks of a backward pass write the same element.
#include <limits>

#include "kernels/detection/bins.h"
#include "kernels/products/packing.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace simd;
using namespace detection;
using products::Matrix;

constexpr int64_t kGrain = 1 << 12;  // elements of the result that are worth a thread

// Copies to a matrix of which either the rows or the columns are contiguous.
template <class T>
void move(T* target, int64_t row_stride, int64_t column_stride, Matrix<T> source, int64_t rows, int64_t columns) {
  if (row_stride == 1 && (column_stride != 1 || columns == 1)) {
    return products::copy_matrix(target, column_stride, source.transposed(), columns, rows);
  }
  products::copy_matrix(target, row_stride, source, rows, columns);
}

template <class T>
struct Task {
  const Regions& r;
  const AxisTaps<T>&down, &across;
  std::span<const int64_t> boxes;
  int64_t row, rows, column, columns;  // its bins
  int64_t channels, block;             // how many it has, and how many the stage has room for
  T *map, *pooled, *places;            // at its first channel, and the last two at its first bin
  T* tile;                             // (2, bins, block): the values of one box, and their places
  int64_t channel_stride;              // in the map

  int64_t bins() const { return rows * columns; }
};

// The span of each row that a task's boxes touch.
template <class T>
class Spans {
 public:
  explicit Spans(const Task<T>& task) : task_(task), spans_(task.r.maps[2], {task.r.maps[3], 0}) {
    for (int64_t box : task.boxes) {
      const auto down = task.down.of(box, task.row, task.rows), across = task.across.of(box, task.column, task.columns);
      int64_t first = task.r.maps[3], last = 0;
      for (const Tap<T>& x : across) first = std::min(first, x.at), last = std::max(last, x.at + 1);
      for (const Tap<T>& y : down) {
        spans_[y.at] = {std::min(spans_[y.at].first, first), std::max(spans_[y.at].second, last)};
      }
      taps_ += down.size() * across.size();
    }
  }

  // Otherwise so few of these pixels are read that it is quicker to take them from the map, one by one.
  bool worth_staging() const {
    int64_t pixels = 0;
    for (const auto& [first, last] : spans_) pixels += std::max<int64_t>(last - first, 0);
    return task_.block > 1 && 3 * taps_ > (task_.channel_stride == 1 ? 1 : 2) * pixels;
  }

  // Calls f(stage, map, count) for each span.
  template <class F>
  void each(T* stage, F f) const {
    for (int64_t y = 0; y < task_.r.maps[2]; ++y) {
      const auto [first, last] = spans_[y];
      const int64_t pixel = y * task_.r.maps[3] + first;
      if (first < last) f(stage + pixel * task_.block, task_.map + pixel * task_.r.map_strides[2], last - first);
    }
  }

 private:
  const Task<T>& task_;
  std::vector<std::pair<int64_t, int64_t>> spans_;
  int64_t taps_ = 0;
};

// One box, between `pixels` and `cell` of the tile, for `N` vectors of `L` channels. Single lanes work on the map
// itself.
template <class T, int L, int N, RegionPass Pass>
void pool_channels(const Task<T>& task, int64_t box, T* pixels, T* cell) {
  using V = std::conditional_t<L == 1, T, Vec<T>>;
  using Places = std::conditional_t<L == 1, Integer<T>, Mask<T>>;
  const int64_t width = task.r.maps[3], block = task.block, beyond = task.bins() * block;
  const int64_t per_pixel = L == 1 ? task.r.map_strides[2] : L * N, per_vector = L == 1 ? task.channel_stride : 1;
  for (int64_t i = task.row; i < task.row + task.rows; ++i) {
    const auto down = task.down.of(box, i);
    for (int64_t j = task.column; j < task.column + task.columns; ++j, cell += block) {
      const auto across = task.across.of(box, j);
      const bool seeks = Pass == RegionPass::Max && !down.empty() && !across.empty();
      const T start = seeks ? std::numeric_limits<T>::lowest() : 0;
      V held[N];
      Places places[N];
      for (int k = 0; k < N; ++k) {
        held[k] = Pass == RegionPass::AverageBackward ? reinterpret_cast<V*>(cell)[k] : V{} + start;
        places[k] = Places{} - 1;
      }
      for (const Tap<T> y : down) {
        for (const Tap<T> x : across) {
          const int64_t at = y.at * width + x.at;
          const T weight = y.weight * x.weight;
#pragma GCC unroll 4
          for (int k = 0; k < N; ++k) {
            V& pixel = reinterpret_cast<V*>(pixels + at * per_pixel)[k * per_vector];
            if constexpr (Pass == RegionPass::Average) {
              held[k] += weight * pixel;
            } else if constexpr (Pass == RegionPass::AverageBackward) {
              pixel += weight * held[k];
            } else {
              places[k] = pixel > held[k] ? Places{} + static_cast<Integer<T>>(at) : places[k];
              held[k] = pixel > held[k] ? pixel : held[k];
            }
          }
        }
      }
      for (int k = 0; k < N && Pass != RegionPass::AverageBackward; ++k) {
        reinterpret_cast<V*>(cell)[k] = held[k];
        if (Pass == RegionPass::Max) reinterpret_cast<Places*>(cell + beyond)[k] = places[k];
      }
    }
  }
}

template <class T, RegionPass Pass>
void pool_box(const Task<T>& task, int64_t box, T* stage) {
  if (stage && task.block == kLanes<T>) return pool_channels<T, kLanes<T>, 1, Pass>(task, box, stage, task.tile);
  if (stage) return pool_channels<T, kLanes<T>, 4, Pass>(task, box, stage, task.tile);
  for (int64_t c = 0, step; c < task.channels; c += step) {
    step = c + 4 <= task.channels ? 4 : 1;
    const auto pool = step == 4 ? pool_channels<T, 1, 4, Pass> : pool_channels<T, 1, 1, Pass>;
    pool(task, box, task.map + c * task.channel_stride, task.tile + c);
  }
}

template <class T>
void run_task(const Task<T>& task) {
  const Regions& r = task.r;
  const auto [per_box, per_channel, per_bin] = r.pooled_strides;
  const bool back = r.pass == RegionPass::AverageBackward;
  const Spans<T> spans(task);
  const Scratch<T> memory = spans.worth_staging() ? Scratch<T>(r.maps[2] * r.maps[3] * task.block) : Scratch<T>();
  T* const stage = memory.data();
  if (stage) {
    spans.each(stage, [&](T* staged, const T* map, int64_t count) {
      // Stale bits in unused lanes could be denormals, which are slow.
      if (back || task.channels < task.block) std::fill_n(staged, count * task.block, 0);
      if (!back) move<T>(staged, task.block, 1, {map, r.map_strides[2], task.channel_stride}, count, task.channels);
    });
  }
  const Matrix<T> tile{task.tile, task.block, 1};
  std::fill_n(task.tile, task.bins() * task.block, 0);
  for (int64_t box : task.boxes) {
    T* pooled = task.pooled + box * per_box;
    if (back) {
      move<T>(task.tile, task.block, 1, {pooled, per_bin, per_channel}, task.bins(), task.channels);
      pool_box<T, RegionPass::AverageBackward>(task, box, stage);
      continue;
    }
    (task.places ? pool_box<T, RegionPass::Max> : pool_box<T, RegionPass::Average>)(task, box, stage);
    move(pooled, per_bin, per_channel, tile, task.bins(), task.channels);
    if (!task.places) continue;
    move(task.places + box * per_box, per_bin, per_channel, tile.from(task.bins(), 0), task.bins(), task.channels);
  }
  if (!stage || !back) return;
  spans.each(stage, [&](const T* staged, T* map, int64_t count) {
    move<T>(map, r.map_strides[2], task.channel_stride, {staged, task.block, 1}, count, task.channels);
  });
}

template <class T>
class RegionPooling final : public Kernel {
 public:
  explicit RegionPooling(const Regions& r) : r_(r), bins_(r.pooled[2] * r.pooled[3]), pixels_(r.maps[2] * r.maps[3]) {}

  int64_t cost() const override { return 16 * r_.pooled[0] * r_.pooled[1] * bins_ + r_.maps[0] * r_.maps[1] * pixels_; }

  void run(Arguments arguments) const override {
    const T* boxes = arguments[1].as<const T>();
    const auto members = boxes_by_image(r_, boxes);
    if (r_.pass == RegionPass::MaxBackward) return scatter(arguments, members);
    const bool back = r_.pass == RegionPass::AverageBackward;
    T *maps = arguments[back ? 2 : 0].as<T>(), *pooled = arguments[back ? 0 : 2].as<T>();
    T* places = r_.pass == RegionPass::Max ? arguments[3].as<T>() : nullptr;
    if (back) {
      parallel_for(r_.maps[0] * r_.maps[1] * pixels_, 1 << 16,
                   [&](int64_t begin, int64_t end) { std::fill(maps + begin, maps + end, 0); });
    }

    const AxisTaps<T> down(r_, boxes, 0), across(r_, boxes, 1);
    const int64_t channels = r_.pooled[1], sets = r_.sensitive ? bins_ : 1, lanes = kLanes<T>;
    const int64_t threads = std::clamp<int64_t>(r_.pooled[0] * channels * bins_ / kGrain, 1, thread_count());
    const bool wide = channels > 2 * lanes && (!back || r_.maps[0] * sets * channels >= 4 * lanes * threads);
    const int64_t block = channels < 3 ? 1 : wide ? 4 * lanes : lanes, blocks = (channels + block - 1) / block;
    // With few blocks, a forward pass also shares out the boxes.
    const int64_t whole = r_.maps[0] * sets * blocks, shares = back ? 1 : (threads + whole - 1) / whole;
    const auto work = [&](int64_t number) {
      const int64_t share = number % shares, channel = number / shares % blocks * block;
      const int64_t set = number / shares / blocks % sets, image = number / shares / blocks / sets;
      const int64_t count = members[image].size(), first = count * share / shares, last = count * (share + 1) / shares;
      if (first == last) return;
      const int64_t at = channel * r_.pooled_strides[1] + set * r_.pooled_strides[2];
      const Scratch<T> tile(2 * bins_ * block);
      const Task<T> task{r_,
                         down,
                         across,
                         {members[image].data() + first, members[image].data() + last},
                         set / r_.pooled[3],
                         r_.sensitive ? 1 : r_.pooled[2],
                         set % r_.pooled[3],
                         r_.sensitive ? 1 : r_.pooled[3],
                         std::min(block, channels - channel),
                         block,
                         maps + image * r_.map_strides[0] + (channel * sets + set) * r_.map_strides[1],
                         pooled + at,
                         places ? places + at : nullptr,
                         tile.data(),
                         sets * r_.map_strides[1]};
      run_task(task);
    };
    if (threads > 1) return parallel_tasks(whole * shares, work);
    for (int64_t number = 0; number < whole; ++number) work(number);
  }

 private:
  // Planes are taken a few at a time, which reads whole cache lines of each box while they stay in the cache.
  void scatter(Arguments arguments, const std::vector<std::vector<int64_t>>& members) const {
    constexpr int64_t kPlanes = 8;
    const int64_t channels = r_.maps[1], blocks = (channels + kPlanes - 1) / kPlanes;
    const int64_t grain = 4 * kGrain / (kPlanes * (pixels_ + r_.pooled[0] * bins_)) + 1;
    parallel_for(r_.maps[0] * blocks, grain, [&](int64_t begin, int64_t end) {
      for (int64_t number = begin; number < end; ++number) {
        const int64_t image = number / blocks, first = number % blocks * kPlanes;
        const int64_t count = std::min(kPlanes, channels - first);
        T* planes = arguments[3].as<T>() + (image * channels + first) * pixels_;
        std::fill_n(planes, count * pixels_, 0);
        for (int64_t box : members[image]) {
          const T* values = arguments[0].as<const T>() + (box * channels + first) * bins_;
          const int32_t* places = arguments[2].as<const int32_t>() + (box * channels + first) * bins_;
          for (int64_t bin = 0; bin < bins_; ++bin) {
            for (int64_t plane = 0, at = bin; plane < count; ++plane, at += bins_) {
              if (places[at] >= 0 && places[at] < pixels_) planes[plane * pixels_ + places[at]] += values[at];
            }
          }
        }
      }
    });
  }

  Regions r_;
  int64_t bins_, pixels_;
};

}  // namespace

KernelPtr make_regions(const Regions& regions) {
  if (regions.dtype == Dtype::Float32) return std::make_unique<RegionPooling<float>>(regions);
  return regions.dtype == Dtype::Float64 ? std::make_unique<RegionPooling<double>>(regions) : nullptr;
}

}  // namespace danlu
