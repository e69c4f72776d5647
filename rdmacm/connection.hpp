#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "rdmacm/channel.hpp"
#include "topology/pairing.hpp"

namespace adverb::rdmacm {

/// What the two ends have agreed on by other means.
struct Terms {
  std::uint64_t token = 0;  ///< Tells the expected request from any other.
  std::uint32_t qp_number = 0;
  bool srq = false;
  std::uint8_t read_depth = 0;
  std::uint8_t retries = 0;
  std::uint8_t rnr_retries = 0;
  /// Modifies the caller's queue pair as rdmacm proposes. It may throw.
  std::function<void(ibv_qp_attr& attributes, int mask)> modify;
};

/// Connects one queue pair, which the caller owns and destroys before this. Nothing here waits, and
/// so the deadline is the caller's too. Everything but `disconnect` throws an os::Error.
class Connection {
 public:
  /// Binds to the address of `end`, which must lead to `port`.
  Connection(const topology::Port& port, const topology::End& end);

  /// For the IP header of what this end sends. It comes before `listen` or `dial`.
  void set_type_of_service(std::uint8_t value);

  /// The passive end starts here, and tells the active end the service port that this returns.
  [[nodiscard]] std::uint16_t listen();
  /// The active end starts here.
  void dial(const topology::Address& peer, std::uint16_t service);

  /// Handles the events so far. Returns true once connected; else wait for `descriptor`.
  [[nodiscard]] bool advance(const Terms& terms);
  [[nodiscard]] int descriptor() const noexcept { return channel_.get()->fd; }

  void disconnect() noexcept;

 private:
  struct Event;

  void handle(const Event& event, const Terms& terms);
  void answer(const Event& event, const Terms& terms);
  void move_queue_pair(const Terms& terms, ibv_qp_state last);
  void check(int result, const char* action) const;

  std::string subject_;
  std::uint32_t interface_;
  Channel channel_;
  Id listener_;
  Id id_;
  bool connected_ = false;
};

}  // namespace adverb::rdmacm
