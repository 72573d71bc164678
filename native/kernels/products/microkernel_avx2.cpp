// The tall float32 tiles of AVX2, in assembly.
//
// With 16 registers a step of the sum has only 12 multiply-adds for 8 loads. When a second thread shares the core's
// decoder, every further instruction then costs its full share of the time, and compilers add a quarter: moves, spills
// and the loop's own. Here the sums stay in ymm4 to ymm15, and steps that are known become part of the addresses.
#include "kernels/products/microkernel_avx2.h"

#if defined(DANLU_WRITTEN_TILES)

#include <array>
#include <cstddef>

namespace danlu::products {
namespace {

// Where the fields of a tile lie. An `asm` statement has too few operands to be told.
#define DANLU_AT_C "64"
#define DANLU_AT_A_STEP "136"
#define DANLU_AT_DEPTH "152"
#define DANLU_AT_BLOCK_COUNT "168"
#define DANLU_AT_BIAS "176"
#define DANLU_AT_ACCUMULATE "184"
#define DANLU_AT_AHEAD_STEP "200"
#define DANLU_AT_RESIDUAL "232"
#define DANLU_AT_RELU "240"
#define DANLU_AT_SCALE "248"
#define DANLU_AT_SHIFT "256"
static_assert(offsetof(Tile<float>, block_count) == 168 && offsetof(Tile<float>, c) == 64 &&
              offsetof(Tile<float>, a_step) == 136 && offsetof(Tile<float>, depth) == 152 &&
              offsetof(Tile<float>, bias) == 176 && offsetof(Tile<float>, accumulate) == 184 &&
              offsetof(Tile<float>, ahead_step) == 200 && offsetof(Tile<float>, residual) == 232 &&
              offsetof(Tile<float>, relu) == 240 && offsetof(Tile<float>, scale) == 248 &&
              offsetof(Tile<float>, shift) == 256);

// clang-format off
// Repeats `text` for each row: \r is its number, \a its pointer into A, and \s and \t are its two sums.
#define DANLU_ROW(r, s, t, text)                                                               \
  ".if " #r " < %c[rows]\n"                                                                    \
  ".irp r," #r "\n.irp a,%[a" #r "]\n.irp s,%%ymm" #s "\n.irp t,%%ymm" #t "\n" text "\n"       \
  ".endr\n.endr\n.endr\n.endr\n.endif\n"
#define DANLU_ROWS(text)                                                                       \
  DANLU_ROW(0, 4, 5, text) DANLU_ROW(1, 6, 7, text) DANLU_ROW(2, 8, 9, text)                   \
  DANLU_ROW(3, 10, 11, text) DANLU_ROW(4, 12, 13, text) DANLU_ROW(5, 14, 15, text)

// Points `at` to a row of C.
#define DANLU_C "mov " DANLU_AT_C " + 8 * \\r(%[tile]), %[at]\n"

// Adds the products of a row of B, in ymm0 and ymm1, and the column of A that lies `offset` bytes after `at`.
#define DANLU_STEP(offset)                                                                     \
  DANLU_ROWS("vbroadcastss " offset "(\\a, %[at], 4), %%ymm2\n"                                \
             "vfmadd231ps %%ymm0, %%ymm2, \\s\n"                                               \
             "vfmadd231ps %%ymm1, %%ymm2, \\t")

// So many steps within a block. `steps` lists the numbers from 0 to `count` - 1.
#define DANLU_TURN(steps, count)                                                               \
  ".irp u," steps "\n"                                                                         \
  "  .if %c[every] && \\u %% (%c[every] + !%c[every]) == 0\n"                                  \
  "    prefetcht1 (%[ahead])\n"                                                                \
  "    .if " count " > 1\n"                                                                    \
  "      add %[ahead_step], %[ahead]\n"                                                        \
  "    .else\n"                                                                                \
  "      add " DANLU_AT_AHEAD_STEP "(%[tile]), %[ahead]\n"                                     \
  "    .endif\n"                                                                               \
  "  .endif\n"                                                                                 \
  "  vmovups 64 * \\u * %c[dense_b](%[b]), %%ymm0\n"                                           \
  "  vmovups 64 * \\u * %c[dense_b] + 32(%[b]), %%ymm1\n"                                      \
     DANLU_STEP("4 * \\u * %c[unit_a]")                                                        \
  "  .if !%c[unit_a]\n add " DANLU_AT_A_STEP "(%[tile]), %[at]\n .endif\n"                     \
  "  .if !%c[dense_b]\n add %[b_step], %[b]\n .endif\n"                                        \
  ".endr\n"                                                                                    \
  ".if %c[unit_a]\n add $" count ", %[at]\n .endif\n"                                          \
  ".if %c[dense_b]\n add $64 * " count ", %[b]\n .endif\n"

// So many blocks of one step each. `ahead` holds the start of B.
#define DANLU_LISTED_TURN(steps, count)                                                        \
  ".irp u," steps "\n"                                                                         \
  "  mov 16 * \\u(%[block]), %[at]\n"                                                          \
  "  mov 16 * \\u + 8(%[block]), %[b]\n"                                                       \
  "  vmovups (%[ahead], %[b], 4), %%ymm0\n"                                                    \
  "  vmovups 32(%[ahead], %[b], 4), %%ymm1\n"                                                  \
     DANLU_STEP("0")                                                                           \
  ".endr\n"                                                                                    \
  "add $16 * " count ", %[block]\n"

// Makes `k` steps with one of the two kinds of turn: eight at a time, then four, then the rest.
#define DANLU_STEPS(turn)                                                                      \
  "sub $8, %[k]\n jl 4f\n"                                                                     \
  ".p2align 4\n"                                                                               \
  "3:\n" turn("0,1,2,3,4,5,6,7", "8") "sub $8, %[k]\n jge 3b\n"                                \
  "4:\n and $7, %[k]\n jz 7f\n"                                                                \
  "test $4, %[k]\n jz 5f\n" turn("0,1,2,3", "4") "sub $4, %[k]\n jz 7f\n"                      \
  "5:\n" turn("0", "1") "dec %[k]\n jnz 5b\n"                                                  \
  "7:\n"
// clang-format on

// `Every` so many steps one line of `tile.ahead` is drawn in; none if it is 0. `Listed` is for a depth of 1.
template <int Rows, bool UnitA, bool DenseB, int Every, bool Listed = false>
void written_tile(const Tile<float>& tile) {
  const int64_t b_step = tile.b_step * sizeof(float), ahead_step = Every * tile.ahead_step;
  const Block* const end = tile.blocks + tile.block_count;
  // A short sum is over before its own part of C could arrive, so it asks for that of a later panel.
  const int64_t lead = tile.panels > 2 && tile.depth * tile.block_count < 48 ? 128 : 0;
  for (int64_t panel = 0; panel < tile.panels; ++panel) {
    const float* const first = tile.b + panel * tile.panel_step;
    auto ahead = reinterpret_cast<intptr_t>(tile.ahead) + panel * tile.ahead_panel_step;
    const Block* block = tile.blocks;
    int64_t k = panel * kPanel<float> * sizeof(float), at, b;
    const int64_t column = k;  // in bytes
    // clang-format off
    asm volatile(
        "vxorps %%xmm0, %%xmm0, %%xmm0\n"
        "vxorps %%xmm1, %%xmm1, %%xmm1\n"
        "mov " DANLU_AT_BIAS "(%[tile]), %[at]\n"
        "test %[at], %[at]\n"
        "jz 1f\n"
        "vmovups (%[at], %[k]), %%ymm0\n"
        "vmovups 32(%[at], %[k]), %%ymm1\n"
        "1:\n"
        "add %[lead], %[k]\n"
        DANLU_ROWS("vmovaps %%ymm0, \\s\nvmovaps %%ymm1, \\t\n" DANLU_C "prefetcht0 60(%[at], %[k])")
        "mov " DANLU_AT_RESIDUAL "(%[tile]), %[b]\n"
        "test %[b], %[b]\n"
        "jz 1f\n"
        "add %[k], %[b]\n"
        DANLU_ROWS(DANLU_C "prefetcht0 60(%[at], %[b])")
        "1:\n"

        ".if %c[listed]\n"
        "mov %[first], %[ahead]\n"
        "mov " DANLU_AT_BLOCK_COUNT "(%[tile]), %[k]\n"
        DANLU_STEPS(DANLU_LISTED_TURN)
        ".else\n"
        "jmp 7f\n"
        "2:\n"
        "mov (%[block]), %[at]\n"
        "mov 8(%[block]), %[b]\n"
        "shl $2, %[b]\n"
        "add %[first], %[b]\n"
        "add $16, %[block]\n"
        "mov " DANLU_AT_DEPTH "(%[tile]), %[k]\n"
        DANLU_STEPS(DANLU_TURN)
        "cmp %[end], %[block]\n"
        "jne 2b\n"
        ".endif\n"

        "mov %[column], %[k]\n"
        "cmpb $0, " DANLU_AT_ACCUMULATE "(%[tile])\n"
        "je 1f\n"
        DANLU_ROWS(DANLU_C "vaddps (%[at], %[k]), \\s, \\s\nvaddps 32(%[at], %[k]), \\t, \\t")
        "1:\n"
        "mov " DANLU_AT_SHIFT "(%[tile]), %[at]\n"
        "test %[at], %[at]\n"
        "jz 1f\n"
        "vmovups (%[at], %[k]), %%ymm0\n"
        "vmovups 32(%[at], %[k]), %%ymm1\n"
        "mov " DANLU_AT_SCALE "(%[tile]), %[at]\n"
        "test %[at], %[at]\n"
        "jnz 6f\n"
        DANLU_ROWS("vaddps %%ymm0, \\s, \\s\nvaddps %%ymm1, \\t, \\t")
        "jmp 1f\n"
        "6:\n"
        DANLU_ROWS("vfmadd132ps (%[at], %[k]), %%ymm0, \\s\nvfmadd132ps 32(%[at], %[k]), %%ymm1, \\t")
        "1:\n"
        "mov " DANLU_AT_RESIDUAL "(%[tile]), %[b]\n"
        "test %[b], %[b]\n"
        "jz 1f\n"
        "add %[k], %[b]\n"
        DANLU_ROWS(DANLU_C "vaddps (%[at], %[b]), \\s, \\s\nvaddps 32(%[at], %[b]), \\t, \\t")
        "1:\n"
        "cmpb $0, " DANLU_AT_RELU "(%[tile])\n"
        "je 1f\n"
        "vxorps %%xmm0, %%xmm0, %%xmm0\n"
        DANLU_ROWS("vmaxps \\s, %%ymm0, \\s\nvmaxps \\t, %%ymm0, \\t")
        "1:\n"
        DANLU_ROWS(DANLU_C "vmovups \\s, (%[at], %[k])\nvmovups \\t, 32(%[at], %[k])")
        : [at] "=&r"(at), [b] "=&r"(b), [k] "+&r"(k), [ahead] "+&r"(ahead), [block] "+&r"(block)
        : [tile] "r"(&tile), [a0] "r"(tile.a[0]), [a1] "r"(tile.a[1]), [a2] "r"(tile.a[2]), [a3] "r"(tile.a[3]),
          [a4] "r"(tile.a[Rows > 4 ? 4 : 0]), [a5] "r"(tile.a[Rows > 5 ? 5 : 0]),
          [first] "m"(first), [end] "m"(end), [column] "m"(column), [b_step] "m"(b_step), [ahead_step] "m"(ahead_step),
          [rows] "i"(Rows), [unit_a] "i"(int{UnitA}), [dense_b] "i"(int{DenseB}), [every] "i"(Every),
          [listed] "i"(int{Listed}), [lead] "m"(lead)
        : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15");
    // clang-format on
  }
  _mm256_zeroupper();
}

constexpr int kEvery[] = {0, 4, 1};

constexpr auto kWrittenTiles = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{&written_tile<kFewestWrittenRows + I / 12, (I & 1) != 0, (I & 2) != 0, kEvery[I / 4 % 3]>...};
}(std::make_integer_sequence<int, 36>{});

constexpr std::array kListedTiles{&written_tile<4, true, true, 0, true>, &written_tile<5, true, true, 0, true>,
                                  &written_tile<6, true, true, 0, true>};

}  // namespace

void multiply_written_tile(const Tile<float>& tile, int64_t rows) {
  if (tile.depth == 1) return kListedTiles[rows - kFewestWrittenRows](tile);
  const int drawing = (tile.ahead_step > 0) + (tile.ahead_step > 16);
  kWrittenTiles[(rows - kFewestWrittenRows) * 12 + drawing * 4 + (tile.b_step == kPanel<float>)*2 + (tile.a_step == 1)](
      tile);
}

}  // namespace danlu::products

#endif
