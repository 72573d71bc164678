#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "runtime/memory.h"
#include "runtime/sanitizers.h"

namespace danlu {
namespace {

constexpr int64_t kRedZone = 4 * kAlignment;

// Moves the permission from the temporaries of the stage before `place` to those of `place`.
void fence(std::span<const Stage> stages, Arguments table, size_t place) {
  if (!sanitizers::exposing_overruns()) return;
  const auto mark = [&](size_t stage, auto how) {
    for (const Extent& own : stages[stage].temporaries) how(table[own.slot].as<char>() + own.offset, own.nbytes);
  };
  if (place > 0) mark(place - 1, sanitizers::forbid);
  mark(place, sanitizers::allow);
}

}  // namespace

void execute(std::span<const Stage> stages, Arguments table, size_t& place, std::span<double> seconds) {
  using Clock = std::chrono::steady_clock;
  const BusyPool busy;
  std::vector<Argument> arguments;
  auto before = Clock::now();
  const auto deadline = before + std::chrono::milliseconds(250);
  for (; place < stages.size(); ++place) {
    const Stage& stage = stages[place];
    fence(stages, table, place);
    if (!stage.kernel || before >= deadline) return;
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
    const int64_t size =
        (nbytes + kAlignment - 1) / kAlignment * kAlignment + (sanitizers::exposing_overruns() ? kRedZone : 0);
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
