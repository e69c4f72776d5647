#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "protocol/wire.hpp"

namespace adverb::protocol {

/// Numbers, acknowledges and pays for the frames of one session.
///
/// Every frame costs a credit, which its receiver grants back once it has taken the frame in. A
/// receiver never waits for the program to do that, so records cannot block each other. The last
/// credit is only for a frame that grants one, so the two sides are never both without.
class Flow {
 public:
  explicit Flow(std::uint32_t floor) noexcept : floor_(floor), credits_(floor), window_(floor) {}

  [[nodiscard]] bool can_send() const noexcept {
    return credits_ > 1 || (credits_ == 1 && (owed_ != 0 || parting_));
  }

  /// A frame should leave even if it has no records. Answering every second frame at most keeps
  /// empty frames from causing each other for ever.
  [[nodiscard]] bool frame_due() const noexcept {
    return urgent_ || owed_ >= std::max<std::uint32_t>(2, window_ / 2);
  }

  /// Spends a credit on the next frame.
  [[nodiscard]] FrameHeader depart() noexcept {
    --credits_;
    const FrameHeader header{
        static_cast<std::uint16_t>(++sent_), static_cast<std::uint16_t>(received_),
        static_cast<std::uint16_t>(owed_),
        static_cast<std::uint16_t>(flags_ | (credits_ <= 1 ? FrameHeader::kStarved : 0))};
    owed_ = 0;
    urgent_ = false;
    flags_ &= FrameHeader::kCongested;
    return header;
  }

  /// Accounts for an arriving frame. Throws if the peer had no right to send it.
  void arrive(const FrameHeader& header) {
    acked_ += static_cast<std::uint16_t>(header.ack - acked_);
    credits_ += header.grant;
    if (header.number != static_cast<std::uint16_t>(++received_) || acked_ > sent_ ||
        ++owed_ > window_ || credits_ + (sent_ - acked_) > kMaxWindow) [[unlikely]] {
      violation("a frame is out of order, or has no credit");
    }
    urgent_ |= (header.flags & FrameHeader::kAckNow) != 0;
  }

  /// Starts on another link. Only the frames' numbers and the congestion carry over.
  void restart(std::uint32_t floor) noexcept {
    floor_ = credits_ = window_ = floor;
    owed_ = 0;
    warned_after_ = received_;
  }
  /// Spends a credit on the frame that opens that link.
  [[nodiscard]] FrameHeader depart_unnumbered() noexcept {
    --credits_;
    return {0, 0, 0, static_cast<std::uint16_t>(flags_ & FrameHeader::kCongested)};
  }
  /// Accounts for the peer's, by which this many frames `arrived`. Returns how many were lost.
  [[nodiscard]] std::uint64_t resume_after(std::uint64_t arrived) {
    if (arrived < acked_ || arrived > sent_) {
      violation("it miscounted the frames that had arrived");
    }
    ++owed_;
    acked_ = arrived;
    return std::exchange(sent_, arrived) - arrived;
  }

  void acknowledge_soon() noexcept { urgent_ = true; }
  void request_ack() noexcept {
    urgent_ = true;
    flags_ |= FrameHeader::kAckNow;
  }
  /// This side will send no frame after the next, so it need keep no credit.
  void part() noexcept { parting_ = true; }

  /// Tells the peer, from the next frame on, whether to keep its data.
  void set_congested(bool congested) noexcept {
    if (congested != this->congested()) {
      flags_ ^= FrameHeader::kCongested;
      // Credits that the peer has not got yet come with the news.
      warned_after_ = received_ + window_ - owed_;
    }
  }
  [[nodiscard]] bool congested() const noexcept { return (flags_ & FrameHeader::kCongested) != 0; }
  /// The frame that has just arrived was sent in the knowledge of the congestion.
  [[nodiscard]] bool peer_was_warned() const noexcept {
    return congested() && received_ > warned_after_;
  }

  /// Enlarges the peer's window by frames from a pool.
  void lend(std::uint32_t frames) noexcept {
    window_ += frames;
    owed_ += frames;
  }
  /// Gives up the credits above the floor, and returns their number.
  [[nodiscard]] std::uint32_t give_back() noexcept {
    const std::uint32_t spare = credits_ - std::min(credits_, floor_);
    credits_ -= spare;
    return spare;
  }
  /// The other end of give_back.
  void take_back(std::uint64_t frames) {
    if (frames > std::min(lent(), window_ - owed_)) {
      violation("it gave back credits that it did not hold");
    }
    window_ -= static_cast<std::uint32_t>(frames);
  }

  [[nodiscard]] std::uint32_t window() const noexcept { return window_; }
  [[nodiscard]] std::uint32_t lent() const noexcept { return window_ - floor_; }
  [[nodiscard]] std::uint64_t sent() const noexcept { return sent_; }
  [[nodiscard]] std::uint64_t received() const noexcept { return received_; }
  [[nodiscard]] std::uint64_t acked() const noexcept { return acked_; }

 private:
  // Far above any link's. It bounds what a peer that never acknowledges can make a sender keep.
  static constexpr std::uint32_t kMaxWindow = 1U << 11;

  std::uint32_t floor_;
  std::uint32_t credits_;   // Frames that this side may send.
  std::uint32_t window_;    // Frames that the peer may have outstanding, `owed_` included.
  std::uint32_t owed_ = 0;  // Credits that the next frame grants.
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t acked_ = 0;
  std::uint64_t warned_after_ = 0;
  std::uint16_t flags_ = 0;
  bool urgent_ = false;
  bool parting_ = false;
};

}  // namespace adverb::protocol
