#pragma once

#include <array>

#include "tests/collective/job.hpp"

namespace adverb::test {

/// Two ranks whose engines one thread drives, so that a test decides what happens first.
struct Pair {
  [[nodiscard]] Group group(int rank, const std::string& name = "") const {
    return {engines.at(rank), addresses, {.name = name}};
  }
  void replace_engine(int rank) {
    engines.at(rank) = Engine();
    addresses.at(rank) = Group::address(engines[rank]);
  }
  /// Drives both engines until the request has ended.
  void serve(Request& request) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!request.test()) {
      if (std::chrono::steady_clock::now() > deadline) {
        throw std::runtime_error("a request has not ended within a minute");
      }
      engines[0].progress();
      engines[1].progress();
    }
  }
  /// The same. Throws unless the request ends well.
  void finish(Request request) const {
    serve(request);
    request.wait();
  }
  /// Sends one number, and waits for the send to end.
  void send(const Group& from, int to, Tag tag, int value) const {
    finish(from.send(to, tag, std::span(&value, 1)));
  }

  std::array<Engine, 2> engines;
  std::array<std::string, 2> addresses{Group::address(engines[0]), Group::address(engines[1])};
};

}  // namespace adverb::test
