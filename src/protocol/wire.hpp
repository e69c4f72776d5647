#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "link/message.hpp"

// Wire format 2. A frame is a FrameHeader and then records; a record is a RecordHead and then its
// body. Nothing is padded, and all is little-endian. The handshake carries the version.
// On a link that replaces another, each side's first frame has no number, and holds only a kResume
// with the count of frames that it has taken in. Numbering goes on from the peer's count.

namespace adverb::protocol {

/// What a side that holds too many unmatched messages asks of its peer.
enum class Pressure : std::uint8_t {
  kNone,
  kKeepData,  ///< Announce messages, and send their data only on request.
  kPause,     ///< Start no more messages for now.
  kDecline,   ///< Start no more messages at all: this side is closing.
};

struct FrameHeader {
  enum Flag : std::uint16_t {
    kAckNow = 1U << 0,    ///< Acknowledge this frame without waiting for more.
    kStarved = 1U << 1,   ///< The sender could use a larger window.
    kPressure = 3U << 2,  ///< The bits of the sender's Pressure.
  };
  static constexpr unsigned kPressureShift = 2;

  [[nodiscard]] Pressure pressure() const noexcept {
    return static_cast<Pressure>((flags & kPressure) >> kPressureShift);
  }

  std::uint16_t number;  ///< Counts from 1, modulo 2^16.
  std::uint16_t ack;     ///< The number of the last frame that the sender has taken in.
  std::uint16_t grant;   ///< How many more frames the receiver of this one may send.
  std::uint16_t flags;
};

// clang-format off
enum class RecordKind : std::uint8_t {
  //              argument   word      body
  kEager,     //  channel    tag       the message
  kFirst,     //  channel    tag       its length (8 bytes), its first chunk
  kMore,      //                       its next chunk
  kAnnounce,  //  channel    tag       Announcement, RemoteRanges
  kPull,      //  wish       id        Pull           (the wish is for loans: see Loan)
  kData,      //             id        offset (8 bytes), data unless it is attached
  kDone,      //  protocol   id                       (protocol 0 declines the message)
  kGoodbye,   //
  kRecall,    //                                      (asks for spare credits)
  kGiveBack,  //             credits
  kWrite,     //             key id    offset (8 bytes), data
  kWriteEnd,  //
  kNotify,    //  channel    tag       id (8 bytes)   (kWriteEnd, with a notification)
  kRead,      //             key id    Extent
  kFetchAdd,  //             key id    AtomicOperands
  kSwap,      //             key id    AtomicOperands
  kAnswer,    //  Verdict    old word  data           (to the oldest of the four above)
  kRevoked,   //             key id
  kWritten,   //  channel    tag       id (8 bytes)   (the notification of a card's write)
  kResume,    //  destroyed  frames    id of the last kNotify that was refused (8 bytes)
  kLoan,      //             id        Loan, and unless it is read, its ticket (192 bytes)
  kReturn,    //             bytes copied             (of the oldest loan)
};
// clang-format on

class RecordHead {
 public:
  RecordHead() = default;
  RecordHead(RecordKind kind, std::size_t length, std::uint64_t argument, std::uint64_t word)
      : packed_(static_cast<std::uint64_t>(kind) | length << 6 | argument << 24), word_(word) {}

  [[nodiscard]] RecordKind kind() const { return static_cast<RecordKind>(packed_ & 0x3f); }
  [[nodiscard]] std::size_t length() const { return packed_ >> 6 & 0x3ffff; }
  [[nodiscard]] std::uint64_t argument() const { return packed_ >> 24; }
  [[nodiscard]] std::uint64_t word() const { return word_; }
  [[nodiscard]] std::uint64_t packed() const { return packed_; }
  /// It heads a whole message of `size` bytes on channel 0.
  [[nodiscard]] bool is_plain(std::size_t size) const { return packed_ == size << 6; }
  bool operator==(const RecordHead&) const = default;

 private:
  std::uint64_t packed_ = 0;
  std::uint64_t word_ = 0;
};

/// A channel has 40 bits. Users get the lower 32; the rest says whose it is. Groups take
/// 38 bits each from the last two on.
enum class ChannelSpace : std::uint8_t { kUser, kStream, kMesh, kCollective = 0x40, kRanks = 0x80 };

constexpr std::uint64_t channel_in(ChannelSpace space, std::uint32_t number) {
  return static_cast<std::uint64_t>(space) << 32 | number;
}

struct Announcement {
  std::uint64_t size;
  std::uint64_t id;
  std::uint64_t pushed;  ///< Not zero if the data follows unasked. A receiver may ignore that data.
};

/// A piece of an announced message that the receiver may read by itself. Those of each rail cover
/// the message, in order; rail 0 must have them.
struct RemoteRange {
  std::uint64_t address;
  std::uint64_t size;
  std::uint32_t key;
  std::uint32_t rail;
};

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct Pull {
  std::uint64_t start;  ///< The receiver has what comes before.
  Extent attachable;    ///< What may come as attachments.
};

/// A part of an announced message that its receiver may copy, until it returns the loan.
struct Loan {
  /// A pull's wish has the forms that it takes, kWanted, and above them the rail that it prefers.
  static constexpr std::uint8_t kRead = 1U << 0;      ///< By a transfer of the link.
  static constexpr std::uint8_t kPinned = 1U << 1;    ///< Host memory that a ticket opens.
  static constexpr std::uint8_t kOnDevice = 1U << 2;  ///< A GPU's memory that a ticket opens.
  static constexpr std::uint8_t kForms = kRead | kPinned | kOnDevice;
  static constexpr std::uint8_t kWanted = 1U << 3;  ///< Even if the message is on the host.
  static constexpr unsigned kRailShift = 4;
  /// Not on the wire: no loan may be asked for, since pushed data could overtake it.
  static constexpr std::uint8_t kPushed = kForms | 1U << 7;

  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t address;
  std::uint32_t key;
  std::uint8_t form;
  std::uint8_t rail;
  std::uint8_t copied;          ///< It is a copy of the sender's buffer.
  std::uint8_t has_descriptor;  ///< One has been passed beside the link.
};

struct AtomicOperands {
  std::uint64_t offset;
  std::uint64_t operand;
  std::uint64_t expected;
};

enum class Verdict : std::uint8_t { kPartial, kComplete, kRefused };

/// What a frame with one message adds to it.
inline constexpr std::size_t kEagerOverhead = sizeof(FrameHeader) + sizeof(RecordHead);
/// Bounds the bookkeeping that one credit can cause.
inline constexpr unsigned kMaxRecords = 256;
/// The longest message that a receiver must hold without a receive for it.
inline constexpr std::uint64_t kMaxHeldBytes = std::uint64_t{256} << 10;
/// A shorter send does not wait for its receive by default, and can go on from a copy.
inline constexpr std::uint64_t kShortSendBytes = std::uint64_t{64} << 10;
/// A shorter chunk at a frame's end is not worth its record.
inline constexpr std::size_t kMinChunk = 256;
/// As many as fit the smallest frame.
inline constexpr std::size_t kMaxRemoteRanges = 32;
/// Reads, writes and atomics that may await an answer; bounds what a target must remember.
inline constexpr std::size_t kMaxQuestions = 1024;

/// Throws the os::Error for a peer that broke the protocol.
[[noreturn]] void violation(const char* what);

/// Takes a frame apart. Each value is copied out once, since the peer may share the memory.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  [[nodiscard]] std::span<const std::byte> take(std::size_t size) {
    if (size > rest_.size()) [[unlikely]] {
      violation("a frame is cut short");
    }
    const auto taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <link::Plain T>
  [[nodiscard]] T take() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  [[nodiscard]] std::span<const std::byte> rest() const { return rest_; }

 private:
  std::span<const std::byte> rest_;
};

/// Builds a frame in place. The caller checks that each record `fits`.
class Writer {
 public:
  Writer(std::byte* frame, std::size_t capacity)
      : frame_(frame), next_(frame + sizeof(FrameHeader)), end_(frame + capacity) {}

  [[nodiscard]] bool fits(std::size_t body) const {
    return records_ < kMaxRecords &&
           sizeof(RecordHead) + body <= static_cast<std::size_t>(end_ - next_);
  }
  /// The longest body that fits, given that one does.
  [[nodiscard]] std::size_t room() const { return end_ - next_ - sizeof(RecordHead); }

  /// Writes a record whose body is `fields` and then `extra` bytes, and returns where those go.
  template <link::Plain... Fields>
  std::byte* add(RecordKind kind, std::uint64_t argument, std::uint64_t word, std::size_t extra = 0,
                 const Fields&... fields) {
    put(RecordHead(kind, (extra + ... + sizeof(Fields)), argument, word));
    (put(fields), ...);
    ++records_;
    return std::exchange(next_, next_ + extra);
  }

  /// Writes a record like `head`, with `body`. False if it does not fit.
  [[nodiscard]] bool add_if_room(const RecordHead& head, std::span<const std::byte> body) {
    if (!fits(body.size())) {
      return false;
    }
    std::ranges::copy(body, add(head.kind(), head.argument(), head.word(), body.size()));
    return true;
  }

  /// Lets `data` follow the frame, which takes no more records.
  void attach(std::span<const std::byte> data) {
    attachment_ = data;
    end_ = next_;
  }

  /// Returns the frame's length.
  std::size_t seal(const FrameHeader& header) {
    std::memcpy(frame_, &header, sizeof header);
    return next_ - frame_;
  }

  [[nodiscard]] bool empty() const { return records_ == 0; }
  [[nodiscard]] std::span<const std::byte> records() const {
    return {frame_ + sizeof(FrameHeader), next_};
  }
  [[nodiscard]] std::span<const std::byte> attachment() const { return attachment_; }

 private:
  template <class T>
  void put(const T& value) {
    std::memcpy(next_, &value, sizeof value);
    next_ += sizeof value;
  }

  std::byte* frame_;
  std::byte* next_;
  std::byte* end_;
  unsigned records_ = 0;
  std::span<const std::byte> attachment_;
};

}  // namespace adverb::protocol
