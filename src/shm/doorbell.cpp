#include "shm/doorbell.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>

namespace adverb::shm {

Doorbell::Doorbell(bool same_user, os::Descriptor& for_peer) : is_eventfd_(same_user) {
  constexpr const char* kAction = "cannot create a doorbell";
  std::array<int, 2> ends{-1, -1};
  descriptor_ = os::Descriptor::open(kAction, [&] {
    if (is_eventfd_) {
      return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    return ends[0];
  });
  for_peer = os::Descriptor::open(kAction, [&] {
    return is_eventfd_ ? fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, 0) : ends[1];
  });
}

void Doorbell::ring() const noexcept {
  if (is_eventfd_) {
    eventfd_write(descriptor_.get(), 1);
  } else {
    send(descriptor_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}

bool Doorbell::needs_draining(const os::Descriptor& watched) noexcept {
  int type = 0;
  socklen_t size = sizeof type;
  return getsockopt(watched.get(), SOL_SOCKET, SO_TYPE, &type, &size) == 0;
}

void Doorbell::drain(const os::Descriptor& watched) noexcept {
  // More than the rings that fill a socket's buffer.
  std::array<std::byte, 1024> rings;
  recv(watched.get(), rings.data(), rings.size(), MSG_DONTWAIT);
}

}  // namespace adverb::shm
