#include "tcp/hub.hpp"

#include <algorithm>

#include "tcp/link.hpp"

namespace adverb::tcp {
namespace {

// Enough for a collective's fan-out. Only the pages that were used take memory.
constexpr std::size_t kSpareBuffers = 32;

}  // namespace

Hub::Hub(std::shared_ptr<os::Poller> engine_poller) : engine_poller_(std::move(engine_poller)) {
  spare_buffers_.reserve(kSpareBuffers);
  engine_poller_->add(sockets_.descriptor());
}

Hub::~Hub() { engine_poller_->remove(sockets_.descriptor()); }

void Hub::add(Link& link, int fd) {
  unwatched_.push_back(&link);
  sockets_.add(fd, EPOLLIN, &link);
  watched_.insert(&link);
  ready_.resize(std::max(ready_.size(), watched_.size()));
  unwatched_.pop_back();
}

void Hub::remove(Link& link, int fd) noexcept {
  sockets_.remove(fd);
  watched_.erase(&link);
  std::erase(unwatched_, &link);
}

void Hub::want_room(Link& link, int fd, bool wanted) noexcept {
  sockets_.modify(fd, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN, &link);
}

std::size_t Hub::poll() {
  if (!unwatched_.empty()) [[unlikely]] {
    return unwatched_.back()->serve(EPOLLIN);
  }
  if (watched_.size() <= 1) {
    // Asking the socket itself saves a system call for each message.
    return watched_.empty() ? 0 : (*watched_.begin())->serve(EPOLLIN | EPOLLOUT);
  }
  std::size_t work = 0;
  for (const epoll_event& event : sockets_.ready(ready_)) {
    work += static_cast<Link*>(event.data.ptr)->serve(event.events);
  }
  return work;
}

os::Mapping Hub::lend() {
  if (spare_buffers_.empty()) {
    return os::Mapping(kSendBufferBytes);
  }
  os::Mapping buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  return buffer;
}

void Hub::take_back(os::Mapping buffer) noexcept {
  if (buffer.data() != nullptr && spare_buffers_.size() < kSpareBuffers) {
    spare_buffers_.push_back(std::move(buffer));
  }
}

}  // namespace adverb::tcp
