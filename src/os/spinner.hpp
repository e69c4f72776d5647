#pragma once

#include <cstdint>

#include "os/clock.hpp"

namespace adverb::os {

/// Decides what a waiter does after each empty poll: spin, yield or sleep.
///
/// With a core to itself it spins. Among other waiters it yields at once, since the peer may need
/// this core. Among programs that compute it sleeps, since a yield would cost a whole time slice
/// while a sleeper is woken ahead of them.
class Spinner {
 public:
  /// Something happened, or a new wait begins.
  void reset() noexcept {
    polls_ = 0;
    idle_since_ = kNever;
  }

  /// Returns false when it is time to sleep.
  [[nodiscard]] bool pause() noexcept {
    if (++polls_ % kPollsPerLook != 0 && !crowded_) {
      relax();
      return true;
    }
    return look_up();
  }

 private:
  // Reading the clock costs as much as a poll of shared memory.
  static constexpr std::uint32_t kPollsPerLook = 16;

  static void relax() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  bool look_up() noexcept;

  std::uint32_t polls_ = 0;
  bool crowded_ = false;
  std::uint32_t yields_ = 0;
  long switches_ = 0;
  Deadline idle_since_ = kNever;
  Deadline spin_until_;
  Deadline no_yield_until_;
};

}  // namespace adverb::os
