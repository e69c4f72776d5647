#pragma once

#include <cstdint>

#include "os/clock.hpp"

namespace adverb::os {

/// Decides what a waiter does after each empty poll: spin, yield or sleep.
///
/// With a core to itself it spins, and yields ever more rarely. Among other waiters it yields at
/// once, since the peer may need this core. Among programs that compute it sleeps, since a yield
/// would cost a whole time slice while a sleeper is woken ahead of them.
class Spinner {
 public:
  /// Something happened, or a new wait begins.
  void reset() noexcept {
    polls_ = 0;
    idle_since_ = kNever;
  }

  /// Returns false when it is time to sleep.
  [[nodiscard]] bool pause() noexcept {
    return (++polls_ % kPollsPerLook != 0 && spin_ != Duration::zero()) || look_up();
  }

 private:
  // Reading the clock costs as much as several polls of shared memory.
  static constexpr std::uint32_t kPollsPerLook = 32;
  // Longer than a round trip on any fast network. It is a time and not a count of polls, since
  // those of sockets are so slow that a waiter would look like a program that computes.
  static constexpr std::chrono::microseconds kFirstSpin{20};

  bool look_up() noexcept;
  void adapt(bool crowded) noexcept;

  std::uint32_t polls_ = 0;
  std::uint32_t yields_ = 0;    // In the current sample.
  long switches_ = 0;           // Before it.
  Duration spin_ = kFirstSpin;  // Between yields.
  Deadline idle_since_ = kNever;
  Deadline spin_until_;
  Deadline no_yield_until_;
};

}  // namespace adverb::os
