#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "shm/lane.hpp"

namespace adverb::shm {

/// A place in a lane's ring, counted in bytes over all laps. A frame starts with a header word:
/// the stamp of its place in the upper half and its length in the lower.
class Cursor {
 public:
  Cursor(Lane& lane, std::uint64_t position)
      : start_(lane.ring.data() + (position % kRingBytes)), odd_(position + 1) {}

  /// What a frame of `bytes` takes, unless it is the last of its lap.
  [[nodiscard]] static std::size_t span_of(std::size_t bytes) {
    return (kHeaderBytes + bytes + kLine - 1) & ~(kLine - 1);
  }

  [[nodiscard]] std::uint64_t position() const { return odd_ - 1; }
  [[nodiscard]] std::uint64_t lap_end() const { return (odd_ | (kRingBytes - 1)) + 1; }
  [[nodiscard]] bool is_before(std::uint64_t place) const { return odd_ < place; }
  [[nodiscard]] std::byte* payload() const { return start_ + kHeaderBytes; }
  [[nodiscard]] std::atomic_ref<std::uint64_t> header() const {
    return std::atomic_ref{*reinterpret_cast<std::uint64_t*>(start_)};
  }
  /// Odd, so that fresh memory holds no frame.
  [[nodiscard]] std::uint32_t stamp() const { return static_cast<std::uint32_t>(odd_); }
  [[nodiscard]] bool stamped(std::uint64_t word) const {
    return static_cast<std::uint32_t>(word >> 32) == stamp();
  }

  /// Where the next frame starts, after one of `bytes` here.
  [[nodiscard]] Cursor after(std::size_t bytes) const {
    const Cursor next = straight_after(bytes);
    return next.is_before(lap_end()) ? next : Cursor(start_ - (position() % kRingBytes), lap_end());
  }
  /// The same, if that is in this lap.
  [[nodiscard]] Cursor straight_after(std::size_t bytes) const {
    return {start_ + span_of(bytes), position() + span_of(bytes)};
  }

 private:
  Cursor(std::byte* start, std::uint64_t position) : start_(start), odd_(position + 1) {}

  std::byte* start_;
  std::uint64_t odd_;  // One past the position, which is a multiple of kLine.
};

/// The owner's end of a ring.
class RingWriter {
 public:
  explicit RingWriter(Lane& lane) : head_(lane, 0), lane_(lane) {}

  /// Judges by what the reader had consumed at the last `refresh`.
  [[nodiscard]] bool has_room(std::size_t bytes) const {
    return head_.after(bytes).position() <= limit_;
  }
  /// False if the reader claims to have read what was never written.
  [[nodiscard]] bool refresh() {
    const std::uint64_t consumed = lane_.consumed.load(std::memory_order_acquire);
    if (consumed > head_.position()) {
      return false;
    }
    limit_ = consumed + kRingBytes;
    straight_until_ = std::min(limit_, head_.lap_end());
    return true;
  }

  [[nodiscard]] std::byte* room() const { return head_.payload(); }
  /// Starts to take the next frame's line from the reader's cache, which a write would wait for.
  void claim_line() const {
#if defined(__x86_64__)
    // The builtin only reads unless the whole program may assume this instruction. Processors that
    // lack it ignore it.
    asm("prefetchw %0" : : "m"(*room()));
#else
    __builtin_prefetch(room(), 1);
#endif
  }

  void commit(std::size_t bytes) {
    const Cursor next = head_.after(bytes);
    clear(next);
    publish(next, bytes);
    straight_until_ = std::min(limit_, head_.lap_end());
  }

  /// Whether a frame of one line leaves room for another, in this lap.
  [[nodiscard]] bool has_two_lines() const {
    return head_.straight_after(1).is_before(straight_until_);
  }
  /// Has `fill` build such a frame in its room, and commits it.
  template <class Fill>
  void write_line(std::size_t bytes, Fill fill) {
    // First, since the reader takes this frame's line back whenever its stores are held up.
    clear(head_.straight_after(1));
    fill(room());
    publish(head_.straight_after(1), bytes);
  }

 private:
  // Old payload where the reader looks next could pass for a header. Clearing it only if it would
  // leaves that line in the reader's cache.
  static void clear(Cursor next) {
    if (next.stamped(next.header().load(std::memory_order_relaxed))) [[unlikely]] {
      next.header().store(0, std::memory_order_relaxed);
    }
  }
  void publish(Cursor next, std::size_t bytes) {
    const Cursor frame = std::exchange(head_, next);
    frame.header().store(std::uint64_t{frame.stamp()} << 32 | bytes, std::memory_order_release);
  }

  Cursor head_;
  Lane& lane_;
  std::uint64_t limit_ = kRingBytes;
  std::uint64_t straight_until_ = kRingBytes;
};

/// The peer's end of a ring.
class RingReader {
 public:
  explicit RingReader(Lane& lane) : tail_(lane, 0), lane_(lane) {}

  /// False if no frame waits. Otherwise sets `length`, which the caller must check with `fits`.
  [[nodiscard]] bool peek(std::uint32_t& length) const {
    const std::uint64_t word = tail_.header().load(std::memory_order_acquire);
    length = static_cast<std::uint32_t>(word);
    return tail_.stamped(word);
  }
  [[nodiscard]] static bool fits(std::uint32_t length) { return length - 1 < kFrameBytes; }
  [[nodiscard]] static bool fits_line(std::uint32_t length) {
    return length - 1 < kLine - kHeaderBytes;
  }
  [[nodiscard]] const std::byte* payload() const { return tail_.payload(); }

  /// Passes a frame of one line, unless another follows or the writer should hear of it.
  [[nodiscard]] bool pop_lone_line() {
    const Cursor next = tail_.straight_after(1);
    if (!next.is_before(publish_at_) ||
        next.stamped(next.header().load(std::memory_order_relaxed))) {
      return false;
    }
    tail_ = next;
    return true;
  }
  /// Passes the frame. True if that has freed room which the writer is waiting for.
  [[nodiscard]] bool pop(std::uint32_t length) {
    tail_ = tail_.after(length);
    if (tail_.is_before(publish_at_)) {
      return false;
    }
    publish_at_ = (tail_.position() | (kPublishEvery - 1)) + 1;
    lane_.consumed.store(tail_.position(), std::memory_order_release);
    full_fence();
    return lane_.wants_room.load(std::memory_order_relaxed) != 0;
  }

 private:
  /// Rare for small frames, and an empty ring still looks nearly empty to its writer.
  static constexpr std::size_t kPublishEvery = kRingBytes / 8;

  Cursor tail_;
  Lane& lane_;
  std::uint64_t publish_at_ = kPublishEvery;  // Never past the lap's end.
};

}  // namespace adverb::shm
