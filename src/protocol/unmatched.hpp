#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "protocol/keyed_queues.hpp"
#include "protocol/operation.hpp"

namespace adverb::protocol {

struct Inbox;
struct IndexEntry;

/// A message that came before its receive. Its bytes, or its RemoteRanges, follow it in memory.
struct Unmatched {
  enum class Form : std::uint8_t { kEager, kChunked, kAnnounced, kReturned };

  [[nodiscard]] std::span<std::byte> bytes() noexcept {
    return {reinterpret_cast<std::byte*>(this + 1), stored};
  }

  Hook peer_hook;
  Hook age_hook;
  Inbox* inbox = nullptr;
  IndexEntry* entries = nullptr;  ///< Its places in the MessageIndex.
  std::uint64_t channel = 0;
  std::uint64_t tag = 0;
  std::uint64_t arrival = 0;  ///< Every list of unmatched messages is in this order.
  std::uint64_t size = 0;
  std::uint64_t id = 0;      ///< Of an announcement.
  std::uint64_t ticket = 0;  ///< Not zero once it is claimed.
  std::uint32_t stored = 0;
  Form form = Form::kEager;
  bool whole = true;    ///< False while chunks are missing.
  bool pushed = false;  ///< Its data follows its announcement unasked.
};

using MessagesByAge = List<Unmatched, &Unmatched::age_hook>;

/// One peer's part of the matcher.
struct Inbox {
  explicit Inbox(Session* owner) noexcept : session(owner) {}

  Session* session;
  Queue indexed;  ///< Receives that name this peer, and that a message has passed over.
  Queue fresh;    ///< The later ones.
  List<Unmatched, &Unmatched::peer_hook> unmatched;
  List<Unmatched, &Unmatched::peer_hook> claimed;
  /// Where in `unmatched` the search for the place of a message that is given back starts, or null.
  Unmatched* restored = nullptr;
  std::uint64_t bytes = 0;  ///< Of both lists, overhead included.
  std::uint64_t count = 0;
  /// No indexed receive took this tag on channel 0 when so many had been indexed.
  std::uint64_t uncontested_tag = 0;
  std::uint64_t uncontested_at = 0;
};

}  // namespace adverb::protocol
