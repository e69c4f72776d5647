#pragma once

// The short cuts for short messages. Each tests that nothing unusual is going on, and otherwise
// leaves the message to the general code, which gives the same result.

#include "os/bytes.hpp"
#include "protocol/session.hpp"

namespace adverb::protocol {

inline bool Session::claim_short_send(std::size_t size) noexcept {
  return size < short_below_ && link_->takes_short() && is_empty(sending_) && unflushed_ == 0 &&
         flow_.is_calm() && (!resumable_ || backlog_.has_room_for_short()) && may_start_now();
}

inline adv_status Session::send_short(std::uint64_t channel, std::uint64_t tag, const void* data,
                                      std::size_t size) noexcept {
  const RecordHead head(RecordKind::kEager, size, channel, tag);
  const std::uint64_t header = flow_.depart_calmly();
  last_data_ = flow_.sent();
  counters_.sent[ADV_PROTOCOL_EAGER].add(size);
  if (resumable_) {
    return keep_and_send(header, head, data, size);
  }
  return link_->send_short(header, head.packed(), tag, data, size);
}

inline void Session::send_plain(Operation& op) noexcept {
  op.holds = 1;
  outgoing_.push_back(op);
  sending_.push_back(op);
  mark_dirty();
}

inline void Session::receive_plain(Operation& op) noexcept { hub_.matcher.post(op, inbox_); }

inline void Session::end_plainly(Operation& op) noexcept {
  hub_.news = true;
  op.stage = Operation::Stage::kEnded;
  op.protocol = ADV_PROTOCOL_EAGER;
  op.plain = false;
  op.ended_plainly = true;
}

// The receive that was posted first among the fresh ones, if it is plain and takes this message.
inline Operation* Session::plain_taker(std::uint64_t tag, std::size_t size) noexcept {
  if (is_empty(inbox_.fresh)) {
    return nullptr;
  }
  Operation& op = inbox_.fresh.front();
  return op.plain && op.key.tag == tag && size <= op.payload.size() ? &op : nullptr;
}

inline void Session::end_plain_receive(Operation& op, std::size_t size) noexcept {
  inbox_.fresh.pop_front();
  op.tag = op.key.tag;
  op.size = size;
  end_plainly(op);
  counters_.received[ADV_PROTOCOL_EAGER].add(size);
}

}  // namespace adverb::protocol
