#include "protocol/matcher.hpp"

namespace adverb::protocol {
namespace {

bool is_exact(const Selector& key) { return key.source != nullptr && key.ignore == 0; }

}  // namespace

void Matcher::post_for_any_source(Operation& op) {
  index(op);
  op.serial = next_serial_++;
  any_source_.push_back(op);
}

void Matcher::index(Operation& op) {
  Pattern* pattern = nullptr;
  if (!is_exact(op.key)) {
    pattern = find_pattern(op.key);
    if (pattern == nullptr) {
      pattern = &patterns_.emplace_back(Pattern{op.key.ignore, op.key.source == nullptr, 0});
    }
  }
  receives_.push(op);
  ++indexed_;
  if (pattern != nullptr) {
    ++pattern->users;
  }
}

void Matcher::withdraw(Operation& op) noexcept {
  op.queue_hook.unlink();
  if (op.next == nullptr) {
    return;
  }
  receives_.erase(op);
  op.next = nullptr;
  if (!is_exact(op.key)) {
    if (Pattern& pattern = *find_pattern(op.key); --pattern.users == 0) {
      pattern = patterns_.back();
      patterns_.pop_back();
    }
  }
}

Operation* Matcher::take_receive(Inbox& inbox, std::uint64_t channel, std::uint64_t tag) {
  Operation* oldest = receives_.empty() ? nullptr : find_indexed(inbox, channel, tag);
  while (!inbox.fresh.empty()) {
    Operation& op = inbox.fresh.front();
    if (oldest != nullptr && oldest->serial < op.serial) {
      break;
    }
    if (op.key.channel == channel && op.key.tag == (tag & ~op.key.ignore)) {
      oldest = &op;
      break;
    }
    op.key.source = &inbox;
    index(op);
    inbox.indexed.push_back(pop(inbox.fresh));
  }
  if (oldest != nullptr) {
    withdraw(*oldest);
  }
  return oldest;
}

Operation* Matcher::find_indexed(const Inbox& inbox, std::uint64_t channel,
                                 std::uint64_t tag) noexcept {
  auto* oldest = static_cast<Operation*>(receives_.front({&inbox, channel, tag, 0}));
  for (const Pattern& pattern : patterns_) {
    auto* const op = static_cast<Operation*>(receives_.front(
        {pattern.any_source ? nullptr : &inbox, channel, tag & ~pattern.ignore, pattern.ignore}));
    if (op != nullptr && (oldest == nullptr || op->serial < oldest->serial)) {
      oldest = op;
    }
  }
  return oldest;
}

bool Matcher::find_uncontested(Inbox& inbox, std::uint64_t tag) noexcept {
  if (find_indexed(inbox, 0, tag) != nullptr) {
    return false;
  }
  inbox.uncontested_tag = tag;
  inbox.uncontested_at = indexed_;
  return true;
}

Matcher::Pattern* Matcher::find_pattern(const Selector& key) noexcept {
  for (Pattern& pattern : patterns_) {
    if (pattern.ignore == key.ignore && pattern.any_source == (key.source == nullptr)) {
      return &pattern;
    }
  }
  return nullptr;
}

Unmatched& Matcher::hold(Inbox& inbox, std::uint64_t channel, std::uint64_t tag,
                         std::size_t stored) {
  const std::size_t size = sizeof(Unmatched) + stored;
  auto* const message = new (blocks_.allocate(size)) Unmatched;
  message->inbox = &inbox;
  message->channel = channel;
  message->tag = tag;
  message->arrival = next_arrival();
  message->stored = static_cast<std::uint32_t>(stored);
  messages_.add(*message);
  const std::size_t bytes = memory::BlockCache::footprint(size);
  inbox.bytes += bytes;
  bytes_ += bytes;
  ++inbox.count;
  ++count_;
  return *message;
}

std::uint64_t Matcher::claim(Unmatched& message, std::uint64_t ticket) {
  message.ticket = tickets_.emplace(ticket != 0 ? ticket : ++last_ticket_, &message).first->first;
  messages_.remove(message);
  message.inbox->claimed.push_back(message);
  return message.ticket;
}

void Matcher::restore(Unmatched& claimed) noexcept {
  tickets_.erase(std::exchange(claimed.ticket, 0));
  claimed.peer_hook.unlink();
  messages_.add(claimed);
}

Unmatched* Matcher::find_claimed(std::uint64_t ticket) noexcept {
  const auto found = tickets_.find(ticket);
  return found == tickets_.end() ? nullptr : found->second;
}

void Matcher::drop(Unmatched& message) noexcept {
  if (message.ticket != 0) {
    tickets_.erase(message.ticket);
  } else {
    messages_.remove(message);
  }
  const std::size_t size = sizeof(Unmatched) + message.stored;
  const std::size_t bytes = memory::BlockCache::footprint(size);
  message.inbox->bytes -= bytes;
  bytes_ -= bytes;
  --message.inbox->count;
  --count_;
  message.~Unmatched();
  blocks_.free(&message, size);
}

}  // namespace adverb::protocol
