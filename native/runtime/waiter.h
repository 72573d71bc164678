// How the pool's threads wait, and the few instructions that they need for it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "runtime/sanitizers.h"

namespace danlu::pool {

using namespace std::chrono_literals;

// Long enough to bridge the Python between two kernels. After the first stretch, spinning gives way to other threads.
inline constexpr auto kSpinAlone = 20us;
inline constexpr auto kSpinInAll = 400us;
// Within a program, another kernel is sure to come.
inline constexpr auto kSpinInProgram = 20000us;

inline std::atomic<int> programs_running = 0;

// The floating-point control register holds the rounding and denormal modes. Workers adopt the caller's.
#if defined(__x86_64__)
inline void relax() { __builtin_ia32_pause(); }
inline uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
inline void relax() { __asm__ volatile("isb"); }
inline uint64_t float_mode() {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "danlu runs on x86-64 and 64-bit Arm"
#endif

// Where one thread waits for a condition on atomics: it spins, then yields, then sleeps.
class Waiter {
 public:
  // False if the condition has not come about in that time.
  template <class Condition>
  static bool spin(Condition ready) {
    if (ready()) return true;
    const auto start = std::chrono::steady_clock::now();
    const auto patience = [] {
      if (sanitizers::exposing_races()) return 0us;
      return programs_running > 0 ? kSpinInProgram : kSpinInAll;
    };
    for (auto waited = start - start; waited < patience(); waited = std::chrono::steady_clock::now() - start) {
      for (int i = 0; i < 32; ++i) {
        if (ready()) return true;
        relax();
      }
      if (waited > kSpinAlone) std::this_thread::yield();
    }
    return false;
  }

  template <class Condition>
  void sleep(Condition ready) {
    std::unique_lock lock(mutex_);
    asleep_ = true;
    // One wake-up is enough even if the condition has passed again: a worker that came too late for one job should
    // be spinning when the next arrives.
    if (!ready()) alarm_.wait(lock, [&] { return !asleep_; });
    asleep_ = false;
  }

  // Call after making the condition true.
  void wake() {
    if (!asleep_) return;
    {
      std::lock_guard lock(mutex_);
      asleep_ = false;
    }
    alarm_.notify_one();
  }

 private:
  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable alarm_;
};

}  // namespace danlu::pool
