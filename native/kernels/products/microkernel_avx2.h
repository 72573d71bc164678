// The tiles that are written in assembly. Only `multiply_tile` calls them.
#pragma once

#include "kernels/products/microkernel.h"

#if defined(__AVX2__) && !defined(__AVX512F__)
#define DANLU_WRITTEN_TILES

namespace danlu::products {

inline constexpr int kFewestWrittenRows = 4;

// Whole panels, and from 4 to 6 rows.
void multiply_written_tile(const Tile<float>& tile, int64_t rows);

}  // namespace danlu::products
#endif
