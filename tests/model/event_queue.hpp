#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <optional>
#include <vector>

namespace adverb::model {

/// Events behind a descriptor that is readable exactly while some wait. The world's lock guards it.
template <typename Event>
class EventQueue {
 public:
  EventQueue() = default;
  ~EventQueue() { close(fd_); }
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;

  /// Negative if the process is out of descriptors.
  [[nodiscard]] int descriptor() const { return fd_; }

  void push(Event event) {
    events_.push_back(std::move(event));
    eventfd_write(fd_, 1);
  }

  /// Waits with `lock` released, unless the descriptor is non-blocking. Sets errno on failure.
  std::optional<Event> pop(std::unique_lock<std::mutex>& lock) {
    while (events_.empty()) {
      if ((fcntl(fd_, F_GETFL) & O_NONBLOCK) != 0) {
        errno = EAGAIN;
        return std::nullopt;
      }
      pollfd readable{.fd = fd_, .events = POLLIN};
      lock.unlock();
      const int ready = poll(&readable, 1, -1);
      lock.lock();
      if (ready < 0) {
        return std::nullopt;
      }
    }
    std::optional<Event> event = std::move(events_.front());
    events_.erase(events_.begin());
    clear_if_empty();
    return event;
  }

  /// Drops unread events, as the kernel does when their subject is destroyed.
  template <typename Predicate>
  void drop(Predicate unwanted) {
    if (std::erase_if(events_, unwanted) > 0) {
      clear_if_empty();
    }
  }

 private:
  void clear_if_empty() {
    if (events_.empty()) {
      eventfd_t count = 0;
      eventfd_read(fd_, &count);
    }
  }

  int fd_ = eventfd(0, EFD_CLOEXEC);
  std::vector<Event> events_;
};

}  // namespace adverb::model
