#pragma once

#include "bootstrap/service.hpp"
#include "os/clock.hpp"

namespace adverb::bootstrap {

/// The time that a connect has left. Time for which this process was stopped does not count. A stop
/// shows as a gap between two calls of `expired`, so a waiter must wake by `next_check`.
class Countdown {
 public:
  explicit Countdown(os::Duration timeout, Patience patience = Patience::kTimeout);

  [[nodiscard]] os::Deadline deadline() const noexcept { return deadline_; }
  [[nodiscard]] os::Deadline next_check() const noexcept;
  /// With Patience::kWhileAlive, the time starts anew while the caller is `connected`: it has a TCP
  /// connection to the peer, which keepalive would end if the peer's kernel fell silent.
  [[nodiscard]] bool expired(bool connected);

  [[nodiscard]] bool is_patient() const noexcept { return patience_ == Patience::kWhileAlive; }
  /// Leaves at least half of the time-out, for another attempt.
  void extend();
  /// True if there is time for another attempt, and since the last call this side was stopped or
  /// has waited for a stopped peer.
  [[nodiscard]] bool restart_after_stop();

 private:
  void discount_own_stop(os::Deadline now);

  os::Duration timeout_;
  Patience patience_;
  os::Duration interval_;
  os::Deadline checked_;
  os::Deadline deadline_;
  bool saw_stop_ = false;
};

}  // namespace adverb::bootstrap
