// Moves elements between a table and a plain tensor. A place in the table is a sum of strides, as in any tensor, plus
// what index tensors say. That covers gather, scatter, advanced indexing and embeddings; and with no index, the blocks
// of a concatenation or a padding.
#pragma once

#include <utility>
#include <vector>

#include "runtime/kernel.h"

namespace danlu {

// Read goes from the table, and the others to it. In Maximum and Minimum, NaN wins.
enum class TransferKind { Read, Write, Add, Maximum, Minimum };

// How a walk steps through one of the kernel's arguments, in elements.
struct TransferPort {
  int position;
  int64_t offset;
  std::vector<int64_t> strides;
};

// An int64 tensor that chooses among the `size` entries of the table's dimension `dim`, which lie `stride` apart.
struct TransferIndex {
  TransferPort port;
  int dim;
  int64_t size, stride;
};

struct Transfer {
  std::vector<int64_t> shape;  // The loops, outermost first; at least one.
  int shared_axis;             // The loop that threads divide, along which no place is written twice; or -1.
  TransferPort table, plain;
  std::vector<TransferIndex> indices;
  // Without indices: further elements that move with each row, as (place in the table, place in the plain tensor),
  // counted from the row's start. A narrow border costs more as a walk of its own.
  std::vector<std::pair<int64_t, int64_t>> margins = {};
};

enum class IndexRule {
  Wrapping,  // A negative index counts from the end. One out of bounds throws std::out_of_range.
  Entries,   // No index is negative. One out of bounds throws std::out_of_range.
  Elements,  // No index is negative. One out of bounds throws std::runtime_error.
};

// The transfers write separate places. A bad index leaves the table as it was. Null for a dtype without a loop.
// The first `cleared` elements of the first transfer's table are set to zero beforehand.
KernelPtr make_transfers(TransferKind kind, Dtype dtype, IndexRule rule, std::vector<Transfer> transfers,
                         int64_t cleared);

// Reads a few contiguous tables whose elements alternate in the plain tensor, as in a stack along the last dimension.
// Null for other transfers.
KernelPtr make_weave(int64_t itemsize, const std::vector<Transfer>& transfers);

}  // namespace danlu
