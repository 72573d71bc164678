// Convolution as the microkernel sees it: a tile's rows are pixels, its columns channels, and its blocks the taps. The
// images are read where they lie, region by region, so padding is neither stored nor multiplied.
#include "kernels/convolution/methods.h"
#include "kernels/products/rows.h"

namespace danlu::convolution {
namespace {

// The target channels of every group, cut into panels. A panel's weights are packed as [tap][word][width], where a word
// holds one source channel, or two if the source is read as `Source` in pairs.
template <class S, class Source>
struct PanelLayout {
  using T = Compute<S>;

  explicit PanelLayout(const Sweep& s)
      : channels(s.target_channels),
        width(even_part(channels, kPanel<T>, kLanes<T>)),
        per_group(ceil_div(channels, width)),
        count(s.groups * per_group),
        depth(words<Source>(s.source_channels)),
        size(s.taps * depth * width) {}

  struct Panel {
    int64_t group, first, columns;  // `first` counts from the group's first channel
  };
  Panel operator[](int64_t index) const {
    const int64_t group = index < per_group ? 0 : index / per_group, first = (index - group * per_group) * width;
    return {group, first, std::min(width, channels - first)};
  }

  // The filters of a few source channels are transposed into rows[channel][tap][width], which then go to their taps.
  void pack(T* packed, const Sweep& s, const S* weight, int64_t index) const {
    constexpr int64_t together = kLanes<T>, step = kNarrow<Source> ? 2 : 1;
    const auto [group, first, columns] = (*this)[index];
    const int64_t sources = s.source_channels, filter = s.taps * width;
    weight += group * s.weight_group + first * s.weight_target;
    if (s.taps == 1) {
      const Matrix<S> matrix{weight, s.weight_source, s.weight_target};
      return kNarrow<Source> ? pack_right(packed, width, matrix, sources, columns)
                             : pack_matrix(packed, width, matrix, sources, columns);
    }
    Scratch<T> rows(together * filter);
    for (int64_t c = 0; c < sources; c += together) {
      const int64_t count = std::min(together, sources - c), joined = s.weight_source == s.taps ? count : 1;
      for (int64_t i = 0; i < count; i += joined) {
        pack_matrix<T, S>(&rows[i * filter], width, {weight + (c + i) * s.weight_source, 1, s.weight_target},
                          joined * s.taps, columns);
      }
      for (int64_t tap = 0; tap < s.taps; ++tap) {
        T* to = packed + (tap * depth + c / step) * width;
        for (int64_t i = 0; i < count; i += step, to += width) {
          const T* from = &rows[i * filter + tap * width];
          for (int64_t j = 0; j < columns; j += kLanes<T>) {
            asm("" : "+r"(j));  // No call of memcpy for so short a row.
            Vec<T> word = simd::load(from + j);
            if constexpr (kNarrow<Source>) word = pair_up(word, simd::load(from + filter + j));
            simd::store(to + j, word);
          }
        }
      }
    }
  }

  void pack_all(T* packed, const Sweep& s, const S* weight) const {
    run_tasks(count, threads_for(32.0 * count * size),
              [&](int64_t index) { pack(packed + index * size, s, weight, index); });
  }

  int64_t channels, width, per_group, count, depth, size;
};

template <class S, class Source>
class PackPanels final : public SweepKernel {
 public:
  using SweepKernel::SweepKernel;

  void run(Arguments arguments) const override {
    PanelLayout<S, Source>(sweep_).pack_all(arguments[1].as<Compute<S>>(), sweep_, arguments[0].as<S>());
  }
};

template <class S, class Source>
class DirectImages final : public Producing<SweepKernel> {
  using T = Compute<S>;

 public:
  DirectImages(const Convolution& convolution, Role role, bool packed = false)
      : Producing(convolution, role), packed_(packed) {}

  void produce(Arguments arguments, const Finish& finish) const override {
    const Sweep& s = sweep_;
    if (s.pixels() == 0 || panels_.count == 0) return;
    const int64_t threads = threads_for(1.0 * s.pixels() * panels_.count * (panels_.size + 16 * panels_.width));
    const int64_t panel_bytes = std::max<int64_t>(panels_.size * sizeof(T), 1);
    const int64_t together = even_part(panels_.count, kBlocking.cached_bytes / panel_bytes);
    const int64_t blocks = ceil_div(panels_.count, together);
    const int64_t parts = parts_to_balance(blocks, threads), slices = round_up(ceil_div(s.pixels(), kSlice), parts);
    const S* weight = arguments[1].as<S>();
    const Widened<S> bias(arguments[2].as<S>(), s.target.channels);
    const Epilogue<T> epilogue{bias.data(), Head<T>(finish), finish.tail};

    // With enough blocks for all threads, each packs its own weights straight into its L2.
    if (parts == 1 && !packed_) {
      return run_tasks(blocks, threads, [&](int64_t block) {
        const Share panels(panels_.count, block, blocks);
        Scratch<T> packed((panels.end - panels.begin) * panels_.size);
        for (int64_t p = panels.begin; p < panels.end; ++p)
          panels_.pack(&packed[(p - panels.begin) * panels_.size], s, weight, p);
        for (int64_t slice = 0; slice < slices; ++slice)
          compute(arguments, epilogue, packed.data(), panels, slice, slices);
      });
    }
    Scratch<T> copy(packed_ ? 0 : panels_.count * panels_.size);
    if (!packed_) panels_.pack_all(copy.data(), s, weight);
    const T* packed = packed_ ? arguments[1].as<T>() : copy.data();
    run_tasks(blocks * slices, threads, [&](int64_t task) {
      const Share panels(panels_.count, task / slices, blocks);
      compute(arguments, epilogue, &packed[panels.begin * panels_.size], panels, task % slices, slices);
    });
  }

 private:
  static constexpr int64_t kSlice = 768;  // pixels whose regions are finished together, while their source is in L2

  void compute(Arguments arguments, const Epilogue<T>& last, const T* packed, Share panels, int64_t slice,
               int64_t slices) const {
    const Sweep& s = sweep_;
    const Source* source = arguments[0].as<Source>();
    S* target = arguments[3].as<S>();
    const int64_t width = panels_.width, all = panels_.depth;
    // A sum that is rounded must be finished in one go.
    const int64_t depth =
        even_part(all, kNarrow<S> ? all : kBlocking.cached_bytes * 5 / 4 / (s.taps * width * sizeof(T)), kLanes<T>);
    const auto channel_of = [&](int64_t p) { return panels_[p].group * s.target_channels + panels_[p].first; };
    const int64_t lowest = channel_of(panels.begin), across = channel_of(panels.end) - lowest;
    // Narrow tiles spend as long on starting a block as on a few channels, so those become blocks of their own.
    const bool listed = simd::kVectorBytes == 32 && all > 1 && all < 8;
    Scratch<Block> taps(s.taps * (listed ? all : 1));
    Tile<T> tile;
    tile.a_step = s.source.channel_stride;
    tile.b_step = width;
    tile.blocks = taps.data();
    tile.paired = kNarrow<Source>;
    tile.panel_step = panels_.size;
    const int64_t whole = s.groups > 1 || width < kPanel<T> ? 0 : std::min(panels.end, s.target_channels / width);
    // Kept weights come from far. This thread's next ones are drawn in meanwhile.
    if (packed_ && slices == 1 && all > 0) {
      tile.ahead = packed + thread_count() * (panels.end - panels.begin) * panels_.size;
      tile.ahead_step = ceil_div(width * sizeof(T), ceil_div(s.pixels(), tile_rows<T>(width)));
    }
    for (int64_t c = 0; c == 0 || c < all; c += depth) {
      tile.depth = listed ? 1 : std::min(depth, all - c);
      tile.accumulate = c > 0;
      const Epilogue<T> epilogue = c + depth < all ? Epilogue<T>{} : last;
      const Epilogue<T> rest = epilogue.enter(tile, reinterpret_cast<T*>(target));
      s.each_region(&Axis::segments, [&](const Region& region) {
        const int64_t total = s.batch * region.pixels(), height = even_part(total, tile_rows<T>(width));
        const Share share(total, slice, slices, height);
        if (share.begin == share.end) return;
        s.list_taps(region, all * width, taps.data());
        for (int64_t t = 0; t < region.taps(); ++t) taps[t].a = words<Source>(taps[t].a);
        tile.block_count = region.taps() * (listed ? all : 1);
        for (int64_t t = region.taps(); listed && t-- > 0;) {
          for (int64_t i = all; i-- > 0;) taps[t * all + i] = {taps[t].a + i * tile.a_step, taps[t].b + i * width};
        }
        tile.ahead_panel_step = tile.block_count * tile.depth * tile.ahead_step;
        Cursor cursor(s, region, share.begin);
        for (int64_t pixel = share.begin, rows; pixel < share.end; pixel += rows) {
          rows = next_rows(share.end - pixel, height);
          int64_t from[kMaxRows], to[kMaxRows];
          for (int64_t r = 0; r < rows; ++r, cursor.advance()) from[r] = cursor.source, to[r] = cursor.target;
          for (int64_t p = panels.begin; p < panels.end; p += tile.panels) {
            tile.panels = std::clamp<int64_t>(whole - p, 1, kNarrow<S> ? kRoundedPanels : INT64_MAX);
            const auto [group, first, columns] = panels_[p];
            const int64_t channel = group * s.target_channels + first;
            const Source* origin = source + (group * s.source_channels + c) * tile.a_step;
            S* targets[kMaxRows];
            for (int64_t r = 0; r < rows; ++r) {
              tile.a[r] = reinterpret_cast<const T*>(origin + from[r]), targets[r] = target + channel + to[r];
            }
            tile.b = packed + (p - panels.begin) * panels_.size + c * width;
            epilogue.aim(tile, channel);
            multiply_tile_into(targets, tile, rows, columns);
            tile.ahead = static_cast<const char*>(tile.ahead) + tile.panels * tile.ahead_panel_step;
          }
          for (int64_t r = 0, run; r < rows && !rest.empty(); r += run) {  // Pixels at even distances go together.
            const int64_t at = to[r] + lowest, stride = r + 1 < rows ? to[r + 1] - to[r] : across;
            for (run = 1; r + run < rows && to[r + run] == to[r] + run * stride;) ++run;
            rest.from(at, lowest).apply(kNarrow<S> ? nullptr : reinterpret_cast<T*>(target + at), stride, run, across);
          }
        }
      });
    }
  }

  PanelLayout<S, Source> panels_{sweep_};
  bool packed_;
};

// Calls `f` with values of the types of the weight and of the source images.
template <class F>
auto for_types(const Convolution& c, Role role, F f) {
  const bool backward = role == Role::Input;
  const Images &source = backward ? c.output : c.input, &target = backward ? c.input : c.output;
  const bool empty = c.batch == 0 || target.size[0] * target.size[1] * target.size[2] == 0;
  require(empty || channels_last(target), "convolution: the direct method writes channels-last images");
  return for_stored_type(c.dtype, [&]<class S>(S) {
    if constexpr (kMayPair<S>) {
      const int64_t all = source.channels / c.groups | source.strides[0] | source.strides[1] | source.strides[2];
      if (paired<S>() && !c.widened && source.channel_stride == 1 && all % 2 == 0) return f(S{}, S{});
    }
    require(!kNarrow<S> || c.widened, "convolution: the direct method needs these images widened to float32");
    return f(S{}, Compute<S>{});
  });
}

}  // namespace

KernelPtr make_direct(const Convolution& c, Role role) {
  if (role == Role::Weight) return make_direct_weight(c);
  return for_types(c, role, [&]<class S, class Source>(S, Source) -> KernelPtr {
    return std::make_unique<DirectImages<S, Source>>(c, role);
  });
}

PackedWeight make_packed_direct(const Convolution& c, Role role) {
  return for_types(c, role, [&]<class S, class Source>(S, Source) -> PackedWeight {
    const Sweep sweep(c, role);
    const PanelLayout<S, Source> panels(sweep);
    // With many pixels, packing is a small share of the time.
    if (c.weights() < (1 << 14) || sweep.pixels() > 1024) return {};
    return {std::make_unique<PackPanels<S, Source>>(c, role), std::make_unique<DirectImages<S, Source>>(c, role, true),
            panels.count * panels.size * static_cast<int64_t>(sizeof(Compute<S>))};
  });
}

}  // namespace danlu::convolution
