// A job has parts. The caller offers part i to worker i, so that a range meets the same cache each time, and runs part
// 0 itself. Whoever is done then takes the parts that are still on offer: nobody waits for a worker that is asleep or
// has lost its core, only for one that has already started. A thread that has nothing left helps at another's desk.
//
// ThreadSanitizer sees a race only between parts that ran on different threads. To expose races, even small work is
// cut, every part stays with its worker, tasks are dealt out in turn, and nobody spins.
#include "runtime/threads.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/desk.h"
#include "runtime/executor.h"
#include "runtime/placement.h"
#include "runtime/processors.h"
#include "runtime/sanitizers.h"

namespace danlu {
namespace {

using namespace pool;

// Between two attempts to move a worker that seems to be waiting for the caller's processor.
constexpr auto kBetweenMoves = 250us;

// Of the part that this thread runs for the pool, unless a loop is on it already.
thread_local Desk* free_desk = nullptr;

struct Job {
  pool::Body body;
  int64_t n;
  int parts;
  bool dynamic;
  uint64_t mode = float_mode();
  std::exception_ptr error = nullptr;
  std::atomic<bool> failed = false;
  alignas(64) std::atomic<int64_t> next_task = 0;

  int64_t boundary(int part) const { return part * (n / parts) + std::min<int64_t>(part, n % parts); }

  void run(int part) noexcept {
    inside_job = true;
    try {
      if (!dynamic) {
        body.call(body.context, boundary(part), boundary(part + 1));
      } else if (sanitizers::exposing_races()) {
        for (int64_t task = part; !failed && task < n; task += parts) body.call(body.context, task, task + 1);
      } else {
        for (int64_t task; !failed && (task = next_task++) < n;) body.call(body.context, task, task + 1);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    inside_job = false;
  }
};

class Pool {
 public:
  // False if another thread is using the pool, or if the system refuses the threads.
  bool try_run(Job& job) {
    std::unique_lock lock(in_use_, std::try_to_lock);
    if (!lock || !grow(job.parts - 1)) return false;
    job_ = &job;
    if (job.parts != team_) team_ = job.parts;
    const int here = current_processor();
    if (here != callers_processor_) callers_processor_ = here;
    for (int i = 0; i < job.parts - 1; ++i) workers_[i]->state = State::Offered;
    for (int i = 0; i < job.parts - 1; ++i) workers_[i]->waiter.wake();
    for (int i = 0; i < job.parts - 1; ++i) {
      if (workers_[i]->missed || workers_[i]->processor == here) move_away(*workers_[i], here);
    }
    run_part(job, 0);
    take_offered_parts(job);
    for (int i = 0; i < job.parts - 1; ++i) {
      const auto done = [&] { return workers_[i]->state == State::Idle; };
      while (!done()) {
        if (!Waiter::spin([&] { return done() || help_others(0); })) caller_.sleep(done);
      }
    }
    return true;
  }

 private:
  // A job outlives every worker that is Running, and no other worker looks at it.
  enum class State { Idle, Offered, Running };

  struct alignas(128) Worker {
    std::atomic<State> state = State::Idle;
    std::atomic<int> processor = -1;   // on which it began its last part
    std::atomic<bool> missed = false;  // another thread has had to take its last part
    pthread_t thread;
    std::mutex mask;  // held while its affinity is narrowed
    Waiter waiter;

    bool claim(State next) {
      State expected = State::Offered;
      return state == expected && state.compare_exchange_strong(expected, next);
    }
  };

  void run_part(Job& job, int part) {
    free_desk = &desks_[part];
    job.run(part);
    free_desk = nullptr;
  }

  bool help_others(int own) {
    const int team = team_;
    for (int i = 1; own < team && i < team; ++i) {
      if (desks_[(own + i) % team].help()) return true;
    }
    return false;
  }

  void take_offered_parts(Job& job) {
    if (sanitizers::exposing_races()) return;
    for (int part = job.parts - 1; part > 0; --part) {
      if (!workers_[part - 1]->claim(State::Idle)) continue;
      workers_[part - 1]->missed = true;
      run_part(job, part);
    }
  }

  void move_away(Worker& worker, int here) {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_move_) return;
    next_move_ = now + kBetweenMoves;
    worker.missed = false, worker.processor = -1;
    if (const std::unique_lock lock{worker.mask, std::try_to_lock}) KeptOff(worker.thread, here, thread_count());
  }

  [[noreturn]] void serve(Worker& self, int part) {
    const auto offered = [&] { return self.state == State::Offered; };
    for (;;) {
      if (!Waiter::spin([&] { return offered() || help_others(part); })) {
        const std::lock_guard lock(self.mask);
        const KeptOff apart(pthread_self(), callers_processor_, thread_count());
        self.waiter.sleep(offered);
      }
      if (!self.claim(State::Running)) continue;
      self.processor.store(current_processor(), std::memory_order_relaxed);
      self.missed.store(false, std::memory_order_relaxed);
      set_float_mode(job_->mode);
      run_part(*job_, part);
      take_offered_parts(*job_);
      self.state = State::Idle;
      caller_.wake();
    }
  }

  bool grow(size_t count) {
    if (workers_.size() >= count) return true;
    workers_.reserve(count);
    // Workers inherit a mask without the asynchronous signals, so Ctrl-C and SIGCHLD interrupt Python's threads.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    try {
      while (workers_.size() < count) {
        auto worker = std::make_unique<Worker>();
        std::thread thread(&Pool::serve, this, std::ref(*worker), static_cast<int>(workers_.size()) + 1);
        worker->thread = thread.native_handle();
        thread.detach();
        workers_.push_back(std::move(worker));
      }
    } catch (const std::exception&) {
      // Out of threads: the caller runs every part, and the next job tries again.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return workers_.size() >= count;
  }

  std::mutex in_use_;
  std::vector<std::unique_ptr<Worker>> workers_;
  Job* job_ = nullptr;
  Waiter caller_;
  Desk desks_[kMaxThreads];    // one for each part
  std::atomic<int> team_ = 0;  // the parts of the latest job
  std::atomic<int> callers_processor_ = -1;
  std::chrono::steady_clock::time_point next_move_;
};

// Never destroyed, since its workers run until the process ends. A forked child has none of them, and starts afresh.
Pool* the_pool = new Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  the_pool = new Pool;
  programs_running = 0;
});

std::atomic<int> chosen_count = 0;

void run(Job job) {
  if (!the_pool->try_run(job)) {
    for (int part = 0; part < job.parts; ++part) job.run(part);
  }
  if (job.error) std::rethrow_exception(job.error);
}

int part_count(int64_t most) {
  return most < 2 || inside_job ? 1 : static_cast<int>(std::min<int64_t>(most, thread_count()));
}

}  // namespace

BusyPool::BusyPool() { ++programs_running; }
BusyPool::~BusyPool() { --programs_running; }

int thread_count() {
  if (chosen_count == 0) chosen_count = default_thread_count();
  return chosen_count;
}

void set_thread_count(int count) {
  if (count < 1 || count > kMaxThreads) {
    throw std::runtime_error("set_num_threads: the count must be from 1 to " + std::to_string(kMaxThreads) + ", not " +
                             std::to_string(count) + ".");
  }
  chosen_count = count;
}

void pool::run_ranges(int64_t n, int64_t grain, Body body) {
  if (n <= 0) return;
  if (sanitizers::exposing_races() && grain != INT64_MAX) grain = 1;  // That one says that it must not be cut.
  const int parts = n <= grain ? 1 : part_count(n / std::max<int64_t>(grain, 1));
  if (parts == 1) return body.call(body.context, 0, n);
  run({.body = body, .n = n, .parts = parts, .dynamic = false});
}

void pool::run_tasks(int64_t n, Body body) {
  const int parts = part_count(n);
  if (parts > 1) return run({.body = body, .n = n, .parts = parts, .dynamic = true});
  for (int64_t task = 0; task < n; ++task) body.call(body.context, task, task + 1);
}

void pool::run_with_help(int64_t n, void (*call)(void*, Turns&), void* context) {
  Desk* desk = n > 1 ? std::exchange(free_desk, nullptr) : nullptr;
  alignas(64) Turns turns(n, desk != nullptr);
  if (!desk) return call(context, turns);
  desk->work(turns, call, context);
  free_desk = desk;
}

}  // namespace danlu
