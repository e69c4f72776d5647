#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "memory/block_cache.hpp"
#include "protocol/operation.hpp"

namespace adverb::protocol {

struct Inbox;

/// A message that came before its receive. Its bytes, or its RemoteRanges, follow it in memory.
struct Unmatched : Keyed {
  enum class Form : std::uint8_t { kEager, kChunked, kAnnounced };

  [[nodiscard]] std::span<std::byte> bytes() noexcept {
    return {reinterpret_cast<std::byte*>(this + 1), stored};
  }

  Hook peer_hook;
  Hook age_hook;
  Inbox* inbox = nullptr;
  std::uint64_t size = 0;
  std::uint64_t id = 0;      ///< Of an announcement.
  std::uint64_t ticket = 0;  ///< Not zero once it is claimed.
  std::uint32_t stored = 0;
  Form form = Form::kEager;
  bool whole = true;    ///< False while chunks are missing.
  bool pushed = false;  ///< Its data follows its announcement unasked.
};

/// One peer's part of the matcher.
struct Inbox {
  explicit Inbox(Session* owner) noexcept : session(owner) {}

  Session* session;
  Queue indexed;  ///< Receives that name this peer, and that a message has passed over.
  Queue fresh;    ///< The later ones.
  List<Unmatched, &Unmatched::peer_hook> unmatched;
  List<Unmatched, &Unmatched::peer_hook> claimed;
  std::uint64_t bytes = 0;  ///< Of both lists, overhead included.
  std::uint64_t count = 0;
  /// No indexed receive took this tag on channel 0 when so many had been indexed.
  std::uint64_t uncontested_tag = 0;
  std::uint64_t uncontested_at = 0;
};

/// Pairs messages with receives, oldest first on both sides.
///
/// Most messages come in the order of their receives, so a receive is only hashed once a message
/// has passed it over, or if it takes any source. A message finds those with one look-up for each
/// distinct mask in use. A receive without a mask finds its message among those with its tag; one
/// with a mask walks the unmatched messages.
class Matcher {
 public:
  explicit Matcher(std::uint64_t seed) : receives_(seed), messages_(seed) {}

  /// Queues a receive or a probe.
  void post(Operation& op, Inbox& inbox) noexcept {
    op.serial = next_serial_++;
    inbox.fresh.push_back(op);
  }
  void post_for_any_source(Operation& op);
  void withdraw(Operation& op) noexcept;

  /// Withdraws and returns the oldest receive or probe that wants this message, if any.
  [[nodiscard]] Operation* take_receive(Inbox& inbox, std::uint64_t channel, std::uint64_t tag);
  /// True if only fresh receives want this tag on channel 0, as far as is known without a look-up.
  [[nodiscard]] bool seems_uncontested(const Inbox& inbox, std::uint64_t tag) const noexcept {
    return receives_.empty() || (inbox.uncontested_tag == tag && inbox.uncontested_at == indexed_);
  }
  /// The same, with one if need be.
  [[nodiscard]] bool is_uncontested(Inbox& inbox, std::uint64_t tag) noexcept {
    return seems_uncontested(inbox, tag) || find_uncontested(inbox, tag);
  }

  /// Keeps a message, with room for `stored` bytes.
  [[nodiscard]] Unmatched& hold(Inbox& inbox, std::uint64_t channel, std::uint64_t tag,
                                std::size_t stored);
  /// The oldest unclaimed message that `wanted` selects. Its source is an Inbox, or null.
  [[nodiscard]] Unmatched* find_message(const Selector& wanted) noexcept {
    return count_ == 0 ? nullptr : search(wanted);
  }
  /// Hides a message from receives and probes, and returns its ticket.
  std::uint64_t claim(Unmatched& message);
  [[nodiscard]] Unmatched* find_claimed(std::uint64_t ticket) noexcept;
  void drop(Unmatched& message) noexcept;
  void drop_all(Inbox& inbox) noexcept;

  [[nodiscard]] Queue& any_source_receives() noexcept { return any_source_; }
  [[nodiscard]] std::uint64_t held_bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::uint64_t held_count() const noexcept { return count_; }

 private:
  // A kind of receive other than one peer and one tag.
  struct Pattern {
    std::uint64_t ignore;
    bool any_source;
    std::size_t users;
  };

  void index(Operation& op);
  Operation* find_indexed(const Inbox& inbox, std::uint64_t channel, std::uint64_t tag) noexcept;
  bool find_uncontested(Inbox& inbox, std::uint64_t tag) noexcept;
  Pattern* find_pattern(const Selector& key) noexcept;
  Unmatched* search(const Selector& wanted) noexcept;

  KeyedQueues receives_;
  std::vector<Pattern> patterns_;
  Queue any_source_;
  std::uint64_t next_serial_ = 0;
  std::uint64_t indexed_ = 0;

  memory::BlockCache blocks_;
  KeyedQueues messages_;  // By channel and tag alone.
  List<Unmatched, &Unmatched::age_hook> by_age_;
  std::unordered_map<std::uint64_t, Unmatched*> tickets_;
  std::uint64_t last_ticket_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace adverb::protocol
