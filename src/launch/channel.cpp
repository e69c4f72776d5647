#include "launch/channel.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace adverb::launch {
namespace {

// PMI's lines have at most 1 KiB.
constexpr std::size_t kLongestLine = 65536;

// False if the deadline comes before one of poll's `events`.
bool await_descriptor(int fd, short events, os::Deadline deadline) {
  pollfd interest{.fd = fd, .events = events};
  do {
    const auto left = std::clamp<os::Duration>(deadline - os::Clock::now(), os::Duration::zero(),
                                               std::chrono::hours(1));
    const int ready = poll(
        &interest, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count()));
    if (ready > 0) {
      return true;
    }
    if (ready < 0 && errno != EINTR) {
      throw os::system_error("cannot wait for the launcher", errno);
    }
  } while (os::Clock::now() < deadline);
  return false;
}

}  // namespace

void Channel::send(std::string_view bytes, os::Deadline deadline) {
  while (!bytes.empty()) {
    await(POLLOUT, deadline);
    const ssize_t sent =
        ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno != EAGAIN && errno != EINTR) {
      throw error(ADV_ERR_UNREACHABLE, os::errno_text(errno) + '.');
    }
  }
}

std::string Channel::receive(std::size_t size, os::Deadline deadline) {
  while (unread_.size() < size) {
    fill(deadline);
  }
  std::string bytes = unread_.substr(0, size);
  unread_.erase(0, size);
  return bytes;
}

std::string Channel::receive_line(os::Deadline deadline) {
  while (unread_.find('\n') == std::string::npos) {
    if (unread_.size() > kLongestLine) {
      throw error(ADV_ERR_PROTOCOL, "its answer has no end.");
    }
    fill(deadline);
  }
  std::string line = receive(unread_.find('\n') + 1, deadline);
  line.pop_back();
  return line;
}

os::Error Channel::error(adv_status code, std::string_view cause) const {
  return {code, fmt::format("{}: {}", peer_, cause)};
}

void Channel::fill(os::Deadline deadline) {
  await(POLLIN, deadline);
  std::array<char, 4096> buffer{};
  const ssize_t got = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (got > 0) {
    unread_.append(buffer.data(), got);
  } else if (got == 0) {
    throw error(ADV_ERR_UNREACHABLE, "it has closed the connection.");
  } else if (errno != EAGAIN && errno != EINTR) {
    throw error(ADV_ERR_UNREACHABLE, os::errno_text(errno) + '.');
  }
}

void Channel::await(short events, os::Deadline deadline) const {
  if (!await_descriptor(socket_.get(), events, deadline)) {
    throw error(ADV_ERR_STALLED, "it has not answered within the time-out.");
  }
}

}  // namespace adverb::launch
