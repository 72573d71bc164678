// Runs a list of kernels on a table of values, and gives buffers their places in an arena.
#pragma once

#include <vector>

#include "runtime/kernel.h"

namespace danlu {

// An entry of the run's table, and for memory a number of bytes into it. A negative slot stands for nothing.
struct TableEntry {
  int64_t slot, offset;
};

// The bytes of a slot that one buffer of the arena takes.
struct Extent {
  int64_t slot, offset, nbytes;
};

struct Stage {
  const Kernel* kernel;  // Null where the caller must do the work.
  std::vector<TableEntry> operands;
  // When `packed_slot` holds memory, `packed_kernel` runs instead, with that memory as its second argument.
  const Kernel* packed_kernel = nullptr;
  int64_t packed_slot = -1;
  // To expose overruns, the caller forbids the whole arena, and each stage is allowed only these while it runs.
  std::vector<Extent> temporaries = {};
};

// Runs the stages from `place` on and notes the seconds of each. It returns at the end, at a stage without a kernel,
// or after a quarter of a second, so that the caller can look for signals. After an exception `place` is its stage.
void execute(std::span<const Stage> stages, Arguments table, size_t& place, std::span<double> seconds);

// A buffer is in use from the stage `first` to the stage `last`, both included.
struct Lifetime {
  int64_t nbytes, first, last;
};

// Aligned offsets at which no two buffers overlap while both are in use.
std::vector<int64_t> place_in_arena(std::span<const Lifetime> buffers);

// While one lives, the pool's threads wait far longer before they sleep. Defined in threads.cpp.
class BusyPool {
 public:
  BusyPool();
  BusyPool(const BusyPool&) = delete;
  ~BusyPool();
};

}  // namespace danlu
