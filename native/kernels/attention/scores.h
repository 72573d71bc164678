// What both directions share: the scores of a block of queries against a block of keys.
//
// Scores are kept transposed, a row per key with the queries in its lanes. So the softmax never sums across lanes, and
// keys and values are always the operand that the microkernel reads without packing.
#pragma once

#include "kernels/attention.h"
#include "kernels/products/microkernel.h"
#include "kernels/products/packing.h"
#include "kernels/products/rows.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/math.h"
#include "simd/philox.h"

namespace danlu::attention {

using namespace simd;
using products::ceil_div;
using products::Matrix;
using products::round_up;

// The queries of a block, and so the length of every row of scratch. It is also a group of dropout's draws.
inline constexpr int64_t kQueries = 64;
inline constexpr int64_t kKeys = 96, kKeysOnDiagonal = 32;
inline constexpr double kMultiplyAddsPerThread = 1 << 21;

// c (rows, columns) = or += a (rows, depth) b (depth, columns)
template <class T>
void multiply(int64_t rows, int64_t columns, int64_t depth, Matrix<T> a, const T* b, int64_t b_stride, T* c,
              int64_t c_stride, bool accumulate) {
  products::Tile<T> tile;
  tile.a_step = a.column_stride, tile.b_step = b_stride, tile.depth = depth, tile.accumulate = accumulate;
  tile.panel_step = products::kPanel<T>;
  for (int64_t column = 0; column < columns; column += tile.panels * products::kPanel<T>) {
    tile.panels = std::max<int64_t>((columns - column) / products::kPanel<T>, 1);
    const int64_t width = std::min(products::kPanel<T>, columns - column);
    const int64_t height = products::even_part(rows, products::tile_rows<T>(width));
    tile.b = b + column;
    for (int64_t row = 0, count; row < rows; row += count) {
      count = products::next_rows(rows - row, height);
      for (int64_t r = 0; r < count; ++r) tile.a[r] = a.at(row + r, 0), tile.c[r] = c + (row + r) * c_stride + column;
      products::multiply_tile(tile, count, width);
    }
  }
}

template <class T>
Matrix<T> head_of(const Argument& tensor, const AttentionStrides& strides, int64_t sample, int64_t head) {
  return {tensor.as<T>() + sample * strides[0] + head * strides[1], strides[2], strides[3]};
}

template <class T>
T* row_of(const Argument& tensor, const AttentionStrides& strides, int64_t sample, int64_t head, int64_t row) {
  return tensor.as<T>() + sample * strides[0] + head * strides[1] + row * strides[2];
}

inline double multiply_adds(const Attention& a) {
  return static_cast<double>(a.batch * a.heads) * round_up(a.queries, 16) * a.keys * (a.key_width + a.value_width + 16);
}

// Some keys, and the lanes [first_lane, lanes) of the queries that may see them.
struct KeyBlock {
  int64_t first, count, first_lane;
};

// One thread's place in the work, and its scratch.
template <class T>
class Scores {
 public:
  Scores(const Attention& attention, Arguments arguments)
      : a_(attention),
        arguments_(arguments),
        queries_by_column_(a_.key_width * kQueries),
        scores_(kKeys * kQueries),
        factors_(a_.dropout_threshold ? kKeys * kQueries : 0) {}

  int64_t sample = -1, head = 0, first_query = 0, queries = 0;
  int64_t lanes = 0;  // `queries`, rounded up to whole vectors
  Matrix<T> k = {}, v = {};

  void go_to(int64_t new_sample, int64_t new_head, int64_t new_first_query) {
    const int64_t key_head = new_head / (a_.heads / a_.key_heads);
    if (new_sample != sample || key_head != key_head_) {
      k = near(head_of<T>(arguments_[1], a_.k, new_sample, key_head), a_.key_width, near_keys_);
      v = near(head_of<T>(arguments_[2], a_.v, new_sample, key_head), a_.value_width, near_values_);
    }
    sample = new_sample, head = new_head, key_head_ = key_head, first_query = new_first_query;
    queries = std::min(kQueries, a_.queries - first_query);
    lanes = round_up(queries, kLanes<T>);
    T* packed = queries_by_column_.data();
    products::pack_matrix(packed, kQueries, rows_of(arguments_[0], a_.q).transposed(), a_.key_width, queries);
    const T scale = a_.scale;
    for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) {
      for (T* row = packed + lane; row < packed + a_.key_width * kQueries; row += kQueries)
        store(row, load(row) * scale);
    }
  }

  // The current queries' rows of a tensor that is shaped like q.
  Matrix<T> rows_of(const Argument& tensor, const AttentionStrides& strides) const {
    return head_of<T>(tensor, strides, sample, head).from(first_query, 0);
  }

  T* statistics_in(const Argument& tensor) const {
    return tensor.as<T>() + (sample * a_.heads + head) * 2 * a_.queries + first_query;
  }

  // The block that starts at key `first`. Its count is zero when no later key is visible.
  KeyBlock block_from(int64_t first) const {
    if (!a_.causal) return {first, std::min(kKeys, a_.keys - first), 0};
    if (first < first_query) return {first, std::min(kKeys, std::min(first_query, a_.keys) - first), 0};
    return {first, std::min(kKeysOnDiagonal, std::min(first_query + queries, a_.keys) - first), first - first_query};
  }

  // Scaled and masked, with a row of kQueries for each key.
  T* compute(const KeyBlock& block) {
    const int64_t lane = block.first_lane, width = lanes - lane;
    T* scores = scores_.data();
    const bool masked = arguments_[3].pointer;
    if (masked) {
      const Matrix<T> mask = rows_of(arguments_[3], a_.mask).from(lane, block.first).transposed();
      products::pack_matrix(scores + lane, kQueries, mask, block.count, queries - lane);
    }
    multiply(block.count, width, a_.key_width, k.from(block.first, 0), queries_by_column_.data() + lane, kQueries,
             scores + lane, kQueries, masked);
    if (a_.causal && block.first >= first_query) hide_the_future(block);
    return scores;
  }

  // What dropout multiplies each probability by, laid out like the scores; null without dropout.
  const T* draw(const KeyBlock& block) {
    if (!a_.dropout_threshold) return nullptr;
    static_assert(kQueries == kGroup);
    const int64_t groups = ceil_div(a_.queries, kQueries),
                  first_row = (sample * a_.heads + head) * a_.keys + block.first;
    const Vec<T> kept = broadcast(static_cast<T>(a_.dropout_scale));
    for (int64_t key = 0; key < block.count; ++key) {
      const uint64_t counter =
          arguments_[5].integer + ((first_row + key) * groups + first_query / kQueries) * kGroupCounters;
      uint32_t draws[kQueries];
      draw_words(arguments_[4].integer, counter, kQueries, draws);
      for (int lane = 0; lane < kQueries; lane += kLanes<T>) {
        const auto keep = convert<Integer<T>>(load<uint32_t, kLanes<T>>(draws + lane) >= a_.dropout_threshold);
        store(factors_.data() + key * kQueries + lane, keep ? kept : Vec<T>{});
      }
    }
    return factors_.data();
  }

 private:
  // Rows that lie far apart, as in a packed projection, collide in the cache. Several uses pay for a dense copy.
  Matrix<T> near(Matrix<T> source, int64_t width, Scratch<T>& copy) const {
    if (a_.queries <= kQueries || (source.row_stride == width && source.column_stride == 1)) return source;
    if (!copy.data()) copy = Scratch<T>(a_.keys * width);
    products::copy_matrix(copy.data(), width, source, a_.keys, width);
    return {copy.data(), width, 1};
  }

  void hide_the_future(const KeyBlock& block) {
    for (int64_t key = 0; key < block.count; ++key) {
      const int64_t hidden = block.first_lane + key;
      for (int64_t lane = block.first_lane; lane < hidden; lane += kLanes<T>) {
        T* score = scores_.data() + key * kQueries + lane;
        store(score, select(first_lanes<T>(hidden - lane), broadcast(-kInfinity<T>), load(score)));
      }
    }
  }

  const Attention& a_;
  Arguments arguments_;
  int64_t key_head_ = -1;
  Scratch<T> queries_by_column_, scores_, factors_, near_keys_, near_values_;
};

// What to subtract from scores: their maximum, or zero where all are hidden.
template <Vector V>
DANLU_INLINE V finite_maximum(V maximum) {
  return maximum == -kInfinity<Lane<V>> ? V{} : maximum;
}

template <template <class> class K>
KernelPtr make_for_dtype(const Attention& attention) {
  if (attention.dtype == Dtype::Float32) return std::make_unique<K<float>>(attention);
  return attention.dtype == Dtype::Float64 ? std::make_unique<K<double>>(attention) : nullptr;
}

// The forward pass without dropout, for fewer queries than are worth a vector.
KernelPtr make_for_few_queries(const Attention& attention);

}  // namespace danlu::attention
