#include "protocol/matcher.hpp"

namespace adverb::protocol {
namespace {

bool is_exact(const Selector& key) { return key.source != nullptr && key.ignore == 0; }

template <class Messages>
Unmatched* first_selected(Messages& messages, const Selector& wanted) {
  for (Unmatched& message : messages) {
    if (message.key.channel == wanted.channel && (message.key.tag & ~wanted.ignore) == wanted.tag) {
      return &message;
    }
  }
  return nullptr;
}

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
  message->key = {nullptr, channel, tag, 0};
  message->inbox = &inbox;
  message->stored = static_cast<std::uint32_t>(stored);
  try {
    messages_.push(*message);
  } catch (...) {
    blocks_.free(message, size);
    throw;
  }
  inbox.unmatched.push_back(*message);
  by_age_.push_back(*message);
  const std::size_t bytes = memory::BlockCache::footprint(size);
  inbox.bytes += bytes;
  bytes_ += bytes;
  ++inbox.count;
  ++count_;
  return *message;
}

Unmatched* Matcher::search(const Selector& wanted) noexcept {
  auto* const inbox = static_cast<Inbox*>(const_cast<void*>(wanted.source));
  if (wanted.ignore != 0) {
    return inbox != nullptr ? first_selected(inbox->unmatched, wanted)
                            : first_selected(by_age_, wanted);
  }
  auto* const oldest =
      static_cast<Unmatched*>(messages_.front({nullptr, wanted.channel, wanted.tag, 0}));
  if (inbox == nullptr || oldest == nullptr) {
    return oldest;
  }
  // Both the tag's queue and the peer's list hold the answer; walking them together finds it in
  // the shorter time.
  Unmatched* same_tag = oldest;
  for (Unmatched& same_peer : inbox->unmatched) {
    if (same_tag->inbox == inbox) {
      return same_tag;
    }
    if (same_peer.key == oldest->key) {
      return &same_peer;
    }
    same_tag = static_cast<Unmatched*>(same_tag->next);
    if (same_tag == oldest) {
      break;
    }
  }
  return nullptr;
}

std::uint64_t Matcher::claim(Unmatched& message) {
  tickets_.emplace(++last_ticket_, &message);
  message.ticket = last_ticket_;
  messages_.erase(message);
  message.age_hook.unlink();
  message.peer_hook.unlink();
  message.inbox->claimed.push_back(message);
  return message.ticket;
}

Unmatched* Matcher::find_claimed(std::uint64_t ticket) noexcept {
  const auto found = tickets_.find(ticket);
  return found == tickets_.end() ? nullptr : found->second;
}

void Matcher::drop(Unmatched& message) noexcept {
  if (message.ticket != 0) {
    tickets_.erase(message.ticket);
  } else {
    messages_.erase(message);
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

void Matcher::drop_all(Inbox& inbox) noexcept {
  for (auto* const messages : {&inbox.unmatched, &inbox.claimed}) {
    while (!messages->empty()) {
      drop(messages->front());
    }
  }
}

}  // namespace adverb::protocol
