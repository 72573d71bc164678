#include "kernels/products/microkernel.h"

#include <array>

#include "kernels/products/microkernel_avx2.h"
#include "kernels/products/rows.h"

#define DANLU_UNROLLED _Pragma("GCC unroll 8")

namespace danlu::products {
namespace {

using simd::kLanes;
using simd::Vec;

// The two instructions for bfloat16 are written out, so that the compiler is never free to use them elsewhere.

// Adds the products of two vectors of words.
template <bool Paired, class V>
DANLU_INLINE V multiply_add(V a, V b, V sum) {
#if defined(__AVX512F__)
  if constexpr (Paired) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  return simd::fma(a, b, sum);
}

// `sums` is readable to the end of a panel.
DANLU_INLINE void round_row(BFloat16* target, const float* sums, int64_t columns) {
#if defined(__AVX512F__)
  if (cpu_multiplies_pairs) {
    for (int64_t j = 0; j < columns; j += 32) {
      Vec<uint16_t> halves;
      asm volatile("vcvtne2ps2bf16 %1, %2, %0"
                   : "=v"(halves)
                   : "v"(simd::load(sums + j)), "v"(simd::load(sums + j + 16)));
      auto* bits = reinterpret_cast<uint16_t*>(target + j);
      j + 32 <= columns ? simd::store(bits, halves) : simd::store_partial(bits, halves, columns - j);
    }
    return;
  }
#elif defined(__AVX2__)
  // Sums of bfloat16 have no NaN whose lower half could carry into the upper, so NaN needs no test.
  const auto round = [](const float* from) {
    const auto bits = simd::bit_cast<Vec<uint32_t>>(simd::load(from));
    return simd::bit_cast<__m256i>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  };
  for (; columns >= 16; columns -= 16, sums += 16, target += 16) {
    const __m256i halves = _mm256_permute4x64_epi64(_mm256_packus_epi32(round(sums), round(sums + 8)), 0xd8);
    simd::store(reinterpret_cast<uint16_t*>(target), simd::bit_cast<Vec<uint16_t>>(halves));
  }
#endif
  simd::for_each_vector<float>(
      columns, [&](int64_t j, int64_t count) DANLU_ALWAYS { simd::write(target + j, simd::load(sums + j), count); });
}

template <bool Paired, class S>
DANLU_INLINE Vec<Compute<S>> read_words(const S* source, int64_t count) {
  if constexpr (Paired) {
    return read_pairs(source, count);
  } else {
    return simd::read(source, count);
  }
}

// A word need not be a valid float, nor lie at a multiple of its size.
template <bool Paired, class T>
DANLU_INLINE Vec<T> broadcast_word(const T* word) {
  if constexpr (Paired) {
    uint32_t bits;
    std::memcpy(&bits, word, sizeof bits);
    return simd::bit_cast<Vec<T>>(simd::broadcast(bits));
  } else {
    return simd::broadcast(*word);
  }
}

template <class T>
const T* residual_of(const Tile<T>& tile, const T* c) {
  return reinterpret_cast<const T*>(reinterpret_cast<intptr_t>(c) + tile.residual);
}

template <class T>
DANLU_INLINE Vec<T> scaled(const Tile<T>& tile, Vec<T> sum, int64_t j, int64_t count) {
  const Vec<T> scale = tile.scale ? simd::read(tile.scale + j, count) : simd::broadcast(T{1});
  return simd::fma(sum, scale, simd::read(tile.shift + j, count));
}

// Finishes a tile that ends inside a vector. Out of line, so that the many tiles share it.
template <class T>
__attribute__((noinline)) void store_ragged(const Tile<T>& tile, const Vec<T>* sums, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    simd::for_each_vector<T>(columns, [&](int64_t j, int64_t count) DANLU_ALWAYS {
      Vec<T> sum = *sums++;
      T* c = tile.c[r] + j;
      if (tile.accumulate) sum += simd::read(c, count);
      if (tile.shift) sum = scaled(tile, sum, j, count);
      if (tile.residual) sum += simd::read(residual_of(tile, c), count);
      simd::write(c, tile.relu ? simd::max_or_second(Vec<T>{}, sum) : sum, count);
    });
  }
}

template <class T, int Rows, int Vectors, bool Paired>
void register_tile(const Tile<T>& tile, int64_t columns) {
  constexpr int lanes = kLanes<T>, last = Vectors - 1;
  const int64_t edge = columns - last * lanes;
  const T* a[Rows];
  DANLU_UNROLLED for (int r = 0; r < Rows; ++r) a[r] = tile.a[r];
  const auto each_sum = [](auto f) DANLU_ALWAYS {
    DANLU_UNROLLED for (int r = 0; r < Rows; ++r) { DANLU_UNROLLED for (int v = 0; v < Vectors; ++v) f(r, v); }
  };

  for (int64_t panel = 0, j = 0; panel < tile.panels; ++panel, j += kPanel<T>) {
    Vec<T> sums[Rows][Vectors];
    DANLU_UNROLLED for (int v = 0; v < Vectors; ++v) {
      Vec<T> start{};
      if (tile.bias) start = simd::read(tile.bias + j + v * lanes, v < last ? lanes : edge);
      DANLU_UNROLLED for (int r = 0; r < Rows; ++r) sums[r][v] = start;
    }
    each_sum([&](int r, int v) DANLU_ALWAYS {
      if (v % (64 / simd::kVectorBytes) != 0) return;
      __builtin_prefetch(tile.c[r] + j + v * lanes, 1);
      __builtin_prefetch(residual_of(tile, tile.c[r] + j + v * lanes));
    });

    const int64_t a_step = tile.a_step, b_step = tile.b_step, ahead_step = tile.ahead_step;
    auto ahead = reinterpret_cast<uintptr_t>(tile.ahead ? tile.ahead : &tile) + panel * tile.ahead_panel_step;
    for (const Block *block = tile.blocks, *end = block + tile.block_count; block != end; ++block) {
      int64_t at = block->a;
      const T* b = tile.b + panel * tile.panel_step + block->b;
      for (int64_t k = tile.depth; k > 0; --k, at += a_step, b += b_step) {
        asm("" : "+r"(at));  // One index for all rows: the compiler would step a pointer for each.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        ahead += ahead_step;
        Vec<T> row[Vectors];
        DANLU_UNROLLED for (int v = 0; v < Vectors; ++v) row[v] = simd::load(b + v * lanes);
        DANLU_UNROLLED for (int r = 0; r < Rows; ++r) {
          const Vec<T> factor = broadcast_word<Paired>(a[r] + at);
          DANLU_UNROLLED for (int v = 0; v < Vectors; ++v) sums[r][v] =
              multiply_add<Paired>(factor, row[v], sums[r][v]);
        }
      }
    }

    if (edge < lanes) {
      Vec<T> all[Rows * Vectors];
      each_sum([&](int r, int v) DANLU_ALWAYS { all[r * Vectors + v] = sums[r][v]; });
      return store_ragged(tile, all, Rows, columns);
    }
    const auto c = [&](int r, int v) DANLU_ALWAYS { return tile.c[r] + j + v * lanes; };
    if (tile.accumulate) each_sum([&](int r, int v) DANLU_ALWAYS { sums[r][v] += simd::load(c(r, v)); });
    if (tile.shift)
      each_sum([&](int r, int v) DANLU_ALWAYS { sums[r][v] = scaled(tile, sums[r][v], j + v * lanes, lanes); });
    if (tile.residual)
      each_sum([&](int r, int v) DANLU_ALWAYS { sums[r][v] += simd::load(residual_of(tile, c(r, v))); });
    if (tile.relu) each_sum([&](int r, int v) DANLU_ALWAYS { sums[r][v] = simd::max_or_second(Vec<T>{}, sums[r][v]); });
    DANLU_UNROLLED for (int r = 0; r < Rows; ++r) {
      T* row = c(r, 0);
      DANLU_UNROLLED for (int v = 0; v < Vectors; ++v) simd::store(row + v * lanes, sums[r][v]);
    }
  }
}

template <class S, int Rows, bool Paired>
void dot_tile(DotTile<S>& tile) {
  using V = Vec<Compute<S>>;
  constexpr int64_t terms = Paired ? kLanes<S> : kLanes<Compute<S>>;
  V sums[Rows][kDotColumns] = {};
  for (const Block *block = tile.blocks, *end = block + tile.block_count; block != end; ++block) {
    const auto step = [&](int64_t k, int64_t count) DANLU_ALWAYS {
      V left[Rows];
      DANLU_UNROLLED for (int r = 0; r < Rows; ++r) left[r] = read_words<Paired>(tile.a[r] + block->a + k, count);
      DANLU_UNROLLED for (int j = 0; j < kDotColumns; ++j) {
        const V right = read_words<Paired>(tile.b[j] + block->b + k, count);
        DANLU_UNROLLED for (int r = 0; r < Rows; ++r) sums[r][j] = multiply_add<Paired>(left[r], right, sums[r][j]);
      }
    };
    const int64_t edge = tile.depth % terms, whole = tile.depth - edge;
    for (int64_t k = 0; k < whole; k += terms) step(k, terms);
    if (edge) step(whole, edge);
  }
  DANLU_UNROLLED for (int r = 0; r < Rows; ++r) {
    DANLU_UNROLLED for (int j = 0; j < kDotColumns; ++j) tile.sums[r][j] = simd::reduce_sum(sums[r][j]);
  }
}

template <class T>
using TileFunction = void (*)(const Tile<T>&, int64_t);

template <class T, int Rows, int Vectors, bool Paired>
constexpr TileFunction<T> tile_if_it_fits() {
  if constexpr (Rows <= kBlocking.rows[Vectors - 1]) return register_tile<T, Rows, Vectors, Paired>;
  return nullptr;
}

template <class T, bool Paired>
constexpr auto kTiles = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{tile_if_it_fits<T, I % kMaxRows + 1, I / kMaxRows + 1, Paired>()...};
}(std::make_integer_sequence<int, kMaxRows * kBlocking.vectors>{});

template <class S, bool Paired>
constexpr auto kDotTiles = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{&dot_tile<S, I + 1, Paired>...};
}(std::make_integer_sequence<int, kBlocking.dot_rows>{});

}  // namespace

#if defined(__AVX512F__)
const bool cpu_multiplies_pairs = (__builtin_cpu_init(), __builtin_cpu_supports("avx512bf16"));
#else
const bool cpu_multiplies_pairs = false;
#endif

template <class T>
void multiply_tile(const Tile<T>& tile, int64_t rows, int64_t columns) {
#if defined(DANLU_WRITTEN_TILES)
  if constexpr (std::is_same_v<T, float>) {
    // No sanitizer sees into assembly. The compiled tile touches the same addresses.
    if (columns == kPanel<T> && rows >= kFewestWrittenRows && !sanitizers::exposing()) {
      return multiply_written_tile(tile, rows);
    }
  }
#endif
  const auto &tiles = tile.paired ? kTiles < T, kMayPair<BFloat16> && sizeof(T) == 4 > : kTiles<T, false>;
  tiles[static_cast<uint64_t>(columns - 1) / kLanes<T> * kMaxRows + rows - 1](tile, columns);
}

void multiply_tile_into(BFloat16* const* c, Tile<float>& tile, int64_t rows, int64_t columns) {
  alignas(64) float sums[kMaxRows][kRoundedPanels * kPanel<float>];
  const int64_t all = tile.panels * columns;
  for (int64_t r = 0; r < rows; ++r) {
    tile.c[r] = sums[r];
    for (int64_t j = 0; j < all + 31; j += 32) __builtin_prefetch(c[r] + std::min(j, all - 1), 1);
  }
  multiply_tile(tile, rows, columns);
  for (int64_t r = 0; r < rows; ++r) round_row(c[r], sums[r], all);
}

template <class T>
void multiply_dots(DotTile<T>& tile, int64_t rows) {
  (paired<T>() ? kDotTiles<T, kMayPair<T>> : kDotTiles<T, false>)[rows - 1](tile);
}

template void multiply_tile(const Tile<float>&, int64_t, int64_t);
template void multiply_tile(const Tile<double>&, int64_t, int64_t);
template void multiply_dots(DotTile<float>&, int64_t);
template void multiply_dots(DotTile<double>&, int64_t);
template void multiply_dots(DotTile<BFloat16>&, int64_t);

}  // namespace danlu::products
