// What rank 0 and the other ranks tell each other. A rank greets, then answers each order.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "adverb/group.hpp"

namespace adverb::tools::mesh {

using Clock = std::chrono::steady_clock;

/// The start of a rank's first words. Change the number whenever any message changes.
inline constexpr std::string_view kMeshGreeting = "adverb doctor mesh 1";

inline constexpr Tag kOrderTag = 1;
inline constexpr Tag kAnswerTag = 2;

enum class Order : std::uint8_t {
  kExamine,  ///< The answer has the host's summary and report.
  kListen,   ///< With a port. The answer has an address; the trial then starts.
  kDial,     ///< With a port and that address. The answer is an Outcome.
  kCollect,  ///< The dialler is done. The answer is the listener's Outcome.
  kEnd,      ///< With the exit status.
};

/// Every message is a list of texts.
using Fields = std::vector<std::string>;

[[nodiscard]] std::string pack(const Fields& fields);
/// Throws std::runtime_error unless `bytes` has `count` fields.
[[nodiscard]] Fields unpack(std::string bytes, std::size_t count);

struct Instruction {
  [[nodiscard]] std::string bytes() const;
  [[nodiscard]] static Instruction from(std::string bytes);

  Order order = Order::kEnd;
  std::string port = {};
  std::string text = {};
};

/// One end's view of a trial.
struct Outcome {
  [[nodiscard]] std::string bytes() const;
  /// Its text is safe to print.
  [[nodiscard]] static Outcome from(std::string bytes);

  std::string failure;
  bool echo = false;  ///< The failure is only that the peer has given up.
  std::string address;
  std::string transport;
  std::string refused;
  bool tcp_demanded = false;
  double latency = 0;
  double megabits = 0;
};

/// Throws an Error if `request` fails or outlasts `deadline`, and Interrupted.
Result await_until(Request& request, Clock::time_point deadline);

/// An error of several lines, as one.
[[nodiscard]] std::string one_line(std::string_view text);

}  // namespace adverb::tools::mesh
