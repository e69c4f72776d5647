#pragma once

// A record on the stream is a Prefix with the frame's length, and then the frame. If the prefix has
// kAttached set, an AttachedLength and that many bytes follow. The length comes after the frame,
// since the frame is built before the link learns of its attachment.

#include <cstddef>
#include <cstdint>

namespace adverb::tcp {

using Prefix = std::uint32_t;
using AttachedLength = std::uint64_t;
inline constexpr Prefix kAttached = Prefix{1} << 31;

/// The kernel's largest segment: a longer frame would save no work.
inline constexpr std::size_t kFrameBytes = std::size_t{64} << 10;
inline constexpr std::size_t kRecordOverhead = sizeof(Prefix) + sizeof(AttachedLength);
/// The least that the protocol takes. An unread frame costs only the kernel's memory.
inline constexpr std::uint32_t kFloor = 4;

/// Holds a floor of full frames, and still fits the second-level cache.
inline constexpr std::size_t kSendBufferBytes = kFloor * (kFrameBytes + kRecordOverhead);
/// Room for a partial frame and a whole one. With more, reading ahead would copy more attachments.
inline constexpr std::size_t kReadBufferBytes = 2 * (kFrameBytes + kRecordOverhead);
/// What one link reads before the others get their turn: well under a millisecond's work.
inline constexpr std::size_t kReadTurnBytes = std::size_t{1} << 20;
/// The same for sending: the default limit of a socket's buffer, which one call can then fill.
inline constexpr std::size_t kSendTurnBytes = std::size_t{4} << 20;

}  // namespace adverb::tcp
