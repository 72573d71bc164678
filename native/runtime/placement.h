// Keeps two threads of the pool off one processor.
//
// Linux often wakes a thread on its waker's processor although another is idle, above all in a virtual machine, and
// takes some ten milliseconds to part them. No thread is pinned: a mask is narrowed for a moment and then put back.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

namespace danlu {

#if defined(__linux__)

inline int current_processor() { return sched_getcpu(); }

// While this lives, a worker cannot be on `processor`. It does nothing unless each of `team` threads can have its own.
class KeptOff {
 public:
  KeptOff(pthread_t thread, int processor, int team) : thread_(thread), processor_(processor) {
    if (processor < 0 || processor >= CPU_SETSIZE || !read(whole_) || CPU_COUNT(&whole_) < team) return;
    if (!CPU_ISSET(processor, &whole_)) return;
    was_allowed_ = process_may_use(processor);
    narrow_ = whole_;
    CPU_CLR(processor, &narrow_);
    narrowed_ = pthread_setaffinity_np(thread_, sizeof narrow_, &narrow_) == 0;
  }

  // A mask that somebody else has set meanwhile stays. If it equals ours, it shows only in the process's own.
  ~KeptOff() {
    cpu_set_t now;
    if (!narrowed_ || !read(now) || !CPU_EQUAL(&now, &narrow_)) return;
    if (was_allowed_ && !process_may_use(processor_)) return;
    pthread_setaffinity_np(thread_, sizeof whole_, &whole_);
  }

  KeptOff(const KeptOff&) = delete;

 private:
  bool read(cpu_set_t& mask) const { return pthread_getaffinity_np(thread_, sizeof mask, &mask) == 0; }

  static bool process_may_use(int processor) {
    cpu_set_t mask;
    return sched_getaffinity(getpid(), sizeof mask, &mask) == 0 && CPU_ISSET(processor, &mask);
  }

  pthread_t thread_;
  int processor_;
  cpu_set_t whole_, narrow_;
  bool narrowed_ = false, was_allowed_ = false;
};

#else

inline int current_processor() { return -1; }

struct KeptOff {
  KeptOff(pthread_t, int, int) {}
};

#endif

}  // namespace danlu
