#pragma once

#include <chrono>

namespace adverb::os {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Deadline = Clock::time_point;

inline constexpr Deadline kNever = Deadline::max();

/// A negative or overlong time-out never expires.
[[nodiscard]] inline Deadline deadline_after(Duration timeout) {
  if (timeout < Duration::zero()) {
    return kNever;
  }
  const Deadline now = Clock::now();
  return timeout >= kNever - now ? kNever : now + timeout;
}

}  // namespace adverb::os
