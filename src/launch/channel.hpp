#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "os/clock.hpp"
#include "os/descriptor.hpp"

namespace adverb::launch {

/// Blocking calls on a stream socket to a launcher. They throw an os::Error, which is
/// ADV_ERR_STALLED at the deadline. It never changes the socket's flags, which may be shared.
class Channel {
 public:
  /// `peer` is the subject of its errors.
  Channel(os::Descriptor socket, std::string peer)
      : socket_(std::move(socket)), peer_(std::move(peer)) {}

  void send(std::string_view bytes, os::Deadline deadline);
  [[nodiscard]] std::string receive(std::size_t size, os::Deadline deadline);
  /// Without its newline.
  [[nodiscard]] std::string receive_line(os::Deadline deadline);

  [[nodiscard]] os::Error error(adv_status code, std::string_view cause) const;

 private:
  void fill(os::Deadline deadline);
  void await(short events, os::Deadline deadline) const;

  os::Descriptor socket_;
  std::string peer_;
  std::string unread_;
};

}  // namespace adverb::launch
