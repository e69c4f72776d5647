#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "adverb/engine.hpp"
#include "tests/conformance/space.hpp"

namespace adverb::conformance {

using Settings = std::vector<std::pair<std::string, std::string>>;

/// What a case needs beyond the target's defaults.
struct Setup {
  Settings settings;
  Mode mode = Mode::kPolled;
  std::uint64_t memlock = 0;      ///< If not 0, the sides are unprivileged and have this limit.
  std::uint32_t max_message = 0;  ///< If not 0, the model's max_msg_sz.
  bool card_checks_keys = false;  ///< The case shows the card a revoked key on purpose.
  bool late_space = false;  ///< The target's Space loads its driver only when it is first used.
};

/// The modelled devices of one case: one for each side.
class Devices {
 public:
  virtual ~Devices() = default;

  [[nodiscard]] virtual std::string name(int side) const = 0;
  virtual void pause(int side, bool paused) = 0;
  virtual void kill(int side) = 0;
  /// Fails the case for a broken rule, a send that found no receive, or a leak.
  virtual void check() = 0;
};

/// Where the sides of a case run.
enum class Place { kThreads, kProcesses, kLab, kTwoGuests };

/// One link, set up in one way.
struct Target {
  std::string name;
  std::string transport;
  Place place = Place::kProcesses;
  Settings settings;
  bool zero_copy = true;  ///< A rendezvous goes straight between the buffers.
  bool atomics = false;   ///< The card carries out atomic operations.
  std::function<std::unique_ptr<Devices>(const Setup&, int sides)> make_devices;
  /// For each process of a case. Without it, buffers are on the heap.
  std::function<std::unique_ptr<Space>(const Setup&)> make_space;

  [[nodiscard]] bool verbs() const { return transport == "verbs"; }
  [[nodiscard]] bool model() const { return place == Place::kThreads; }
  [[nodiscard]] bool lab() const { return place == Place::kLab || place == Place::kTwoGuests; }
  [[nodiscard]] bool one_host() const { return place != Place::kTwoGuests; }
  /// No rendezvous can finish while one side is in Side::stall.
  [[nodiscard]] bool stallable() const { return model() || !zero_copy || transport == "tcp"; }
};

/// The targets of this program.
[[nodiscard]] std::vector<Target> targets();
/// The one that the command line chose.
[[nodiscard]] const Target& target();

/// A count or a size that suits the target: the lab is some hundred times slower than the host.
[[nodiscard]] inline std::size_t scaled(std::size_t native, std::size_t lab) {
  return target().lab() ? lab : native;
}

}  // namespace adverb::conformance
