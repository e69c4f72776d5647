// Packing records into frames, and borrowing credits for them.

#include "protocol/session_plain.hpp"

namespace adverb::protocol {
namespace {

// Small enough that copying one chunk overlaps the transfer of the last, large enough to spare
// doorbells.
constexpr std::uint64_t kFlushBytes = std::uint64_t{16} << 10;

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
    if (!is_empty(fetching_)) {
      post_reads();
    }
    if (gpu_) [[unlikely]] {
      advance_gpu_work();
    }
    do {
      if (!is_empty(sending_)) {
        post_accesses();
      }
    } while (unflushed_ < kFlushBytes && send_frame());
    if (unflushed_ == 0 && !has_barrier_to_start()) {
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
      Operation& op = pop(leaving_);
      if (op.plain && op.kind == Operation::Kind::kSend) [[likely]] {
        counters_.sent[ADV_PROTOCOL_EAGER].add(op.size);
        op.order_hook.unlink();
        end_plainly(op);
      } else {
        release(op);
      }
    }
  }
  return true;
}

bool Session::send_frame() {
  if (sending_.empty() && controls_.empty() && pushing_.empty() && answers_.empty() &&
      !flow_.frame_due() && !backlog_.has_lost() && !has_loan_to_tell()) {
    set_stalled(false);
    return false;
  }
  std::byte* const frame = flow_.can_send() ? link_->reserve(traits_.frame_bytes) : nullptr;
  set_stalled(frame == nullptr);
  if (frame == nullptr) {
    return false;
  }
  Writer out(frame, traits_.frame_bytes);
  const bool replays = backlog_.has_lost();
  if (replays) [[unlikely]] {
    write_lost(out);
  }
  // Answers and data need not wait for what was lost, and the peer's own replay may wait for them.
  const bool in_order = !backlog_.has_lost();
  if (in_order) {
    write_controls(out);
    write_loans(out);
  }
  const std::size_t control_bytes = out.records().size();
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
  if (!out.attachment().empty()) {
    link_->attach(bytes, out.attachment());
  } else if (!replays && out.records().size() == control_bytes) {
    link_->commit_control(bytes);
  } else {
    link_->commit(bytes);
  }
  unflushed_ += bytes + out.attachment().size();
  return true;
}

void Session::control(const Control& record) {
  controls_.push_back(record);
  // The fast path would let a later message overtake it.
  direct_below_ = short_below_ = 0;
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

void Session::write_plain_sends(Writer& out) {
  const std::uint64_t below = must_keep_data() ? 0 : chunked_from_;
  // A copy can stay in registers while bytes are stored.
  Writer writer = out;
  auto next = sending_.begin();
  for (; next != sending_.end() && next->plain && next->size < below && writer.fits(next->size);
       ++next) {
    os::copy_bytes(writer.add(RecordKind::kEager, 0, next->tag, next->size), next->payload.run(),
                   next->size);
    next->stage = Operation::Stage::kCopied;
    next->protocol = ADV_PROTOCOL_EAGER;
  }
  if (next != sending_.begin()) {
    out = writer;
    leaving_.splice(leaving_.end(), sending_, sending_.begin(), next);
    last_data_ = flow_.sent() + 1;
  }
}

void Session::write_queued(Writer& out) {
  for (write_plain_sends(out); !sending_.empty(); write_plain_sends(out)) {
    if ((sending_.front().gate || must_keep_data()) && (!pass_gates() || !pass_pause()))
        [[unlikely]] {
      return;
    }
    Operation& op = sending_.front();
    op.plain = false;
    if (!(op.kind == Operation::Kind::kSend ? write_message(op, out) : write_access(op, out))) {
      return;
    }
  }
}

void Session::update_direct_limit() noexcept {
  const bool waits = must_keep_data() || throttled_ || !controls_.empty() || !caught_up();
  direct_below_ = status_ || waits ? 0 : chunked_from_;
  short_below_ =
      stalled_ || incoming_.size != 0 ? 0 : std::min(direct_below_, link::kShortBody + 1);
}

void Session::set_stalled(bool stalled) noexcept {
  if (stalled != stalled_) [[unlikely]] {
    stalled_ = stalled;
    counters_.credit_stalls += stalled ? 1 : 0;
    update_direct_limit();
  }
}

// It lets a first burst leave without a round trip.
void Session::take_head_start() {
  if (pool_ != nullptr) {
    borrow(pool_->available / 4);
  }
}

void Session::borrow(std::uint32_t wanted) {
  wanted = std::min(wanted, traits_.most_lent - flow_.lent());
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
