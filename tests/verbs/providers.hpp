#pragma once

#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <string>

#include "link/transport.hpp"
#include "tests/link/harness.hpp"
#include "verbs/provider.hpp"

namespace adverb::link::test {

using BothOptions = std::array<verbs::Options, 2>;

/// A provider for each side.
class Providers : public Factory {
 public:
  explicit Providers(BothOptions options) : options_(std::move(options)) {}

  std::shared_ptr<Transport> make_transport(int side, std::shared_ptr<os::Poller> poller,
                                            boost::asio::io_context& control) override {
    providers_.at(side) = std::make_unique<verbs::Provider>(options_.at(side), control, os::Log{});
    return provider(side).make_transport(std::move(poller));
  }
  void release_control() override { providers_ = {}; }

  [[nodiscard]] verbs::Provider& provider(int side) { return *providers_.at(side); }

 private:
  BothOptions options_;
  std::array<std::unique_ptr<verbs::Provider>, 2> providers_;
};

[[nodiscard]] inline testing::AssertionResult contains(const std::string& text,
                                                       const std::string& part) {
  return testing::AssertionResult(text.find(part) != std::string::npos)
         << '"' << text << "\" should contain \"" << part << '"';
}

/// The message of the error that `action` throws, or nothing.
template <class Action>
[[nodiscard]] std::string error_of(Action action) {
  try {
    std::ignore = action();
  } catch (const os::Error& error) {
    return error.message();
  }
  return {};
}

/// Sends a frame of the largest size each way, and checks both.
inline void expect_round_trip(Harness& harness, const Pair& pair) {
  for (const auto& [from, to] : {pair, Pair{pair.b, pair.a}}) {
    const Bytes frame = pattern(from.traits().frame_bytes, from.sent);
    harness.send(from, to, frame);
    harness.deliver(from, to);
    EXPECT_TRUE(to.frames.back() == frame);
  }
}

/// Uses every credit while the receiver does not poll, so that a missing buffer stalls the sender.
inline void expect_room_for_all_credits(Harness& harness, const Pair& pair) {
  const auto [from, to] = pair;
  const std::size_t credits = std::size_t{to.traits().floor} + to.traits().pool_frames;
  const auto poll_sender = [&end = from](const char* what, const std::function<bool()>& done) {
    spin_until(what, [&] {
      end.side.poll();
      return end.link->flush() && done();
    });
  };
  for (std::size_t count = 0; count < credits; ++count) {
    poll_sender("room", [&end = from] { return end.try_queue(pattern(8, end.sent)); });
  }
  poll_sender("every frame to find a buffer", [&end = from] { return end.link->drained(); });
  harness.deliver(from, to);
}

}  // namespace adverb::link::test
