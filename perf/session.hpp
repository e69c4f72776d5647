#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "adverb/adverb.hpp"
#include "perf/pattern.hpp"

namespace adverb::perf {

/// The tag of what is measured.
inline constexpr Tag kDataTag = 0;

/// The peer's user has stopped it.
class PeerInterrupted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The conversation between the two sides around what is measured, over their first connection.
class Session {
 public:
  /// `count` is where progress is shown from.
  Session(const Engine& engine, Endpoint peer, Side side, std::atomic<std::uint64_t>& count);

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] const Endpoint& peer() const { return connections_.front(); }
  /// In the same order on both sides.
  [[nodiscard]] std::span<const Endpoint> connections() const { return connections_; }
  [[nodiscard]] Side side() const { return side_; }

  /// Throws unless the peer brings the same terms.
  void agree(const std::string& terms);

  /// The client's and the server's part in having `total` connections of one transport.
  void dial_more(const std::string& address, std::uint64_t total);
  void accept_more(const Listener& listener, std::uint64_t total);

  template <class Value>
  void tell(const Value& value) {
    await(peer().send(kTalkTag, std::span(&value, 1)));
  }

  template <class Value>
  Value hear() {
    Value value{};
    if (await(peer().recv(kTalkTag, std::span(&value, 1))).size != sizeof value) {
      fail("the peer is out of step. Run the same version of adverb on both sides.");
    }
    return value;
  }

  /// Gives `mine` and takes the peer's, so neither side goes on before the other has come.
  template <class Value>
  Value trade(const Value& mine) {
    Request sent = peer().send(kTalkTag, std::span(&mine, 1));
    const auto theirs = hear<Value>();
    await(std::move(sent));
    return theirs;
  }

  /// Fails if the process has been interrupted.
  void heed();
  void show_count(std::uint64_t count) { count_.store(count, std::memory_order_relaxed); }

  /// Tells the peer why this side gives up, then throws. It must come before unwinding, which
  /// aborts the endpoint if operations are in flight.
  [[noreturn]] void fail(const std::string& reason);

  /// Throws in place of the library's `error`, with the peer's reason if it gave one.
  [[noreturn]] void explain(const Error& error);

  void finish();

 private:
  static constexpr Tag kTalkTag = 1;
  static constexpr Tag kReasonTag = 2;
  // Holds any terms, and any reason worth reading.
  using Text = std::array<char, 1024>;

  Result await(Request request);
  [[nodiscard]] Endpoint await_connection(EndpointRequest request, std::uint64_t total);

  const Engine& engine_;
  std::vector<Endpoint> connections_;
  Side side_;
  std::atomic<std::uint64_t>& count_;
  Text reason_{};
  Request reason_request_;
};

}  // namespace adverb::perf
