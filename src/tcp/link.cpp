#include "tcp/link.hpp"

#include <fmt/core.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "tcp/route.hpp"

namespace adverb::tcp {
namespace {

// The kernel does the buffering, so the pool only bounds what the peers have in flight.
constexpr std::uint32_t kPoolFrames = 1024;
// Copying this much takes about as long as a round trip through the kernel.
constexpr std::size_t kRendezvousFrom = std::size_t{128} << 10;

// The only other exception here is a failed allocation.
os::Error as_error(const std::exception& failure) {
  const auto* const error = dynamic_cast<const os::Error*>(&failure);
  return error != nullptr ? *error : os::Error(ADV_ERR_NO_RESOURCES, "out of memory.");
}

}  // namespace

Link::Link(std::shared_ptr<Hub> hub, os::Descriptor socket)
    : hub_(std::move(hub)), socket_(std::move(socket)), writer_(*hub_) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const auto local = os::SocketAddress::local_end(socket_.get());
  traits_ = {.frame_bytes = kFrameBytes,
             .floor = kFloor,
             .pool_frames = kPoolFrames,
             .pool = hub_.get(),
             .rendezvous_from = kRendezvousFrom,
             .attachments = true,
             .fallible = !local.is_loopback()};
  route_ = describe_route(local, os::SocketAddress::remote_end(socket_.get()),
                          os::interface_addresses());
}

Link::~Link() { leave(); }

void Link::start(link::Sink& sink) {
  sink_ = &sink;
  try {
    hub_->add(*this, socket_.get());
  } catch (const std::exception& failure) {
    break_off(as_error(failure));
  }
}

std::byte* Link::reserve(std::size_t bytes) {
  if (error_) [[unlikely]] {
    return nullptr;
  }
  try {
    if (std::byte* const room = writer_.reserve(bytes)) [[likely]] {
      return room;
    }
    // While the socket is known to be full, another try would be a wasted system call.
    if (!owes_ready_ && flush()) {
      return writer_.reserve(bytes);
    }
  } catch (const std::exception& failure) {
    break_off(as_error(failure));
  }
  return nullptr;
}

bool Link::flush() {
  send();
  if (!writer_.empty()) {
    owe_ready();
  }
  return writer_.empty() && !error_;
}

bool Link::drained() {
  if (!writer_.empty()) {
    return false;
  }
  int unacknowledged = 0;
  return error_ || ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0;
}

bool Link::stop() {
  leave();
  return true;
}

std::size_t Link::serve(std::uint32_t events) {
  std::size_t work = 0;
  if (owes_ready_ && (events & EPOLLOUT) != 0) {
    work += send() > 0 ? 1 : 0;
    if (writer_.empty() && !error_) {
      owes_ready_ = false;
      hub_->want_room(*this, socket_.get(), false);
      sink_->on_ready();
      ++work;
    }
  }
  if (events == EPOLLOUT) {
    return work;
  }
  try {
    work += reader_.read(socket_.get(), hub_->read_buffer(), *sink_) > 0 ? 1 : 0;
    if (!reader_.end()) [[likely]] {
      return work;
    }
    break_for(*reader_.end(), "receive buffer is not writable");
  } catch (const std::exception& failure) {
    break_off(as_error(failure));
  }
  link::Sink& sink = *sink_;
  leave();
  sink.on_failure(*error_);
  return work + 1;
}

std::size_t Link::send() {
  const ssize_t sent = writer_.send(socket_.get());
  if (sent < 0) [[unlikely]] {
    break_for(errno, "send buffer is not readable");
    return 0;
  }
  return sent;
}

void Link::owe_ready() {
  if (!std::exchange(owes_ready_, true)) {
    hub_->want_room(*this, socket_.get(), true);
  }
}

// The shutdown tells the peer, wakes the engine, and ends the stream behind what has arrived.
void Link::break_off(const os::Error& error) {
  if (!error_) {
    error_.emplace(error.code(), route_.description + ": " + error.message());
    writer_.clear();
    shutdown(socket_.get(), SHUT_RDWR);
  }
}

void Link::break_for(int number, const char* buffer) {
  if (number == EFAULT) {
    break_off({ADV_ERR_INVALID_ARGUMENT,
               fmt::format("a {} memory. Check its address and size, and keep it mapped until its "
                           "request ends.",
                           buffer)});
  } else if (number == 0 || number == EPIPE || number == ECONNRESET) {
    break_off({ADV_ERR_PEER_LOST, "the peer has closed the connection or died."});
  } else {
    break_off(
        {ADV_ERR_PEER_LOST, fmt::format("the connection broke: {}.", os::errno_text(number))});
  }
}

void Link::leave() noexcept {
  if (std::exchange(sink_, nullptr) != nullptr) {
    hub_->remove(*this, socket_.get());
    writer_.clear();
    reader_ = {};
  }
}

}  // namespace adverb::tcp
