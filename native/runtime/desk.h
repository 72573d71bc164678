// The pool's side of `with_help`.
#pragma once

#include <exception>
#include <utility>

#include "runtime/threads.h"
#include "runtime/waiter.h"

namespace danlu::pool {

inline thread_local bool inside_job = false;

// Where a thread shows the loop that it is in, so that one other can take some of its turns.
class alignas(128) Desk {
 public:
  void work(Turns& turns, void (*call)(void*, Turns&), void* context) {
    turns_ = &turns, call_ = call, context_ = context, mode_ = float_mode();
    state_ = State::Open;
    std::exception_ptr error;
    try {
      call(context, turns);
    } catch (...) {
      error = std::current_exception();
    }
    for (State expected = State::Open; !state_.compare_exchange_strong(expected, State::Closed);
         expected = State::Open) {
      if (expected == State::Closed) break;
      if (!Waiter::spin([&] { return state_ == State::Closed; })) std::this_thread::yield();
    }
    if (const auto helpers = std::exchange(helpers_error_, nullptr); !error) error = helpers;
    if (error) std::rethrow_exception(error);
  }

  // False if there is no loop, or if it has its helper.
  bool help() {
    State expected = State::Open;
    if (state_ != expected || !state_.compare_exchange_strong(expected, State::Helped)) return false;
    set_float_mode(mode_);
    inside_job = true;
    try {
      call_(context_, *turns_);
    } catch (...) {
      helpers_error_ = std::current_exception();
    }
    inside_job = false;
    state_ = State::Closed;
    return true;
  }

 private:
  enum class State { Closed, Open, Helped };

  std::atomic<State> state_ = State::Closed;
  Turns* turns_ = nullptr;
  void (*call_)(void*, Turns&) = nullptr;
  void* context_ = nullptr;
  uint64_t mode_ = 0;
  std::exception_ptr helpers_error_;
};

}  // namespace danlu::pool
