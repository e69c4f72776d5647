#pragma once

#include <algorithm>
#include <atomic>
#include <span>

#include "shm/lane.hpp"

namespace adverb::shm {

/// A place in a lane's ring, counted in bytes over all laps. A frame starts with a header word:
/// the stamp of its place in the upper half and its length in the lower.
class Cursor {
 public:
  Cursor(Lane& lane, std::uint64_t position) : lane_(&lane), position_(position) {}

  [[nodiscard]] Lane& lane() const { return *lane_; }
  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] std::byte* payload() const { return start() + kHeaderBytes; }
  [[nodiscard]] std::atomic_ref<std::uint64_t> header() const {
    return std::atomic_ref{*reinterpret_cast<std::uint64_t*>(start())};
  }
  /// Odd, so that fresh memory holds no frame.
  [[nodiscard]] std::uint32_t stamp() const { return static_cast<std::uint32_t>(position_) | 1U; }
  [[nodiscard]] bool stamped(std::uint64_t word) const { return word >> 32 == stamp(); }

  /// Where the next frame starts, after one of `bytes` here.
  [[nodiscard]] Cursor after(std::size_t bytes) const {
    const std::uint64_t end = position_ + ((kHeaderBytes + bytes + kLine - 1) & ~(kLine - 1));
    return {*lane_, std::min(end, (position_ | (kRingBytes - 1)) + 1)};
  }

 private:
  [[nodiscard]] std::byte* start() const { return lane_->ring.data() + position_ % kRingBytes; }

  Lane* lane_;
  std::uint64_t position_;
};

/// The owner's end of a ring.
class RingWriter {
 public:
  explicit RingWriter(Lane& lane) : head_(lane, 0) {}

  /// Judges by what the reader had consumed at the last `refresh`.
  [[nodiscard]] bool has_room(std::size_t bytes) const {
    return head_.after(bytes).position() <= limit_;
  }
  /// False if the reader claims to have read what was never written.
  [[nodiscard]] bool refresh() {
    const std::uint64_t consumed = head_.lane().consumed.load(std::memory_order_acquire);
    if (consumed > head_.position()) {
      return false;
    }
    limit_ = consumed + kRingBytes;
    return true;
  }

  [[nodiscard]] std::byte* room() const { return head_.payload(); }

  void commit(std::size_t bytes) {
    // Old payload where the reader looks next could pass for a header. Clearing it only if it would
    // leaves that line in the reader's cache.
    const Cursor frame = head_;
    const Cursor next = frame.after(bytes);
    head_ = next;
    if (next.stamped(next.header().load(std::memory_order_relaxed))) [[unlikely]] {
      next.header().store(0, std::memory_order_relaxed);
    }
    frame.header().store(std::uint64_t{frame.stamp()} << 32 | bytes, std::memory_order_release);
  }

 private:
  Cursor head_;
  std::uint64_t limit_ = kRingBytes;
};

/// The peer's end of a ring.
class RingReader {
 public:
  explicit RingReader(Lane& lane) : tail_(lane, 0) {}

  /// False if no frame waits. Otherwise sets `length`, which the caller must check with `fits`.
  [[nodiscard]] bool peek(std::uint32_t& length) const {
    const std::uint64_t word = tail_.header().load(std::memory_order_acquire);
    length = static_cast<std::uint32_t>(word);
    return tail_.stamped(word);
  }
  [[nodiscard]] static bool fits(std::uint32_t length) { return length - 1 < kFrameBytes; }
  [[nodiscard]] const std::byte* payload() const { return tail_.payload(); }

  /// Passes the frame. True if that has freed room which the writer is waiting for.
  [[nodiscard]] bool pop(std::uint32_t length) {
    tail_ = tail_.after(length);
    if (tail_.position() - published_ < kPublishEvery) {
      return false;
    }
    published_ = tail_.position();
    tail_.lane().consumed.store(published_, std::memory_order_release);
    full_fence();
    return tail_.lane().wants_room.load(std::memory_order_relaxed) != 0;
  }

 private:
  /// Rare for small frames, and an empty ring still looks nearly empty to its writer.
  static constexpr std::size_t kPublishEvery = kRingBytes / 8;

  Cursor tail_;
  std::uint64_t published_ = 0;
};

}  // namespace adverb::shm
