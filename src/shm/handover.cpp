#include "shm/handover.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>

namespace adverb::shm {
namespace {

// One peer is expected; the rest is for strangers who come first.
constexpr int kBacklog = 16;

os::Descriptor make_socket() {
  return os::Descriptor::open("cannot create a Unix socket", [] {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  });
}

// Calls bind or connect.
template <class Call>
int at_name(Call call, const os::Descriptor& socket, std::uint64_t name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string text = '\0' + ("adverb-" + std::to_string(name));
  text.copy(address.sun_path, text.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + text.size()));
}

// A token, and room for exactly one descriptor: the kernel closes any more.
struct Parcel {
  std::uint64_t token = 0;
  iovec data{.iov_base = &token, .iov_len = sizeof token};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

os::Descriptor listen_at(std::uint64_t name) {
  os::Descriptor listener = make_socket();
  if (at_name(bind, listener, name) != 0 || listen(listener.get(), kBacklog) != 0) {
    throw os::system_error("cannot listen on a Unix socket", errno);
  }
  return listener;
}

os::Descriptor connect_to(std::uint64_t name) {
  os::Descriptor socket = make_socket();
  if (at_name(connect, socket, name) == 0) {
    return socket;
  }
  if (errno == ECONNREFUSED) {
    throw os::Error(ADV_ERR_NO_TRANSPORT,
                    "the two processes are in different network namespaces, so neither reaches the "
                    "other's Unix socket. Let their containers share one (the same pod, or "
                    "--network=host).");
  }
  throw os::system_error("cannot reach the peer's Unix socket", errno);
}

os::Descriptor accept_with(const os::Descriptor& listener, std::uint64_t token) {
  while (true) {
    os::Descriptor socket = os::Descriptor::open("cannot accept the peer's Unix socket", [&] {
      return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    });
    std::uint64_t shown = 0;
    if (recv(socket.get(), &shown, sizeof shown, MSG_PEEK) > 0 && shown == token) {
      return socket;
    }
  }
}

void send_descriptor(const os::Descriptor& socket, std::uint64_t token,
                     const os::Descriptor& item) {
  Parcel parcel{.token = token};
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int fd = item.get();
  std::memcpy(parcel.control.data(), &header, sizeof header);
  std::memcpy(&parcel.control[CMSG_LEN(0)], &fd, sizeof fd);
  if (sendmsg(socket.get(), &parcel.message, MSG_NOSIGNAL) < 0) {
    throw os::system_error("cannot pass a descriptor to the peer", errno);
  }
}

os::Descriptor receive_descriptor(const os::Descriptor& socket, std::uint64_t token) {
  Parcel parcel;
  os::Descriptor item = os::Descriptor::open("cannot receive a descriptor from the peer", [&] {
    int fd = -1;
    if (recvmsg(socket.get(), &parcel.message, MSG_CMSG_CLOEXEC) < 0) {
      return fd;
    }
    const cmsghdr* const header = CMSG_FIRSTHDR(&parcel.message);
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&fd, &parcel.control[CMSG_LEN(0)], sizeof fd);
    } else {
      errno = (parcel.message.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : EPROTO;
    }
    return fd;
  });
  if (parcel.token != token) {
    throw os::Error(ADV_ERR_PROTOCOL, "the process on the Unix socket is not the peer");
  }
  return item;
}

}  // namespace adverb::shm
