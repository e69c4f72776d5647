// Going on over another link. Both sides stop the old one, so that nothing more lands, and tell
// each other how many frames arrived. Lost records are then sent again before anything new, and
// unfinished transfers are repeated through frames.

#include <limits>

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

// Stands for the number of a frame that has yet to be sent again.
constexpr std::uint64_t kUnsent = std::numeric_limits<std::uint64_t>::max();

// The new link's frames may be shorter than the old one's.
bool write_data_again(const Backlog::Record& record, Writer& out, std::size_t frame_bytes) {
  const RecordHead& head = record.head;
  const bool starts = record.done == 0 && head.kind() != RecordKind::kMore;
  if (record.done == 0 && kEagerOverhead + record.body.size() <= frame_bytes) {
    return out.add_if_room(head, record.body);
  }
  if (!out.fits(kMinChunk)) {
    return false;
  }
  Reader body(record.body);
  const std::uint64_t length =
      head.kind() == RecordKind::kFirst ? body.take<std::uint64_t>() : record.body.size();
  const auto rest = body.rest().subspan(record.done);
  const auto part = rest.first(std::min(rest.size(), out.room() - (starts ? sizeof length : 0)));
  std::ranges::copy(
      part, starts ? out.add(RecordKind::kFirst, head.argument(), head.word(), part.size(), length)
                   : out.add(RecordKind::kMore, 0, 0, part.size()));
  record.done += static_cast<std::uint32_t>(part.size());
  return part.size() == rest.size();
}

}  // namespace

void Session::on_failure(const os::Error& error) {
  if ((!resumable_ && !rails_) || failure_) {
    fail(error.code(), error.message());
  } else if (interrupt()) {
    owner_.on_interrupted(error);
  }
}

bool Session::interrupt() noexcept {
  if (state_ != State::kRunning) {
    return false;
  }
  state_ = State::kInterrupted;
  update_direct_limit();
  return true;
}

void Session::suspend() noexcept {
  if (state_ == State::kInterrupted) {
    state_ = State::kSuspending;
    stop_links();
  }
}

void Session::resume(link::Link& link) {
  adopt(link);
  state_ = State::kRunning;
  flow_.restart(traits_.floor);
  unflushed_ = 0;
  owes_resumption_ = awaits_resumption_ = true;
  ++counters_.failovers;
  mark_dirty();
}

// False until both sides have told what arrived.
bool Session::exchange_resumptions() {
  if (owes_resumption_) {
    constexpr std::size_t kBytes = kEagerOverhead + sizeof last_refused_;
    std::byte* const frame = link_->reserve(kBytes);
    if (frame == nullptr) {
      return false;
    }
    Writer out(frame, kBytes);
    // A fence would end this link too, so the peer is told to start no one-sided operation on it.
    out.add(RecordKind::kResume, dropped_ ? 1 : 0, flow_.received(), 0, last_refused_);
    link_->commit(out.seal(flow_.depart_unnumbered()));
    unflushed_ += kBytes;
    owes_resumption_ = false;
    update_direct_limit();
  }
  return settle() && !awaits_resumption_;
}

void Session::on_resumption(Reader in) {
  const auto header = in.take<FrameHeader>();
  const auto head = in.take<RecordHead>();
  if (head.kind() != RecordKind::kResume) {
    violation("it did not begin a new link by saying what had arrived");
  }
  const std::uint64_t arrived = head.word();
  const auto last_refused = in.take<std::uint64_t>();
  counters_.frames_sent += flow_.resume_after(arrived);
  awaits_resumption_ = throttled_ = false;
  peer_dropped_ = head.argument() != 0;
  peer_pressure_ = header.pressure();
  backlog_.rewind(arrived);
  if (last_data_ > arrived) {
    last_data_ = kUnsent;
  }
  restart_rendezvous();
  restart_accesses(arrived, last_refused);
  if (!backlog_.has_lost()) {
    end_replay(arrived);
  }
  take_head_start();
  mark_dirty();
}

void Session::restart_rendezvous() {
  for (const auto& [id, op] : announced_) {
    op->queue_hook.unlink();
    op->payload.unpin();
    op->attachable = {};
    op->loans = 0;
  }
  // These concern the old link, and requests for data are all made anew.
  std::erase_if(controls_, [](const Control& record) {
    return record.kind == RecordKind::kPull || record.kind == RecordKind::kRecall ||
           record.kind == RecordKind::kGiveBack || record.kind == RecordKind::kReturn;
  });
  giving_back_ = false;
  stale_ranges_ = last_announced_;
  for (Operation& op : receiving_) {
    if (op.settled || &op == incoming_.op) {
      continue;
    }
    op.payload.unpin();
    op.loans = op.loans == Loan::kPushed ? op.loans : 0;
    if (const auto [entry, was_reading] = pulled_.emplace(op.serial, &op); was_reading) {
      op.start_again();
    } else if (entry->second != &op) {
      violation("it announced two messages with one id");
    }
    control({.kind = RecordKind::kPull, .word = op.serial});
  }
}

void Session::restart_accesses(std::uint64_t arrived, std::uint64_t last_refused) {
  questions_.clear();
  answers_.clear();
  write_refused_ = false;
  Queue again;
  for (auto next = outgoing_.begin(); next != outgoing_.end();) {
    Operation& op = *next++;
    if (op.kind == Kind::kFlush && op.serial > arrived) {
      op.stage = Stage::kWaiting;
    } else if (op.is_atomic()) {
      op.payload.unpin();
      if (op.stage != Stage::kWaiting) {
        op.error = op.settled ? op.error : unknown_outcome();
        end(op);
      }
    } else if (op.target.notified_in != 0 && op.target.notified_in <= arrived) {
      // The target may be using the range, so it must not be written again.
      if (op.protocol == ADV_PROTOCOL_EMULATED && op.serial <= last_refused) {
        op.error = op.serial == last_refused ? refusal() : unknown_outcome();
      }
      end(op);
    } else if (op.kind == Kind::kWrite || op.kind == Kind::kRead) {
      const bool has_place = op.queue_hook.is_linked() && op.target.notified_in == 0;
      op.protocol = ADV_PROTOCOL_EMULATED;
      op.start_again(has_place);
      if (op.target.notified_in != 0) {
        op.target.notified_in = kUnsent;
        rewriting_.push_back(op);
      } else if (!has_place) {
        again.push_back(op);
      }
    }
  }
  sending_.splice(sending_.begin(), again);
}

SharedError Session::unknown_outcome() const noexcept {
  return make_error(ADV_ERR_OUTCOME_UNKNOWN, peer_,
                    "the path changed while the operation was under way, so it may or may not have "
                    "taken effect. Read the memory to find out.");
}

void Session::write_lost(Writer& out) {
  for (; backlog_.has_lost(); backlog_.pop_lost()) {
    if (!write_again(backlog_.first_lost(), out)) {
      return;
    }
  }
  end_replay(flow_.sent() + 1);
}

bool Session::write_again(const Backlog::Record& record, Writer& out) {
  const RecordHead& head = record.head;
  Reader body(record.body);
  switch (head.kind()) {
    case RecordKind::kAnnounce: {
      auto announcement = body.take<Announcement>();
      announcement.pushed = 0;
      return out.add_if_room(head, std::as_bytes(std::span(&announcement, 1)));
    }
    case RecordKind::kNotify:
    case RecordKind::kWritten:
      // A write that has ended is known to have landed.
      return !rewriting_.empty() && rewriting_.front().serial == body.take<std::uint64_t>()
                 ? write_access(rewriting_.front(), out)
                 : out.add_if_room(head, record.body);
    default:
      return write_data_again(record, out, traits_.frame_bytes);
  }
}

void Session::end_replay(std::uint64_t last_frame) noexcept {
  last_data_ = std::min(last_data_, last_frame);
  if (barriers_ != 0) {
    flow_.request_ack();
  }
  // What waited for the old link's flush now waits for this one's.
  ++unflushed_;
  update_direct_limit();
}

adv_status Session::keep_and_send(std::uint64_t header, RecordHead head, const void* data,
                                  std::size_t size) noexcept {
  backlog_.keep_short(flow_.sent(), head, data, size);
  return link_->send_short(header, head.packed(), head.word(), data, size);
}

void Session::keep(const Writer& out) noexcept {
  guarded([&] {
    if (!backlog_.keep(flow_.sent() + 1, out.records())) {
      return;
    }
    if (backlog_.wants_ack()) [[unlikely]] {
      flow_.request_ack();
    }
    if (backlog_.full() != throttled_) [[unlikely]] {
      throttled_ = !throttled_;
      update_direct_limit();
    }
  });
}

}  // namespace adverb::protocol
