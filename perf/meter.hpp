#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

#include "adverb/adverb.h"
#include "perf/buffers.hpp"
#include "perf/row.hpp"
#include "perf/ticks.hpp"

namespace adverb::perf {

enum class Phase { kWarmUp, kMeasure };
inline constexpr std::array kPhases{Phase::kWarmUp, Phase::kMeasure};

/// Says how long each phase goes on, and measures the last.
class Meter {
 public:
  Meter(const Options& options, const Layout& layout) : options_(options), layout_(layout) {}

  /// Starts the clock. It is quick, so that the peer stays warm.
  void start(Phase phase);

  /// Counts one more operation, unless the phase is over. There is always a first one.
  [[nodiscard]] bool next() {
    if (count_ == limit_ ||
        (deadline_ && count_ != 0 && (count_ & clock_mask_) == 0 && Clock::now() >= *deadline_)) {
      limit_ = count_;
      return false;
    }
    ++count_;
    return true;
  }

  /// Takes the time since the last lap or skip as a sample of latency.
  void lap() {
    const std::uint64_t now = ticks_.now();
    if (phase_ == Phase::kMeasure) {
      // Another core's counter may lag.
      samples_.add(now - std::min(last_, now));
    }
    last_ = now;
  }
  void skip() { last_ = ticks_.now(); }

  void note(const adv_result& result) { ++protocols_[result.protocol % protocols_.size()]; }

  /// Stops the clock.
  [[nodiscard]] Row finish() const;

 private:
  using Clock = std::chrono::steady_clock;

  const Options& options_;
  const Layout& layout_;
  Phase phase_{};
  std::uint64_t count_ = 0;
  std::uint64_t limit_ = 0;
  std::uint64_t clock_mask_ = 0;
  // Room for the ADV_PROTOCOL_* of later versions.
  std::array<std::uint64_t, 16> protocols_{};
  Samples samples_;
  Clock::time_point start_;
  Ticks ticks_;
  std::uint64_t last_ = 0;
  std::optional<Clock::time_point> deadline_;
};

}  // namespace adverb::perf
