#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "two_sides.hpp"

// The plainest ways to move messages of one size between two processes: no tags, no requests and no
// sleeping. Each is made before the fork; then each side calls `start`, `send` and `receive`.

namespace adverb::bench {

using Bytes = std::span<std::byte>;

/// Both sides have them at the same addresses.
struct Buffers {
  Bytes out;
  Bytes in;
};

/// It has two cache lines to itself, because processors fetch lines in pairs.
struct alignas(128) Counter {
  void set(std::uint64_t count) { value.store(count, std::memory_order_release); }
  std::uint64_t await(std::uint64_t count) {
    std::uint64_t seen = 0;
    while ((seen = value.load(std::memory_order_acquire)) < count) {
    }
    return seen;
  }

  std::atomic<std::uint64_t> value{0};
};

class Mechanism {
 public:
  explicit Mechanism(const Buffers& buffers) : out_(buffers.out), in_(buffers.in) {}
  void start(int side) {
    me_ = side;
    peer_ = 1 - side;
  }

 protected:
  Bytes out_;
  Bytes in_;
  int me_ = 0;
  int peer_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

/// A flag and the message in one cache line for each direction. Only for taking turns.
class Flag : public Mechanism {
 public:
  static constexpr std::size_t kLargest = 56;
  using Mechanism::Mechanism;

  void send() {
    std::memcpy(lines_[me_].data.data(), out_.data(), out_.size());
    lines_[me_].number.store(++sent_, std::memory_order_release);
  }
  void receive() {
    ++received_;
    while (lines_[peer_].number.load(std::memory_order_acquire) != received_) {
    }
    std::memcpy(in_.data(), lines_[peer_].data.data(), in_.size());
  }

 private:
  struct alignas(128) Line {
    std::atomic<std::uint64_t> number{0};
    std::array<std::byte, kLargest> data;
  };
  std::array<Line, 2>& lines_ = shared<std::array<Line, 2>>();
};

/// One copy: the sender writes the first half while the receiver reads the second.
class Direct : public Mechanism {
 public:
  using Mechanism::Mechanism;

  void send() {
    sides_[me_].offered.set(++sent_);
    const iovec from{out_.data(), half_};
    const iovec to{in_.data(), half_};
    require(process_vm_writev(peer(), &from, 1, &to, 1, 0) == static_cast<ssize_t>(to.iov_len),
            "process_vm_writev");
    sides_[me_].written.set(sent_);
  }
  void receive() {
    sides_[peer_].offered.await(++received_);
    const iovec from{out_.data() + half_, out_.size() - half_};
    const iovec to{in_.data() + half_, in_.size() - half_};
    require(process_vm_readv(peer(), &to, 1, &from, 1, 0) == static_cast<ssize_t>(to.iov_len),
            "process_vm_readv");
    sides_[peer_].written.await(received_);
  }

 private:
  pid_t peer() {
    if (process_ == 0) {
      sides_[me_].process.set(getpid());
      process_ = static_cast<pid_t>(sides_[peer_].process.await(1));
    }
    return process_;
  }

  struct Side {
    Counter process;
    Counter offered;
    Counter written;
  };
  std::array<Side, 2>& sides_ = shared<std::array<Side, 2>>();
  std::size_t half_ = out_.size() / 2;
  pid_t process_ = 0;
};

/// Two copies that overlap, through a ring of slots for each direction.
class Ring : public Mechanism {
 public:
  using Mechanism::Mechanism;

  void send() {
    for (std::size_t done = 0; done < out_.size(); done += chunk_) {
      if (sent_ - freed_ == slots_) {
        freed_ = lanes_[me_].taken.await(freed_ + 1);
      }
      std::byte* const slot = slot_of(me_, sent_);
      std::memcpy(slot + head_, out_.data() + done, std::min(chunk_, out_.size() - done));
      number_in(slot).store(++sent_, std::memory_order_release);
    }
  }
  void receive() {
    for (std::size_t done = 0; done < in_.size(); done += chunk_) {
      std::byte* const slot = slot_of(peer_, received_++);
      while (number_in(slot).load(std::memory_order_acquire) != received_) {
      }
      std::memcpy(in_.data() + done, slot + head_, std::min(chunk_, in_.size() - done));
      // Each report costs the sender a cache miss, so there are eight to a lap.
      if ((received_ & (slots_ / 8 - 1)) == 0) {
        lanes_[peer_].taken.set(received_);
      }
    }
  }

 private:
  static constexpr std::size_t kLine = 64;
  static constexpr std::size_t kChunk = 32 << 10;
  static constexpr std::size_t kBytes = 32 * (kChunk + kLine);
  static constexpr std::size_t kMostSlots = 256;

  struct Lane {
    Counter taken;
    std::array<std::byte, kBytes> bytes{};
  };

  [[nodiscard]] std::byte* slot_of(int side, std::uint64_t count) const {
    return lanes_[side].bytes.data() + ((count & (slots_ - 1)) * stride_);
  }
  static std::atomic_ref<std::uint64_t> number_in(std::byte* slot) {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(slot));
  }

  std::array<Lane, 2>& lanes_ = shared<std::array<Lane, 2>>();
  std::size_t chunk_ = std::min(out_.size(), kChunk);
  // A short message shares the line of its number, and a long one is aligned.
  std::size_t head_ = chunk_ <= Flag::kLargest ? sizeof(std::uint64_t) : kLine;
  std::size_t stride_ = (head_ + chunk_ + kLine - 1) / kLine * kLine;
  std::size_t slots_ = std::min(std::bit_floor(kBytes / stride_), kMostSlots);
  std::uint64_t freed_ = 0;
};

/// TCP on loopback: spinning and without delay for latency, else blocking at the system's defaults.
class Socket : public Mechanism {
 public:
  Socket(const Buffers& buffers, bool latency)
      : Mechanism(buffers), flags_(latency ? MSG_DONTWAIT : 0) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends_[kClient] = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, generic, length) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, generic, &length) == 0 &&
                connect(ends_[kClient], generic, length) == 0,
            "cannot connect on loopback");
    ends_[kServer] = accept(listener, nullptr, nullptr);
    close(listener);
    const int at_once = latency ? 1 : 0;
    for (const int end : ends_) {
      require(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &at_once, sizeof at_once) == 0,
              "setsockopt");
    }
  }

  void send() { move_all(::send, out_); }
  void receive() { move_all(::recv, in_); }

 private:
  template <class Call>
  void move_all(Call call, Bytes rest) {
    while (!rest.empty()) {
      const ssize_t moved = call(ends_[me_], rest.data(), rest.size(), flags_);
      require(moved > 0 || (moved < 0 && errno == EAGAIN), "the socket failed");
      rest = rest.subspan(std::max<ssize_t>(moved, 0));
    }
  }

  std::array<int, 2> ends_{};
  int flags_;
};

}  // namespace adverb::bench
