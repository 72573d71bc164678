// The thread pool. How work is cut depends only on its size and on the thread count, never on timing, so a kernel that
// keeps one partial result per range gives the same bits on every run.
#pragma once

#include <atomic>
#include <cstdint>

namespace danlu {

// At first: OMP_NUM_THREADS if it is set, else the processors that the affinity mask and the cgroup quota allow.
int thread_count();
void set_thread_count(int count);

// The numbers in [0, count), each of which is handed out once.
class Turns {
 public:
  explicit Turns(int64_t count, bool shared = false) : count_(count), shared_(shared) {}

  struct Taker {
    Turns& turns;
    int64_t turn;

    int64_t operator*() const { return turn; }
    void operator++() { turn = turns.shared_ ? turns.next_.fetch_add(1, std::memory_order_relaxed) : turn + 1; }
    bool operator!=(int64_t count) const { return turn < count; }
  };

  Taker begin() { return {*this, shared_ ? next_.fetch_add(1, std::memory_order_relaxed) : 0}; }
  int64_t end() const { return count_; }

 private:
  std::atomic<int64_t> next_ = 0;
  int64_t count_;
  bool shared_;
};

namespace pool {

// A callable without its type, which keeps the pool out of every kernel's object file.
struct Body {
  void (*call)(void* context, int64_t begin, int64_t end);
  void* context;
};

void run_ranges(int64_t n, int64_t grain, Body body);
void run_tasks(int64_t n, Body body);
void run_with_help(int64_t n, void (*call)(void* context, Turns& turns), void* context);

}  // namespace pool

// Calls f(begin, end) on at most thread_count() ranges that cover [0, n), each of at least `grain` items. Inside
// another parallel call there is one range. The first exception reaches the caller once all ranges have ended.
template <class F>
void parallel_for(int64_t n, int64_t grain, F f) {
  // Small work takes the same door, so that the compiler emits the loop once.
  pool::run_ranges(n, grain,
                   {[](void* context, int64_t begin, int64_t end) { (*static_cast<F*>(context))(begin, end); }, &f});
}

// Calls f(task) for each task in [0, n); a thread takes the next one whenever it is free.
template <class F>
void parallel_tasks(int64_t n, F f) {
  pool::run_tasks(n, {[](void* context, int64_t task, int64_t) { (*static_cast<F*>(context))(task); }, &f});
}

// Calls f(turns), which loops over `turns` once. Inside a parallel call, a thread that has run out of work
// may call it too, so that a slow core does not hold up a fast one. A turn's result must not depend on who takes it.
template <class F>
void with_help(int64_t n, F f) {
  pool::run_with_help(n, [](void* context, Turns& turns) { (*static_cast<F*>(context))(turns); }, &f);
}

// `parallel_for` with help in each range, as f(begin, turns): the items are `begin + turn`.
template <class F>
void parallel_turns(int64_t n, int64_t grain, F f) {
  parallel_for(n, grain,
               [&](int64_t begin, int64_t end) { with_help(end - begin, [&](Turns& turns) { f(begin, turns); }); });
}

}  // namespace danlu
