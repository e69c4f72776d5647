#pragma once

#include <algorithm>
#include <bit>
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
  /// Far above any link's. It bounds what a peer that never acknowledges can make a sender keep.
  static constexpr std::uint32_t kMaxWindow = 1U << 11;

  explicit Flow(std::uint32_t floor) noexcept { restart(floor); }

  [[nodiscard]] bool can_send() const noexcept {
    return credits_ > 1 || (credits_ == 1 && (owed_ != 0 || parting_));
  }

  /// A frame should leave even if it has no records. Answering every second frame at most keeps
  /// empty frames from causing each other for ever.
  [[nodiscard]] bool frame_due() const noexcept {
    return (flags_ & kUrgent) != 0 || owed_ >= due_at_;
  }

  /// Spends a credit on the next frame.
  [[nodiscard]] FrameHeader depart() noexcept {
    auto header = std::bit_cast<FrameHeader>(depart_calmly());
    header.flags = static_cast<std::uint16_t>((flags_ & ~kUrgent) |
                                              (credits_ <= 1 ? FrameHeader::kStarved : 0));
    flags_ &= FrameHeader::kPressure;
    return header;
  }
  /// The next frame may leave, and has no flags.
  [[nodiscard]] bool is_calm() const noexcept { return credits_ > 2 && flags_ == 0; }
  /// As `depart` then. Returns the header as a word.
  [[nodiscard]] std::uint64_t depart_calmly() noexcept {
    --credits_;
    const std::uint32_t numbers =
        static_cast<std::uint16_t>(++sent_) | static_cast<std::uint32_t>(received_) << 16;
    return numbers | std::uint64_t{std::exchange(owed_, 0)} << 32;
  }

  /// Accounts for an arriving frame. Throws if the peer had no right to send it.
  void arrive(const FrameHeader& header) {
    if (header.number != static_cast<std::uint16_t>(++received_) || ++owed_ > window_ ||
        !take_ack(header)) [[unlikely]] {
      reject();
    }
    flags_ |= (header.flags & FrameHeader::kAckNow) != 0 ? kUrgent : 0;
  }
  /// The first half of that, for a frame that is in order, has no flags and makes no frame due.
  /// For any other it changes nothing and returns false.
  [[nodiscard]] bool arrive_calmly(const FrameHeader& header) noexcept {
    if (header.flags != 0 || owed_ + 1 >= due_at_ ||
        header.number != static_cast<std::uint16_t>(received_ + 1)) {
      return false;
    }
    ++received_;
    ++owed_;
    return true;
  }
  [[nodiscard]] bool has_news(const FrameHeader& header) const noexcept {
    return header.grant != 0 || header.ack != static_cast<std::uint16_t>(acked_);
  }
  /// The second half, for a frame that has news. After false, call `reject`.
  [[nodiscard]] bool take_ack(const FrameHeader& header) noexcept {
    acked_ += static_cast<std::uint16_t>(header.ack - acked_);
    credits_ += header.grant;
    return acked_ <= sent_ && credits_ + (sent_ - acked_) <= kMaxWindow;
  }
  [[noreturn]] static void reject() { violation("a frame is out of order, or has no credit"); }

  /// Starts on another link. Only the frames' numbers and the pressure carry over.
  void restart(std::uint32_t floor) noexcept {
    floor_ = credits_ = floor;
    resize(floor);
    owed_ = 0;
    warned_after_ = received_;
  }
  /// Spends a credit on the frame that opens that link.
  [[nodiscard]] FrameHeader depart_unnumbered() noexcept {
    --credits_;
    return {0, 0, 0, static_cast<std::uint16_t>(flags_ & FrameHeader::kPressure)};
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

  void acknowledge_soon() noexcept { flags_ |= kUrgent; }
  void request_ack() noexcept { flags_ |= kUrgent | FrameHeader::kAckNow; }
  /// This side will send no frame after the next, so it need keep no credit.
  void part() noexcept { parting_ = true; }

  /// Tells the peer in the next frame, which leaves soon, and in all later ones.
  void set_pressure(Pressure pressure) noexcept {
    if (this->pressure() == Pressure::kNone) {
      // Credits that the peer has not got yet come with the news.
      warned_after_ = received_ + window_ - owed_;
    }
    flags_ = (flags_ & ~std::uint32_t{FrameHeader::kPressure}) | kUrgent |
             static_cast<std::uint32_t>(pressure) << FrameHeader::kPressureShift;
  }
  [[nodiscard]] Pressure pressure() const noexcept {
    return FrameHeader{.flags = static_cast<std::uint16_t>(flags_)}.pressure();
  }
  /// The frame that has just arrived was sent in the knowledge of the pressure.
  [[nodiscard]] bool peer_was_warned() const noexcept {
    return pressure() != Pressure::kNone && received_ > warned_after_;
  }

  /// Enlarges the peer's window by frames from a pool.
  void lend(std::uint32_t frames) noexcept {
    resize(window_ + frames);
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
    resize(window_ - static_cast<std::uint32_t>(frames));
  }

  [[nodiscard]] std::uint32_t window() const noexcept { return window_; }
  [[nodiscard]] std::uint32_t lent() const noexcept { return window_ - floor_; }
  [[nodiscard]] std::uint64_t sent() const noexcept { return sent_; }
  [[nodiscard]] std::uint64_t received() const noexcept { return received_; }
  [[nodiscard]] std::uint64_t acked() const noexcept { return acked_; }

 private:
  // Among the flags, but not for the peer: a frame should leave at once.
  static constexpr std::uint32_t kUrgent = 1U << 16;

  void resize(std::uint32_t window) noexcept {
    window_ = window;
    due_at_ = std::max<std::uint32_t>(2, window / 2);
  }

  std::uint32_t floor_ = 0;
  std::uint32_t credits_ = 0;  // Frames that this side may send.
  std::uint32_t due_at_ = 0;
  std::uint32_t window_ = 0;  // Frames that the peer may have outstanding, `owed_` included.
  std::uint32_t owed_ = 0;    // Credits that the next frame grants.
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t acked_ = 0;
  std::uint64_t warned_after_ = 0;
  std::uint32_t flags_ = 0;
  bool parting_ = false;
};

}  // namespace adverb::protocol
