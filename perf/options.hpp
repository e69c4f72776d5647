#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "perf/gpu.hpp"
#include "perf/text.hpp"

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

/// A command line, checked and with its defaults filled in.
struct Options {
  /// The most operations that would be in flight, if memory were no limit.
  [[nodiscard]] std::uint64_t most_in_flight() const {
    return duration || depth < iterations ? depth : iterations;
  }

  Test test{};
  std::vector<std::uint64_t> sizes;
  std::uint64_t iterations = 0;
  std::optional<std::chrono::duration<double>> duration;  ///< Takes the place of `iterations`.
  std::uint64_t depth = 1;
  bool compare_swap = false;
  bool check = false;
  bool json = false;

  std::optional<int> gpu;  ///< Holds this side's buffers, in place of the host.
  GpuMemory gpu_memory = GpuMemory::kDevice;
  bool dmabuf = false;

  std::string host;  ///< Empty for the server.
  std::uint16_t port = 0;
  bool local = false;
  std::optional<std::array<int, 2>> cpus;  ///< The server's, then the client's.

  /// Names and values that override the ADVERB_* variables. The library checks them.
  std::vector<std::pair<std::string, std::string>> settings;
  std::optional<std::string> device_port;
  bool mtu_given = false;
};

/// Parses what follows the test's name, without calling the library. Returns nothing if it was
/// asked for help, which it has printed. Throws UsageError.
[[nodiscard]] std::optional<Options> parse_options(const Test& test,
                                                   std::span<const char* const> arguments);

}  // namespace adverb::perf
