#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "memory/block_cache.hpp"
#include "protocol/message_index.hpp"

namespace adverb::protocol {

/// Pairs messages with receives, oldest first on both sides.
///
/// Most messages come in the order of their receives, so a receive is only hashed once a message
/// has passed it over, or if it takes any source. A message finds those with one look-up for each
/// distinct mask in use. A receive finds its message in the MessageIndex.
class Matcher {
 public:
  explicit Matcher(std::uint64_t seed) : receives_(seed), messages_(seed, blocks_) {}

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
    return count_ == 0 ? nullptr : messages_.find(wanted);
  }
  /// Hides a message from receives and probes, and returns its ticket, which is new unless an
  /// earlier one is passed.
  std::uint64_t claim(Unmatched& message, std::uint64_t ticket = 0);
  [[nodiscard]] Unmatched* find_claimed(std::uint64_t ticket) noexcept;
  /// Undoes `claim`. The message goes to the place of its `arrival`.
  void restore(Unmatched& claimed) noexcept;
  /// The `arrival` of a message that comes now.
  [[nodiscard]] std::uint64_t next_arrival() noexcept { return ++last_arrival_; }
  void drop(Unmatched& message) noexcept;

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

  KeyedQueues receives_;
  std::vector<Pattern> patterns_;
  Queue any_source_;
  std::uint64_t next_serial_ = 0;
  std::uint64_t indexed_ = 0;

  memory::BlockCache blocks_;
  MessageIndex messages_;
  std::uint64_t last_arrival_ = 0;
  std::unordered_map<std::uint64_t, Unmatched*> tickets_;
  std::uint64_t last_ticket_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace adverb::protocol
