#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "adverb/adverb.h"
#include "perf/round.hpp"
#include "perf/row.hpp"
#include "perf/ticks.hpp"

namespace adverb::perf {

enum class Phase { kWarmUp, kMeasure };
inline constexpr std::array kPhases{Phase::kWarmUp, Phase::kMeasure};

/// Says how long each phase goes on, and measures the last.
class Meter {
 public:
  explicit Meter(const Round& round);

  /// Starts the clock. It is quick, so that the peer stays warm.
  void start(Phase phase);

  /// Counts one more operation, unless the phase is over. There is always a first one. Throws if
  /// the process has been interrupted.
  [[nodiscard]] bool next() {
    if (count_ == checkpoint_) [[unlikely]] {
      if (!look_up()) {
        return false;
      }
    }
    ++count_;
    return true;
  }

  /// Takes the time since the last lap or skip as a sample of latency.
  void lap() {
    const std::uint64_t now = ticks_.now();
    if (sampling_) {
      // Another core's counter may lag.
      samples_.add(now - std::min(last_, now));
    }
    last_ = now;
  }
  void skip() { last_ = ticks_.now(); }

  /// Each operation's end must be noted.
  void note(const adv_result& result) { ++protocols_[result.protocol % protocols_.size()]; }

  /// Stops the clock.
  [[nodiscard]] Row finish();

 private:
  using Clock = std::chrono::steady_clock;

  /// All that is not needed for every operation. Both return false when the phase is over.
  [[nodiscard]] bool look_up();
  [[nodiscard]] bool keep_time();
  [[nodiscard]] Stamp stamp() const;

  Session& session_;
  const Options& options_;
  const Layout& layout_;
  std::uint64_t stride_;  ///< Operations between checkpoints.
  Phase phase_{};
  bool sampling_ = false;
  std::uint64_t count_ = 0;
  std::uint64_t checkpoint_ = 0;
  std::uint64_t limit_ = 0;
  // Room for the ADV_PROTOCOL_* of later versions.
  std::array<std::uint64_t, 16> protocols_{};
  Samples samples_;
  Clock::time_point start_;
  Ticks ticks_;
  std::uint64_t last_ = 0;
  std::vector<Stamp> stamps_;  ///< For the peak.
  // Where the margins end and begin.
  std::optional<Stamp> opened_;
  std::optional<Stamp> closed_;
};

}  // namespace adverb::perf
