#pragma once

#include <array>
#include <string_view>

namespace adverb::perf {

enum class Verb { kSend, kWrite, kRead, kAtomic };

/// One measuring command.
struct Test {
  std::string_view name;
  Verb verb;
  bool latency;
  std::string_view summary;

  /// Both sides send in turn, so a sample is half a round trip.
  [[nodiscard]] constexpr bool ping_pong() const {
    return latency && (verb == Verb::kSend || verb == Verb::kWrite);
  }
};

inline constexpr std::array<Test, 8> kTests{{
    {"send_lat", Verb::kSend, true, "Latency of tagged messages"},
    {"send_bw", Verb::kSend, false, "Bandwidth of tagged messages"},
    {"write_lat", Verb::kWrite, true, "Latency of one-sided writes with notification"},
    {"write_bw", Verb::kWrite, false, "Bandwidth of one-sided writes"},
    {"read_lat", Verb::kRead, true, "Latency of one-sided reads"},
    {"read_bw", Verb::kRead, false, "Bandwidth of one-sided reads"},
    {"atomic_lat", Verb::kAtomic, true, "Latency of atomic operations"},
    {"atomic_bw", Verb::kAtomic, false, "Rate of atomic operations"},
}};

}  // namespace adverb::perf
