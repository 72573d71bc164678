#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "runtime/memory.h"

namespace danlu {

void execute(std::span<const Stage> stages, Arguments table, size_t& place, std::span<double> seconds) {
  using Clock = std::chrono::steady_clock;
  const BusyPool busy;
  std::vector<Argument> arguments;
  auto before = Clock::now();
  const auto deadline = before + std::chrono::milliseconds(250);
  for (; place < stages.size() && stages[place].kernel && before < deadline; ++place) {
    const Stage& stage = stages[place];
    arguments.clear();
    for (const auto [slot, offset] : stage.operands) {
      Argument& argument = arguments.emplace_back(slot < 0 ? Argument{} : table[slot]);
      argument.pointer = argument.as<char>() + offset;
    }
    const bool packed = stage.packed_kernel && table[stage.packed_slot].pointer;
    if (packed) arguments[1] = table[stage.packed_slot];
    (packed ? stage.packed_kernel : stage.kernel)->run(arguments);
    const auto after = Clock::now();
    seconds[place] = std::chrono::duration<double>(after - before).count();
    before = after;
  }
}

// Largest first, each into the tightest gap between the buffers that are placed already and alive beside it.
std::vector<int64_t> place_in_arena(std::span<const Lifetime> buffers) {
  struct Placed {
    int64_t start, end, first, last;
  };
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t number) { return buffers[number].nbytes; });
  std::vector<int64_t> offsets(buffers.size());
  std::vector<Placed> placed;  // By rising start.
  for (size_t number : order) {
    const auto [nbytes, first, last] = buffers[number];
    const int64_t size = (nbytes + kAlignment - 1) / kAlignment * kAlignment;
    int64_t free_from = 0, best = -1, best_gap = INT64_MAX;
    for (const Placed& other : placed) {
      if (other.last < first || last < other.first) continue;
      if (const int64_t gap = other.start - free_from; gap >= size && gap < best_gap) {
        best = free_from;
        best_gap = gap;
      }
      free_from = std::max(free_from, other.end);
    }
    const int64_t start = offsets[number] = best < 0 ? free_from : best;
    placed.insert(std::ranges::upper_bound(placed, start, {}, &Placed::start), {start, start + size, first, last});
  }
  return offsets;
}

}  // namespace danlu
