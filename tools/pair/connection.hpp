#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "tools/pair/meeting.hpp"
#include "tools/pair/trial.hpp"
#include "tools/pair/wire.hpp"

namespace adverb::tools {

/// One side of a verbs endpoint between one pair of ports. Both sides make the same calls, and get
/// the same results. Once a step has failed, later ones do nothing. Only trouble with the meeting
/// itself is thrown.
class Connection {
 public:
  /// Connects from `port`. An `mtu` of 0 leaves it to the settings.
  Connection(Talk& talk, const PortSummary& port, std::uint32_t mtu);

  /// Trades checked messages of growing sizes. Returns the largest that went both ways.
  std::uint32_t sweep();
  /// Has `writer` write for about `time`, and checks what landed. Returns Mb/s, or 0.
  double load(Side writer, std::chrono::milliseconds time);

  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }

 private:
  /// Does this side's `work`, then tells the peer how it ended. False if either side failed.
  bool step(Stage stage, const std::function<void(Note&)>& work);
  template <class AnyRequest>
  void await(AnyRequest& request);
  void open(const PortSummary& port, std::uint32_t mtu, Note& note);
  void connect();
  void write(const RemoteKey& key, std::span<const std::byte> source, const Options& options,
             std::chrono::milliseconds time, Note& note);

  Talk& talk_;
  Side side_;
  std::optional<Context> context_;
  std::optional<Engine> engine_;
  Listener listener_;
  Endpoint peer_;
  Both<Note> notes_;  ///< Of the last step.
  std::chrono::steady_clock::time_point deadline_;
  std::optional<Failure> failure_;
};

}  // namespace adverb::tools
