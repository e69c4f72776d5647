// The TCP connection over which two doctors talk.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "adverb/engine.hpp"
#include "tools/pair/summary.hpp"

namespace adverb::tools {

/// Thrown by whatever waits, after Ctrl-C.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted.") {}
};

void throw_if_interrupted();

/// How long a wait sleeps before it looks for Ctrl-C.
inline constexpr std::chrono::milliseconds kSlice{20};

/// A peer that has proved to be a doctor of this version. Failures throw std::runtime_error.
class Meeting {
 public:
  /// Waits for one client, by default on the commands' usual port. `listening` gets the port.
  [[nodiscard]] static Meeting await_client(std::optional<std::uint16_t> port,
                                            const std::function<void(std::uint16_t)>& listening);
  /// `host` may have a port of its own.
  [[nodiscard]] static Meeting reach_server(const std::string& host,
                                            std::optional<std::uint16_t> port);

  [[nodiscard]] Side side() const { return side_; }
  /// The peer's IP address, with brackets if it is IPv6.
  [[nodiscard]] std::string peer_ip() const { return address_.substr(0, address_.rfind(':')); }

  /// Lets the last message arrive.
  void part();

 private:
  friend class Talk;

  Meeting(Engine engine, Endpoint peer, Side side);

  Engine engine_;
  Endpoint peer_;
  Side side_;
  std::string address_;
};

/// One thread's conversation with its counterpart, which has the same lane. The sides take equal
/// turns: each says one message and hears one.
class Talk {
 public:
  /// Lane 0 is the main thread's.
  Talk(const Meeting& meeting, std::uint32_t lane);

  [[nodiscard]] const Meeting& meeting() const { return meeting_; }

  /// The peer's message of this turn, if it has come.
  [[nodiscard]] const std::optional<std::string>& peek();
  /// Says `mine` and returns the peer's. It keeps `other` making progress meanwhile.
  [[nodiscard]] std::string trade(const std::string& mine, const Engine* other = nullptr);

 private:
  [[noreturn]] void explain(const Result& failed) const;

  const Meeting& meeting_;
  Tag tag_;
  std::string buffer_;
  std::optional<Request> inbox_;
  std::optional<std::string> heard_;
};

}  // namespace adverb::tools
