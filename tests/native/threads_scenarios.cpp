// Scenarios for the thread pool, which Python cannot reach directly. test_threads.py runs one per process.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "runtime/placement.h"
#include "runtime/sanitizers.h"
#include "runtime/threads.h"
#include "scenarios.h"

namespace {

using namespace danlu;
using Ranges = std::vector<std::pair<int64_t, int64_t>>;

Ranges ranges_of(int64_t n, int64_t grain) {
  std::mutex mutex;
  Ranges ranges;
  parallel_for(n, grain, [&](int64_t begin, int64_t end) {
    std::lock_guard lock(mutex);
    ranges.emplace_back(begin, end);
  });
  std::sort(ranges.begin(), ranges.end());
  return ranges;
}

// Runs f on every thread at once: no range ends before all have begun.
template <class F>
void on_all_threads(F f) {
  std::atomic<int> arrived = 0;
  parallel_for(thread_count(), 1, [&](int64_t, int64_t) {
    for (++arrived; arrived < thread_count();) std::this_thread::yield();
    f();
  });
}

void ranges_cover_the_work_once_and_respect_the_grain() {
  for (int threads : {1, 2, 3, 8}) {
    set_thread_count(threads);
    for (int64_t n : std::vector<int64_t>{0, 1, 2, 7, 64, 1001, INT64_MAX}) {
      for (int64_t grain : {0, 1, 5, 500}) {
        const Ranges ranges = ranges_of(n, grain);
        CHECK(std::ssize(ranges) <= threads);
        int64_t covered = 0;
        for (auto [begin, end] : ranges) {
          CHECK(begin == covered && end > begin && end - begin >= std::min(grain, n));
          covered = end;
        }
        CHECK(covered == n);
      }
    }
  }
}

void every_task_runs_once_with_more_threads_than_cores() {
  set_thread_count(16);
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> runs(round % 40);
    parallel_tasks(std::ssize(runs), [&](int64_t task) { ++runs[task]; });
    CHECK(std::count(runs.begin(), runs.end(), 1) == std::ssize(runs));
  }
}

void sleeping_workers_wake_for_the_next_job() {
  std::atomic<int> runs = 0;
  for (int round = 0; round < 20; ++round) {
    on_all_threads([&] { ++runs; });
    usleep(100 * round);
  }
  CHECK(runs == 20 * thread_count());
}

#if defined(__linux__)
cpu_set_t own_mask() {
  cpu_set_t mask;
  CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
  return mask;
}

bool own_mask_is(const cpu_set_t& expected) {
  const cpu_set_t mask = own_mask();
  return CPU_EQUAL(&mask, &expected);
}
#endif

void a_thread_is_moved_without_being_pinned() {
#if defined(__linux__)
  const cpu_set_t whole = own_mask();
  const int count = CPU_COUNT(&whole), first = current_processor();
  std::thread([&] {
    {
      const KeptOff moved(pthread_self(), first, 2);
      CHECK((current_processor() != first) == (count > 1));
    }
    CHECK(own_mask_is(whole));
    {
      const KeptOff crowded(pthread_self(), first, count + 1);
      CHECK(own_mask_is(whole));
    }
    cpu_set_t only, others = whole;
    CPU_ZERO(&only);
    CPU_SET(first, &only);
    if (count > 1) CPU_CLR(first, &others);
    for (const cpu_set_t& chosen : {only, others}) {
      {
        const KeptOff overruled(pthread_self(), first, 2);
        for (const pid_t thread : {0, getpid()}) CHECK(sched_setaffinity(thread, sizeof chosen, &chosen) == 0);
      }
      CHECK(own_mask_is(chosen));
      for (const pid_t thread : {0, getpid()}) CHECK(sched_setaffinity(thread, sizeof whole, &whole) == 0);
    }
  }).join();
  set_thread_count(2);
  for (int round = 0; round < 5; ++round) {
    usleep(2000);
    std::atomic<bool> begun = false;  // The caller has then finished moving the worker.
    parallel_for(2, 1, [&](int64_t part, int64_t) {
      if (part == 0) begun = true;
      while (!begun) std::this_thread::yield();
      CHECK(own_mask_is(whole));
    });
  }
#endif
}

void every_turn_is_taken_once_whoever_helps() {
  for (int round = 0; round < 3000; ++round) {
    std::vector<int> runs(round % 50);
    parallel_turns(std::ssize(runs), 1, [&](int64_t begin, Turns& turns) {
      for (const int64_t turn : turns) {
        std::atomic<int64_t> inner = 0;
        with_help(3, [&](Turns& own) {
          for (const int64_t number : own) inner += number;
        });
        runs[begin + turn] += inner == 3;
      }
    });
    CHECK(std::count(runs.begin(), runs.end(), 1) == std::ssize(runs));
  }
}

void a_helpers_exception_reaches_the_caller() {
  if (sanitizers::exposing_races()) return;  // Nobody spins then, so nobody helps.
  for (bool helped = false; !helped;) {
    try {
      parallel_for(thread_count(), 1, [](int64_t part, int64_t) {
        if (part > 0) return;
        with_help(50, [owner = std::this_thread::get_id()](Turns& turns) {
          for ([[maybe_unused]] const int64_t turn : turns) {
            if (std::this_thread::get_id() != owner) throw std::out_of_range("from a helper");
            usleep(10);
          }
        });
      });
    } catch (const std::out_of_range&) {
      helped = true;
    }
  }
}

void a_nested_call_runs_inline() {
  on_all_threads([] { CHECK((ranges_of(100, 1) == Ranges{{0, 100}})); });
}

void concurrent_callers_get_the_same_ranges() {
  const Ranges expected = ranges_of(1000, 1);
  std::vector<std::thread> callers;
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([&] {
      for (int round = 0; round < 500; ++round) CHECK(ranges_of(1000, 1) == expected);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

void a_workers_exception_reaches_the_caller() {
  const auto caller = std::this_thread::get_id();
  std::string message;
  try {
    on_all_threads([&] {
      if (std::this_thread::get_id() != caller) throw std::out_of_range("from a worker");
    });
  } catch (const std::out_of_range& error) {
    message = error.what();
  }
  CHECK(message == "from a worker");
  CHECK(std::ssize(ranges_of(100, 1)) == thread_count());
}

void workers_use_the_callers_rounding_mode() {
  on_all_threads([] {});
  std::fesetround(FE_UPWARD);
  on_all_threads([] {
    volatile float one = 1, tiny = 1e-20f;
    CHECK(one + tiny > 1);
  });
}

// No other thread starts or allocates during a fork, or AddressSanitizer may leave its heap locked in the child.
void a_forked_child_gets_workers_of_its_own() {
  std::atomic<bool> started = false, stop = false;
  std::thread busy([&] {
    on_all_threads([] {});
    for (started = true; !stop;) parallel_for(100, 1, [](int64_t, int64_t) { std::this_thread::yield(); });
  });
  while (!started) std::this_thread::yield();
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      on_all_threads([] {});
      std::_Exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  stop = true;
  busy.join();
}

}  // namespace

int main(int, char** arguments) {
  const Scenarios scenarios = {
      SCENARIO(ranges_cover_the_work_once_and_respect_the_grain),
      SCENARIO(every_task_runs_once_with_more_threads_than_cores),
      SCENARIO(sleeping_workers_wake_for_the_next_job),
      SCENARIO(a_thread_is_moved_without_being_pinned),
      SCENARIO(every_turn_is_taken_once_whoever_helps),
      SCENARIO(a_helpers_exception_reaches_the_caller),
      SCENARIO(a_nested_call_runs_inline),
      SCENARIO(concurrent_callers_get_the_same_ranges),
      SCENARIO(a_workers_exception_reaches_the_caller),
      SCENARIO(workers_use_the_callers_rounding_mode),
      SCENARIO(a_forked_child_gets_workers_of_its_own),
  };
  run_scenario(arguments[1], scenarios);
}
