#include "tcp/writer.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace adverb::tcp {
namespace {

// 32 attachments, which are long, in one system call; and 1 KiB for a link that has been that busy.
constexpr std::size_t kMaxPieces = 64;

}  // namespace

std::byte* Writer::reserve(std::size_t bytes) {
  if (used_ + bytes + kRecordOverhead > kSendBufferBytes) {
    return nullptr;
  }
  // A record adds two pieces at most, the first one three, and commit must not allocate.
  if (pieces_.size() + 2 > pieces_.capacity()) {
    if (pieces_.size() + 2 > kMaxPieces) {
      return nullptr;
    }
    pieces_.reserve(std::min(2 * pieces_.size() + 4, kMaxPieces));
  }
  if (buffer_.data() == nullptr) {
    buffer_ = hub_.lend();
  }
  return buffer_.data() + used_ + sizeof(Prefix);
}

void Writer::repeat(SideWriter& side) noexcept {
  side.take_repeats(repeats_);
  pieces_.push_back({repeats_.data(), repeats_.size()});
}

void Writer::commit(std::size_t bytes) noexcept {
  const auto prefix = static_cast<Prefix>(bytes);
  std::memcpy(buffer_.data() + used_, &prefix, sizeof prefix);
  append(sizeof prefix + bytes);
}

void Writer::attach(std::size_t bytes, std::span<const std::byte> attachment) noexcept {
  if (attachment.empty()) {
    commit(bytes);
    return;
  }
  const Prefix prefix = static_cast<Prefix>(bytes) | kAttached;
  const Trailer length = attachment.size();
  std::memcpy(buffer_.data() + used_, &prefix, sizeof prefix);
  std::memcpy(buffer_.data() + used_ + sizeof prefix + bytes, &length, sizeof length);
  append(bytes + kRecordOverhead);
  pieces_.push_back({const_cast<std::byte*>(attachment.data()), attachment.size()});
}

void Writer::append(std::size_t bytes) noexcept {
  std::byte* const start = buffer_.data() + used_;
  if (!pieces_.empty() &&
      static_cast<std::byte*>(pieces_.back().iov_base) + pieces_.back().iov_len == start) {
    pieces_.back().iov_len += bytes;
  } else {
    pieces_.push_back({start, bytes});
  }
  used_ += bytes;
}

ssize_t Writer::send(int fd) noexcept {
  ssize_t sent = 0;
  if (pieces_.size() == 1) {
    sent =
        ::send(fd, pieces_[0].iov_base, std::min(pieces_[0].iov_len, kSendTurnBytes), MSG_NOSIGNAL);
  } else if (!pieces_.empty()) {
    // A peer that reads as fast as this side writes would keep one call going for gigabytes.
    msghdr message{.msg_iov = pieces_.data()};
    std::size_t total = 0;
    while (message.msg_iovlen < pieces_.size() && total < kSendTurnBytes) {
      total += pieces_[message.msg_iovlen++].iov_len;
    }
    const std::size_t excess = total - std::min(total, kSendTurnBytes);
    iovec& last = pieces_[message.msg_iovlen - 1];
    last.iov_len -= excess;
    sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    last.iov_len += excess;
  }
  if (sent < 0) {
    return errno == EAGAIN || errno == EINTR ? 0 : -1;
  }
  consume(sent);
  return sent;
}

void Writer::consume(std::size_t bytes) noexcept {
  auto piece = pieces_.begin();
  for (; piece != pieces_.end() && piece->iov_len <= bytes; ++piece) {
    bytes -= piece->iov_len;
  }
  if (piece == pieces_.end()) {
    clear();
    return;
  }
  piece->iov_base = static_cast<std::byte*>(piece->iov_base) + bytes;
  piece->iov_len -= bytes;
  pieces_.erase(pieces_.begin(), piece);
}

void Writer::clear() noexcept {
  pieces_.clear();
  used_ = 0;
  hub_.take_back(std::move(buffer_));
}

}  // namespace adverb::tcp
