#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/mesh/orders.hpp"

namespace adverb::tools::mesh {

/// A trial gets this many time-outs: one to connect, and the rest to measure.
inline constexpr int kTimeoutsInATrial = 2;

/// One end of a trial, in a context of its own and on the public API. Each end in turn sends a
/// checked message, times round trips and then bursts. What goes wrong is in the outcome.
class Attempt {
 public:
  /// Without a `port`, it connects as a job would.
  Attempt(const std::string& port, std::chrono::milliseconds timeout);

  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

  /// Gives the outcome an address.
  void listen();
  /// Both run the trial. The listener gives up once `abandoned` says so.
  void accept(std::function<bool()> abandoned);
  void dial(const std::string& address);

 private:
  void guard(const std::function<void()>& work);
  template <class AnyRequest>
  Result await(AnyRequest& request);
  void meet(EndpointRequest request);
  void drive();
  void serve();
  std::chrono::duration<double> burst(std::uint64_t bytes);

  Outcome outcome_;
  std::chrono::milliseconds timeout_;
  Clock::time_point deadline_;
  std::function<bool()> abandoned_;
  std::vector<std::byte> memory_;
  std::optional<Context> context_;
  std::optional<Engine> engine_;
  Region region_;
  Listener listener_;
  Endpoint peer_;
};

}  // namespace adverb::tools::mesh
