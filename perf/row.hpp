#pragma once

#include <cstdint>

#include "perf/statistics.hpp"

namespace adverb::perf {

/// The result for one size. The client measures it, and sends it to the server as it is.
struct Row {
  /// Of both directions together.
  [[nodiscard]] double messages_per_s() const {
    return static_cast<double>(iterations) / seconds + reverse_per_s;
  }
  /// A rate of messages in MiB/s, or in Gb/s.
  [[nodiscard]] double bandwidth(double per_s, bool gigabits) const {
    return per_s * static_cast<double>(bytes) / (gigabits ? 1e9 / 8 : 1 << 20);
  }

  std::uint64_t bytes = 0;
  std::uint64_t iterations = 0;
  double seconds = 0;
  double reverse_per_s = 0;  ///< With -b, the server's operations in a second.
  double peak_per_s = 0;     ///< 0 if it was not measured.
  Latency latency;
  std::int32_t protocol = 0;  ///< The ADV_PROTOCOL_* that most operations took.
  std::uint32_t depth = 0;
};

}  // namespace adverb::perf
