#include "os/poller.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

namespace adverb::os {
namespace {

timespec to_timespec(Duration duration) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
  return {.tv_sec = seconds.count(), .tv_nsec = (duration - seconds).count()};
}

}  // namespace

Poller::Poller()
    : epoll_(Descriptor::open("cannot create an epoll set",
                              [] { return epoll_create1(EPOLL_CLOEXEC); })) {}

void Poller::add(int fd, std::uint32_t events, void* owner) {
  epoll_event event{.events = events, .data = {.ptr = owner}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    throw system_error("cannot watch a descriptor", errno);
  }
}

void Poller::modify(int fd, std::uint32_t events, void* owner) noexcept {
  epoll_event event{.events = events, .data = {.ptr = owner}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Poller::remove(int fd) noexcept { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

std::span<epoll_event> Poller::ready(std::span<epoll_event> events) noexcept {
  const int count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), 0);
  return events.first(std::max(count, 0));
}

void Poller::sleep(Deadline deadline) noexcept {
  if (deadline == kNever) {
    epoll_event event{};
    epoll_wait(epoll_.get(), &event, 1, -1);
    return;
  }
  // epoll_wait counts whole milliseconds.
  const timespec timeout = to_timespec(std::max(deadline - Clock::now(), Duration::zero()));
  pollfd entry{.fd = epoll_.get(), .events = POLLIN};
  ppoll(&entry, 1, &timeout, nullptr);
}

Doorbell::Doorbell()
    : event_(Descriptor::open("cannot create an eventfd",
                              [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {}

void Doorbell::ring() noexcept {
  ++rings_;
  eventfd_write(event_.get(), 1);
}

void Doorbell::reset() noexcept {
  eventfd_t count = 0;
  if (rings_ != 0 && eventfd_read(event_.get(), &count) == 0) {
    rings_ -= count;
  }
}

Alarm::Alarm()
    : timer_(Descriptor::open("cannot create a timerfd", [] {
        return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
      })) {}

void Alarm::set(Deadline deadline) noexcept {
  if (std::exchange(deadline_, deadline) == deadline) {
    return;
  }
  itimerspec setting{};
  if (deadline != kNever) {
    setting.it_value = to_timespec(deadline.time_since_epoch());
  }
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace adverb::os
