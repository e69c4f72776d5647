#include "tcp/hub.hpp"

#include <algorithm>
#include <utility>

namespace adverb::tcp {
namespace {

// Enough for a collective's fan-out. Only the pages that were used take memory.
constexpr std::size_t kSpareBuffers = 32;
// An engine that has polled so often in vain is spinning.
constexpr unsigned kSpinningFrom = 4;
// Asking both sockets in every poll would add 3% to a message's latency. So an engine that spins
// asks a quiet side channel only this often.
constexpr std::chrono::microseconds kSideInterval{5};
// After a longer silence, the interval above is no loss.
constexpr std::chrono::milliseconds kSideQuietAfter{1};

}  // namespace

Hub::Hub(std::shared_ptr<os::Poller> engine_poller) : engine_poller_(std::move(engine_poller)) {
  spare_buffers_.reserve(kSpareBuffers);
  sockets_.add(timer_.descriptor());
  engine_poller_->add(sockets_.descriptor());
}

Hub::~Hub() { engine_poller_->remove(sockets_.descriptor()); }

void Hub::add(Member& member) {
  unwatched_.push_back(member);
  ready_.resize(std::max(ready_.size(), (2 * ++members_) + 1));
  for (Socket* const socket : {&member.data_, &member.side_}) {
    sockets_.add(socket->fd(), EPOLLIN, socket);
    socket->interest = EPOLLIN;
  }
  member.served_hook_.unlink();
  watched_.push_back(member);
}

void Hub::remove(Member& member) noexcept {
  set_interest(member.data_, 0);
  set_interest(member.side_, 0);
  --members_;
  member.served_hook_.unlink();
  member.checked_hook_.unlink();
  if (checked_.empty()) {
    set_timer(os::kNever);
  }
}

void Hub::set_interest(Socket& socket, std::uint32_t events) noexcept {
  if (socket.interest == 0 || std::exchange(socket.interest, events) == events) {
    return;
  }
  if (events == 0) {
    sockets_.remove(socket.fd());
  } else {
    sockets_.modify(socket.fd(), events, &socket);
  }
}

std::size_t Hub::poll() {
  const os::Deadline now = os::Clock::now();
  std::size_t work = 0;
  if (!unwatched_.empty()) [[unlikely]] {
    work = unwatched_.back().serve(EPOLLIN, EPOLLIN);
  } else if (members_ != 0) {
    work = members_ == 1 ? serve_only(watched_.front(), now) : serve_ready();
  }
  if (now >= timer_due_) [[unlikely]] {
    check_paths(now);
  }
  return work;
}

// Asking the sockets themselves saves a system call for each message.
std::size_t Hub::serve_only(Member& member, os::Deadline now) {
  const bool asks_side = idle_polls_ < kSpinningFrom || now >= side_due_ || now < side_quiet_at_;
  const std::size_t work = member.serve(EPOLLIN | EPOLLOUT, asks_side ? std::uint32_t{EPOLLIN} : 0);
  idle_polls_ = work != 0 ? 0 : std::min(idle_polls_ + 1, kSpinningFrom);
  if (asks_side) {
    side_due_ = now + kSideInterval;
  }
  if (std::exchange(member.side_has_spoken_, false)) {
    side_quiet_at_ = now + kSideQuietAfter;
  }
  return work;
}

std::size_t Hub::serve_ready() {
  std::size_t work = 0;
  for (const epoll_event& event : sockets_.ready(ready_)) {
    // A link may have left at the event of its other socket.
    if (auto* const socket = static_cast<Socket*>(event.data.ptr);
        socket != nullptr && socket->interest != 0) {
      Member& member = socket->member;
      work +=
          socket == &member.data_ ? member.serve(event.events, 0) : member.serve(0, event.events);
    }
  }
  return work;
}

void Hub::start_checking(Member& member) noexcept {
  if (member.check_every_ != os::Duration::zero()) {
    member.check_due_ = os::Clock::now() + member.check_every_;
    checked_.push_back(member);
    set_timer(std::min(timer_due_, member.check_due_));
  }
}

void Hub::check_paths(os::Deadline now) noexcept {
  os::Deadline due = os::kNever;
  for (auto next = checked_.begin(); next != checked_.end();) {
    Member& member = *next++;
    // Checking some links early makes all of them fall due together.
    if (member.check_due_ - now < member.check_every_ / 2) {
      member.check_due_ = now + member.check_every_;
      if (!member.check_path(now)) {
        member.checked_hook_.unlink();
        continue;
      }
    }
    due = std::min(due, member.check_due_);
  }
  set_timer(due);
}

void Hub::set_timer(os::Deadline due) noexcept {
  timer_due_ = due;
  timer_.set(due);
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
