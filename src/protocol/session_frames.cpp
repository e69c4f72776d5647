// Packing records into frames, taking frames apart, and borrowing credits for them.

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

// Small enough that copying one chunk overlaps the transfer of the last, large enough to spare
// doorbells.
constexpr std::uint64_t kFlushBytes = std::uint64_t{16} << 10;
// Covers the round trip of any fabric at frames of 8 KiB, and leaves most of a pool to others.
constexpr std::uint32_t kMaxLent = 96;

}  // namespace

void Session::pump() {
  if ((owes_resumption_ || awaits_resumption_) && !exchange_resumptions()) [[unlikely]] {
    return;
  }
  while (settle()) {
    if (barriers_ != 0 && caught_up()) [[unlikely]] {
      advance_flushes();
      advance_closing();
    }
    post_reads();
    post_accesses();
    while (unflushed_ < kFlushBytes && send_frame()) {
      post_accesses();
    }
    if (unflushed_ == 0) {
      return;
    }
  }
}

bool Session::settle() {
  if (rails_) {
    rails_->flush();
  }
  if (unflushed_ != 0) {
    if (!link_->flush()) {
      return false;
    }
    unflushed_ = 0;
    while (!leaving_.empty() && caught_up()) {
      release(pop(leaving_));
    }
  }
  return true;
}

bool Session::send_frame() {
  if (sending_.empty() && controls_.empty() && pushing_.empty() && answers_.empty() &&
      !flow_.frame_due() && !backlog_.has_lost()) {
    stalled_ = false;
    return false;
  }
  std::byte* const frame = flow_.can_send() ? link_->reserve(traits_.frame_bytes) : nullptr;
  if (frame == nullptr) {
    counters_.credit_stalls += std::exchange(stalled_, true) ? 0 : 1;
    return false;
  }
  stalled_ = false;
  Writer out(frame, traits_.frame_bytes);
  if (backlog_.has_lost()) [[unlikely]] {
    write_lost(out);
  }
  // Answers and data need not wait for what was lost, and the peer's own replay may wait for them.
  const bool in_order = !backlog_.has_lost();
  if (in_order) {
    write_controls(out);
  }
  // Each kind of bulk goes first in turn, so that none starves the others.
  switch (flow_.sent() % 3) {
    case 1:
      write_pushed(out);
      break;
    case 2:
      write_answers(out);
      break;
    default:
      break;
  }
  if (in_order && !throttled_) {
    write_queued(out);
  }
  write_answers(out);
  write_pushed(out);
  if (out.empty() && !flow_.frame_due()) {
    return false;
  }
  if (resumable_) {
    keep(out);
  }
  const std::size_t bytes = out.seal(flow_.depart());
  if (out.attachment().empty()) {
    link_->commit(bytes);
  } else {
    link_->attach(bytes, out.attachment());
  }
  unflushed_ += bytes + out.attachment().size();
  return true;
}

void Session::control(const Control& record) {
  controls_.push_back(record);
  // The fast path would let a later message overtake it.
  direct_below_ = 0;
  mark_dirty();
}

void Session::write_controls(Writer& out) {
  for (; !controls_.empty() && out.fits(sizeof(Pull)); controls_.pop_front()) {
    const Control& record = controls_.front();
    if (record.kind == RecordKind::kPull) {
      write_pull(record.word, out);
    } else if (record.kind == RecordKind::kGiveBack) {
      out.add(record.kind, 0, flow_.give_back());
      giving_back_ = false;
    } else {
      out.add(record.kind, record.argument, record.word);
    }
    if (record.op != nullptr) {
      leaving_.push_back(*record.op);
    }
  }
  update_direct_limit();
}

void Session::write_queued(Writer& out) {
  while (!sending_.empty()) {
    Operation& op = sending_.front();
    if (!(op.kind == Operation::Kind::kSend ? write_message(op, out) : write_access(op, out))) {
      return;
    }
  }
}

std::byte* Session::on_frame(std::span<const std::byte> frame, std::size_t attached) {
  std::byte* destination = nullptr;
  attaching_ = nullptr;
  if (failure_) [[unlikely]] {
    return destination;
  }
  guarded([&] {
    Reader in(frame);
    if (awaits_resumption_) [[unlikely]] {
      on_resumption(in);
      return;
    }
    const auto header = in.take<FrameHeader>();
    flow_.arrive(header);
    backlog_.trim(flow_.acked());
    if (throttled_ && !backlog_.full()) [[unlikely]] {
      throttled_ = false;
      update_direct_limit();
      mark_dirty();
    }
    if (((header.flags & FrameHeader::kCongested) != 0) != peer_congested_) [[unlikely]] {
      peer_congested_ = !peer_congested_;
      update_direct_limit();
    }
    if ((header.flags & FrameHeader::kStarved) != 0 && pool_ != nullptr) [[unlikely]] {
      borrow(flow_.window());
    }
    if (closing_ && !in.rest().empty()) [[unlikely]] {
      flow_.acknowledge_soon();
    }
    for (unsigned records = 0; !in.rest().empty() && !failure_; ++records) {
      if (records == kMaxRecords) [[unlikely]] {
        violation("a frame has too many records");
      }
      const auto head = in.take<RecordHead>();
      const auto body = in.take(head.length());
      if (head.kind() == RecordKind::kEager) [[likely]] {
        on_eager(head, body);
      } else {
        destination = dispatch(head, Reader(body), in.rest().empty() ? attached : 0);
      }
    }
    if (flow_.frame_due() || stalled_ || barriers_ != 0) {
      mark_dirty();
    }
  });
  return destination;
}

std::byte* Session::dispatch(const RecordHead& head, Reader body, std::size_t attached) {
  switch (head.kind()) {
    case RecordKind::kData:
      return on_data(head.word(), body, attached);
    case RecordKind::kFirst:
      on_first(head, body);
      break;
    case RecordKind::kMore:
      on_more(body.rest());
      break;
    case RecordKind::kAnnounce:
      on_announce(head, body);
      break;
    case RecordKind::kPull:
      on_pull(head.word(), body.take<Pull>());
      break;
    case RecordKind::kDone:
      on_done(head.word(), head.argument());
      break;
    case RecordKind::kGoodbye:
      on_goodbye();
      break;
    case RecordKind::kRecall:
      if (!std::exchange(giving_back_, true)) {
        control({.kind = RecordKind::kGiveBack});
      }
      break;
    case RecordKind::kGiveBack:
      flow_.take_back(head.word());
      repay(static_cast<std::uint32_t>(head.word()));
      break;
    case RecordKind::kWrite:
      on_write(head.word(), body);
      break;
    case RecordKind::kWriteEnd:
    case RecordKind::kNotify:
      on_write_end(head, body);
      break;
    case RecordKind::kWritten:
      on_eager(head, {});
      break;
    case RecordKind::kRead:
      answer({.id = head.word(), .unread = body.take<Extent>()});
      break;
    case RecordKind::kFetchAdd:
    case RecordKind::kSwap:
      on_atomic(head, body.take<AtomicOperands>());
      break;
    case RecordKind::kAnswer:
      on_answer(head, body.rest());
      break;
    case RecordKind::kRevoked:
      on_revoked(head.word());
      break;
    default:
      violation("a record is of an unknown kind");
  }
  return nullptr;
}

void Session::update_direct_limit() noexcept {
  const bool waits = peer_congested_ || throttled_ || !controls_.empty() || !caught_up();
  direct_below_ = status_ || waits ? 0 : chunked_from_;
}

// It lets a first burst leave without a round trip.
void Session::take_head_start() {
  if (pool_ != nullptr) {
    borrow(pool_->available / 4);
  }
}

void Session::borrow(std::uint32_t wanted) {
  wanted = std::min(wanted, kMaxLent - flow_.lent());
  const std::uint32_t frames = std::min(wanted, (pool_->available + 1) / 2);
  if (frames < wanted && !pool_->borrowers.empty()) {
    // Asks the others in turn, since any may have gone quiet with its credits. One that is being
    // asked is off the list until it answers.
    auto& other = static_cast<Session&>(pop(pool_->borrowers));
    if (other.flow_.window() > 2 * flow_.window()) {
      other.control({.kind = RecordKind::kRecall});
    } else {
      pool_->borrowers.push_back(other);
    }
  }
  if (frames != 0) {
    pool_->available -= frames;
    flow_.lend(frames);
    flow_.acknowledge_soon();
    repay(0);
    mark_dirty();
  }
}

void Session::repay(std::uint32_t frames) noexcept {
  if (pool_ != nullptr) {
    pool_->available += frames;
    borrower_hook.unlink();
    if (flow_.lent() != 0) {
      pool_->borrowers.push_back(*this);
    }
  }
}

}  // namespace adverb::protocol
