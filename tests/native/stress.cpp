// The allocator, the executor and a few kernels, from several threads at once and without Python: small enough to
// compile under each sanitizer for every change. `tools/sanitize.py --quick` runs one scenario per process.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "kernels/dropout.h"
#include "kernels/scans.h"
#include "kernels/softmax.h"
#include "kernels/sparse.h"
#include "runtime/executor.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "scenarios.h"
#include "simd/vector.h"

namespace {

using namespace danlu;

void on_three_callers(void (*f)(std::mt19937&)) {
  std::vector<std::jthread> callers;
  for (unsigned seed = 0; seed < 3; ++seed) {
    callers.emplace_back([=] {
      std::mt19937 random(seed);
      f(random);
    });
  }
}

void blocks_keep_their_bytes_while_threads_share_the_allocator() {
  on_three_callers([](std::mt19937& random) {
    std::vector<Scratch<uint8_t>> live(24);
    for (int step = 0; step < 1500; ++step) {
      Scratch<uint8_t>& block = live[random() % live.size()];
      const auto mark = [&] { return static_cast<uint8_t>(block.size()); };
      for (int64_t at = block.size() - 1; at >= 0; at -= 997) CHECK(block[at] == mark());
      block = Scratch<uint8_t>(random() % (1 << random() % 20));
      CHECK(reinterpret_cast<uintptr_t>(block.data()) % kAlignment == 0);
      for (int64_t at = block.size() - 1; at >= 0; at -= 997) block[at] = mark();
      if (step % 400 == 0) empty_cache();
      if (step % 150 == 0) set_cache_limit(random() % (200 << 20));
      const MemoryStats stats = memory_stats();
      CHECK(stats.current >= static_cast<size_t>(block.size()));
    }
  });
  CHECK(memory_stats().current == 0);
}

// Kernels in a line, each of which reads the result of the one before. Slot 0 is the input, 1 the output, 2 the arena.
struct Line {
  explicit Line(int64_t nbytes) : nbytes(nbytes) {}

  // In `operands`, `kBefore` and `kOwn` stand for the two results.
  void add(KernelPtr kernel, std::vector<TableEntry> operands) {
    stages.push_back({kernel.get(), std::move(operands)});
    kernels.push_back(std::move(kernel));
  }

  void place() {
    const int64_t last = std::ssize(stages) - 1;
    std::vector<Lifetime> lifetimes;
    for (int64_t stage = 0; stage < last; ++stage) lifetimes.push_back({nbytes, stage, stage + 1});
    const std::vector<int64_t> offsets = place_in_arena(lifetimes);
    arena_bytes = *std::ranges::max_element(offsets) + nbytes;
    for (int64_t stage = 0; stage <= last; ++stage) {
      for (TableEntry& operand : stages[stage].operands) {
        if (operand.slot != kBefore.slot && operand.slot != kOwn.slot) continue;
        const int64_t result = stage - (operand.slot == kBefore.slot);
        operand = result < 0 ? TableEntry{0, 0} : result == last ? TableEntry{1, 0} : TableEntry{2, offsets[result]};
        if (operand.slot == 2) stages[stage].temporaries.push_back({2, operand.offset, nbytes});
      }
    }
  }

  void run(std::vector<Argument> table) const {
    const Scratch<char> arena(arena_bytes);
    table[2].pointer = arena.data();
    if (sanitizers::exposing_overruns()) sanitizers::forbid(arena.data(), arena_bytes);
    std::vector<double> seconds(stages.size());
    for (size_t place = 0; place < stages.size();) execute(stages, table, place, seconds);
  }

  static constexpr TableEntry kBefore{-2, 0}, kOwn{-3, 0};
  int64_t nbytes, arena_bytes = 0;
  std::vector<KernelPtr> kernels;
  std::vector<Stage> stages;
};

// y = the running sums of the rows of softmax(x), in reverse order of the rows.
void a_program_gives_what_plain_loops_do(std::mt19937& random) {
  const int64_t rows = 1 + random() % (random() % 8 ? 9 : 700), columns = 1 + random() % 130, count = rows * columns;
  const Scratch<float> x(count), y(count), ones(rows);
  const Scratch<int64_t> to(rows), from(rows);
  for (int64_t i = 0; i < count; ++i) x[i] = random() % 1000 / 100.f;
  for (int64_t row = 0; row < rows; ++row) to[row] = row, from[row] = rows - 1 - row, ones[row] = 1;

  Line line(count * sizeof(float));
  line.add(make_softmax({Dtype::Float32, false, rows, columns, 1}), {Line::kBefore, Line::kOwn});
  line.add(make_dropout(Dtype::Float32, count, 0, 1), {Line::kBefore, {3, 0}, {3, 0}, Line::kOwn});
  line.add(make_scan(false, Dtype::Float32, rows, columns, 1), {Line::kBefore, Line::kOwn});
  line.add(make_sparse_product(Dtype::Float32, {rows, rows, rows, columns}, false),
           {{4, 0}, {5, 0}, {6, 0}, Line::kBefore, Line::kOwn});
  line.place();
  const std::vector<Argument> table = {{x.data()}, {y.data()}, {}, {}, {to.data()}, {from.data()}, {ones.data()}};
  line.run(table);

  for (int64_t row = 0; row < rows; ++row) {
    const float* source = &x[from[row] * columns];
    double total = 0, sum = 0;
    for (int64_t j = 0; j < columns; ++j) total += std::exp(source[j]);
    for (int64_t j = 0; j < columns; ++j) {
      sum += std::exp(source[j]) / total;
      CHECK(std::abs(y[row * columns + j] - sum) < 1e-5);
    }
  }

  from[random() % rows] = random() % 2 ? rows : INT64_MIN;
  bool refused = false;
  try {
    line.run(table);
  } catch (const std::out_of_range&) {
    refused = true;
  }
  CHECK(refused);
}

void programs_are_right_alone_and_from_several_threads() {
  std::mt19937 random(7);
  for (int round = 0; round < 60; ++round) {
    set_thread_count(1 + round % 4);
    a_program_gives_what_plain_loops_do(random);
  }
  on_three_callers([](std::mt19937& random) {
    for (int round = 0; round < 20; ++round) a_program_gives_what_plain_loops_do(random);
  });
}

// ---- Faults, which a sanitizer must report. Otherwise its silence elsewhere would mean nothing.

volatile int64_t three = 3;  // unknown to the compiler

void fault_past_the_size_that_was_asked() { Scratch<float>(3)[three] = 0; }

void fault_in_a_masked_load() {
  const Scratch<float> values(3);
  three = simd::load_partial(values.data(), three + 1)[0] > 0;
}

void fault_between_two_buffers_of_the_arena() {
  Line line(kAlignment);
  for (int64_t count : {16, 17, 16})
    line.add(make_dropout(Dtype::Float32, count, 0, 1), {Line::kBefore, {3, 0}, {3, 0}, Line::kOwn});
  line.place();
  line.arena_bytes += kAlignment;  // So that the end of the arena is not what gives it away.
  const Scratch<float> x(16), y(16);
  line.run({{x.data()}, {y.data()}, {}, {}});
}

void fault_of_signed_overflow() { three = three * INT64_MAX; }

void fault_of_two_ranges_that_overlap() {
  const Scratch<float> values(4);
  parallel_for(3, 1000, [&](int64_t begin, int64_t) {
    const Scratch<float> own(8);
    simd::store_partial(&values[begin], simd::Vec<float>{}, 2);
  });
}

}  // namespace

int main(int, char** arguments) {
  const Scenarios scenarios = {
      SCENARIO(blocks_keep_their_bytes_while_threads_share_the_allocator),
      SCENARIO(programs_are_right_alone_and_from_several_threads),
      SCENARIO(fault_past_the_size_that_was_asked),
      SCENARIO(fault_in_a_masked_load),
      SCENARIO(fault_between_two_buffers_of_the_arena),
      SCENARIO(fault_of_signed_overflow),
      SCENARIO(fault_of_two_ranges_that_overlap),
  };
  run_scenario(arguments[1], scenarios);
}
