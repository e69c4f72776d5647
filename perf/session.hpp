#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "adverb/adverb.hpp"
#include "perf/options.hpp"
#include "perf/pattern.hpp"

namespace adverb::perf {

/// The tag of what is measured.
inline constexpr Tag kDataTag = 0;

/// The settings in force: the ADVERB_* variables, overridden by the options. Throws UsageError.
[[nodiscard]] Config make_config(const Options& options);

/// Connects to the server at `host`, which is given a moment to start.
[[nodiscard]] Endpoint reach_server(const Engine& engine, const std::string& host,
                                    std::uint16_t port);

/// The peer has gone, and did not say why.
class PeerGone : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The conversation between the two sides around what is measured, over the same endpoint.
class Session {
 public:
  Session(const Engine& engine, Endpoint peer, Side side);

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] const Endpoint& peer() const { return peer_; }
  [[nodiscard]] Side side() const { return side_; }

  /// Throws unless the peer brings the same terms.
  void agree(const std::string& terms);

  template <class Value>
  void tell(const Value& value) {
    peer_.send(kTalkTag, std::span(&value, 1)).wait();
  }

  template <class Value>
  Value hear() {
    Value value{};
    if (peer_.recv(kTalkTag, std::span(&value, 1)).wait().size != sizeof value) {
      fail("the peer is out of step. Run the same version of adverb on both sides.");
    }
    return value;
  }

  /// Gives `mine` and takes the peer's, so neither side goes on before the other has come.
  template <class Value>
  Value trade(const Value& mine) {
    Request sent = peer_.send(kTalkTag, std::span(&mine, 1));
    const auto theirs = hear<Value>();
    sent.wait();
    return theirs;
  }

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

  const Engine& engine_;
  Endpoint peer_;
  Side side_;
  Text reason_{};
  Request reason_request_;
};

}  // namespace adverb::perf
