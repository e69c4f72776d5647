#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "os/mapping.hpp"
#include "os/poller.hpp"
#include "tcp/framing.hpp"

namespace adverb::tcp {

class Link;

/// What the links of one transport share: the epoll set and the large buffers. Apart from making
/// and destroying it, only the engine's thread may use it.
class Hub {
 public:
  /// Throws an os::Error.
  explicit Hub(std::shared_ptr<os::Poller> engine_poller);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  /// Serves `link` from now on. If this throws, it is served in every poll until it is removed.
  void add(Link& link, int fd);
  void remove(Link& link, int fd) noexcept;
  void want_room(Link& link, int fd, bool wanted) noexcept;

  /// Gives a turn to every link that is ready.
  std::size_t poll();
  /// The sockets are level-triggered, so there is no wake-up to clear or to miss.
  [[nodiscard]] bool arm() const noexcept { return unwatched_.empty(); }

  /// Its contents last until the next link is served.
  [[nodiscard]] std::span<std::byte> read_buffer() const noexcept {
    return {read_buffer_.data(), read_buffer_.size()};
  }
  /// A buffer of kSendBufferBytes. Throws an os::Error.
  [[nodiscard]] os::Mapping lend();
  void take_back(os::Mapping buffer) noexcept;

 private:
  std::shared_ptr<os::Poller> engine_poller_;
  os::Poller sockets_;
  std::unordered_set<Link*> watched_;
  std::vector<Link*> unwatched_;
  std::vector<epoll_event> ready_;  ///< Room for every watched link.
  os::Mapping read_buffer_{kReadBufferBytes};
  std::vector<os::Mapping> spare_buffers_;
};

}  // namespace adverb::tcp
