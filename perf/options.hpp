#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perf/command_line.hpp"
#include "perf/gpu.hpp"
#include "perf/tests.hpp"
#include "perf/text.hpp"

namespace adverb::perf {

using Seconds = std::chrono::duration<double>;

/// What goes to standard output.
enum class Output { kTable, kJson, kBandwidth, kMessageRate, kLatency };

/// An option's value for one of the library's settings, which the library checks.
struct Override {
  std::string option;
  std::string setting;
  std::string value;
};

/// A command line, checked and with its defaults filled in.
struct Options {
  /// Only verbs has queue pairs for -q to count.
  [[nodiscard]] std::uint64_t connections_on(std::string_view transport) const {
    return transport == "verbs" ? connections : 1;
  }
  /// The most operations that would be in flight, if memory were no limit.
  [[nodiscard]] std::uint64_t most_in_flight() const {
    return connections * (duration || depth < iterations ? depth : iterations);
  }

  Test test{};
  std::vector<std::uint64_t> sizes;
  std::uint64_t connections = 1;
  // These three are for each connection.
  std::uint64_t iterations = 0;
  std::uint64_t depth = 1;
  std::uint64_t receive_depth = 0;
  std::optional<Seconds> duration;  ///< Takes the place of `iterations`.
  Seconds margin{};                 ///< What is not counted at each end of `duration`.
  bool endless = false;             ///< A row for each `duration`, until it is interrupted.
  bool bidirectional = false;
  bool full_warm_up = false;
  bool peak = false;
  bool compare_swap = false;
  bool check = false;

  Output output = Output::kTable;
  bool gigabits = false;
  std::optional<std::string> json_file;
  std::optional<std::string> plot_file;

  std::optional<int> gpu;  ///< Holds this side's buffers, in place of the host.
  GpuMemory gpu_memory = GpuMemory::kDevice;

  std::string host;  ///< Empty for the server.
  std::uint16_t port = 0;
  bool ipv6_address = false;
  bool local = false;
  std::optional<std::array<int, 2>> cpus;  ///< The server's, then the client's.

  std::vector<Override> settings;
  std::optional<std::string> device_port;
  std::vector<std::string> verbs_only;  ///< The options given that no other transport heeds.
  std::vector<std::string> notes;       ///< Sentences on options that this run does not heed.
};

/// The margin that perftest takes without -f: a quarter, in whole seconds.
[[nodiscard]] Seconds default_margin(Seconds duration);

/// Calls neither the library nor the file system. Throws UsageError.
[[nodiscard]] Options read_options(const Test& test, const CommandLine& line);

// The parts of it that `adverb coll` shares.
[[nodiscard]] std::uint64_t read_count(const CommandLine& line, const std::string& name,
                                       std::uint64_t fallback, std::uint64_t least,
                                       std::uint64_t most);
[[nodiscard]] GpuMemory read_gpu_memory(const CommandLine& line);
void read_gpu(const CommandLine& line, Options& options);
void read_settings(const CommandLine& line, Options& options);

}  // namespace adverb::perf
