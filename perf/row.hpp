#pragma once

#include <cstdint>

#include "perf/statistics.hpp"

namespace adverb::perf {

/// The result for one size. The client measures it, and sends it to the server as it is.
struct Row {
  [[nodiscard]] double messages_per_s() const { return static_cast<double>(iterations) / seconds; }
  [[nodiscard]] double mib_per_s() const {
    return messages_per_s() * static_cast<double>(bytes) / (1 << 20);
  }

  std::uint64_t bytes = 0;
  std::uint64_t iterations = 0;
  double seconds = 0;
  Latency latency;
  std::int32_t protocol = 0;  ///< The ADV_PROTOCOL_* that most operations took.
  std::uint32_t depth = 0;
};

}  // namespace adverb::perf
