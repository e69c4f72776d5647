// Back-pressure: what a receiver asks of its peer while it holds too many unmatched messages.

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

// What a peer sent before it was warned may all come afterwards, if a link lost it. This is several
// times the largest window.
constexpr std::uint64_t kResentBytes = std::uint64_t{64} << 20;
// The most messages that any window of frames holds.
constexpr std::uint64_t kMessagesUnderWay = std::uint64_t{Flow::kMaxWindow} * kMaxRecords;
// A receive from any source is told of so many messages that a dead peer will never complete.
constexpr std::size_t kIncompleteKept = 64;

}  // namespace

void Session::check_pressure_is_heeded(bool brings_data) const {
  if (brings_data && flow_.peer_was_warned() &&
      (counters_.failovers == 0 ||
       inbox_.bytes - std::min(inbox_.bytes, kResentBytes) > hub_.limits.unmatched_per_peer)) {
    violation("it sent data after being told to keep it");
  }
  if (inbox_.count - std::min(inbox_.count, kMessagesUnderWay) > hub_.limits.unmatched_limit) {
    violation("it sent messages after being told to pause");
  }
}

Pressure Session::pressure_needed() const noexcept {
  const Limits& limits = hub_.limits;
  if (flow_.pressure() == Pressure::kDecline) {
    return Pressure::kDecline;
  }
  if (hub_.is_at_limit() && hub_.is_large_share(inbox_.count, limits.unmatched_limit)) {
    // Both sides may be closing, each waiting for its paused sends.
    return closing_ ? Pressure::kDecline : Pressure::kPause;
  }
  // Relief comes at half a budget, so that the protocol does not change with every message.
  const unsigned halve = flow_.pressure() != Pressure::kNone ? 1 : 0;
  const std::uint64_t total = limits.unmatched_total >> halve;
  return inbox_.bytes > limits.unmatched_per_peer >> halve ||
                 (hub_.matcher.held_bytes() > total && hub_.is_large_share(inbox_.bytes, total))
             ? Pressure::kKeepData
             : Pressure::kNone;
}

void Session::update_pressure() noexcept {
  const Pressure pressure = failure_ ? Pressure::kNone : pressure_needed();
  if (pressure == flow_.pressure()) [[likely]] {
    return;
  }
  flow_.set_pressure(pressure);
  pressure_hook.unlink();
  if (pressure == Pressure::kPause) {
    hub_.paused.push_back(*this);
    unread_since = hub_.clock();
  } else if (pressure == Pressure::kKeepData) {
    hub_.slowed.push_back(*this);
  }
  mark_dirty();
}

void Session::drop_message(Unmatched& message) noexcept {
  if (incoming_.held == &message) {
    incoming_.held = nullptr;
  }
  if (message.form == Unmatched::Form::kReturned) [[unlikely]] {
    forget_returned(message.arrival);
  }
  hub_.drop(message);
  if (flow_.pressure() != Pressure::kNone) [[unlikely]] {
    if (flow_.pressure() == Pressure::kPause) {
      unread_since = hub_.clock();
    }
    update_pressure();
  }
}

void Session::forget_messages() noexcept {
  for (auto* const messages : {&inbox_.unmatched, &inbox_.claimed}) {
    while (!messages->empty()) {
      drop_message(messages->front());
    }
  }
}

// One that has a whole message behind it stays: it fails the receive that would take that instead.
void Session::forget_incomplete_messages() noexcept {
  auto& messages = inbox_.unmatched;
  const auto last_whole = std::find_if(messages.rbegin(), messages.rend(),
                                       [](const Unmatched& message) { return message.whole; });
  for (std::size_t count = std::distance(messages.rbegin(), last_whole); count > kIncompleteKept;
       --count) {
    drop_message(messages.back());
  }
}

void Session::fail_starved(Operation& receive) noexcept {
  hub_.matcher.withdraw(receive);
  describe(receive, 0, 0);
  receive.error = make_error(
      ADV_ERR_TOO_MANY_UNMATCHED, peer_,
      "the message cannot come: the peer must pause, since this engine holds as many messages "
      "without a receive as ADVERB_UNMATCHED_LIMIT allows. None is lost. Receive those first, or "
      "raise the limit.");
  hub_.end(receive);
}

void Session::take_pressure(const FrameHeader& header) noexcept {
  if (header.pressure() != peer_pressure_) [[unlikely]] {
    peer_pressure_ = header.pressure();
    update_direct_limit();
    mark_dirty();
  }
}

// False if the first in the queue must wait for the peer to receive. Declined ones end on the way.
bool Session::pass_pause() noexcept {
  while (peer_pressure_ >= Pressure::kPause && !sending_.empty()) {
    Operation& op = sending_.front();
    const bool unsent = op.stage == Operation::Stage::kWaiting;
    if (op.kind == Operation::Kind::kSend ? !unsent : !op.notify) {
      break;
    }
    if (peer_pressure_ == Pressure::kPause) {
      return false;
    }
    if (!unsent) {
      break;
    }
    op.error = declined_error();
    end(op);
  }
  return !sending_.empty();
}

}  // namespace adverb::protocol
