// Flushing and closing: waiting for earlier operations, and then for the peer's acknowledgement.

#include "protocol/session.hpp"

namespace adverb::protocol {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

void Session::flush(Operation& op) noexcept {
  ++barriers_;
  outgoing_.push_back(op);
  op.error = std::exchange(refused_, nullptr);
  service_barrier(op);
}

void Session::close(Operation& op) noexcept {
  closers_.push_back(op);
  begin_closing("the endpoint has been closed.");
  service_barrier(op);
}

// After a goodbye there may still be something to prove, but not after a failure.
void Session::service_barrier(Operation& op) noexcept {
  const bool failed = status_ && status_->code() != ADV_ERR_CLOSED;
  if (failed) {
    op.error = status_;
  }
  if (failed || stopped()) {
    end_barrier(op);
  } else {
    service();
  }
}

void Session::drop() noexcept {
  constexpr std::string_view kCause = "the endpoint was destroyed before the operation ended.";
  dropped_ = true;
  guarded([&] { end_staging_for_peer(); });
  if (state_ != State::kRunning && !resumable()) {
    fail(ADV_ERR_CLOSED, kCause);
  }
  if (!failure_) {
    service();
    answers_.clear();
    begin_closing(kCause);
    const SharedError error = make_error(ADV_ERR_CLOSED, peer_, kCause);
    end_sends_after_orphans(error);
    auto orphans_left = std::ranges::count_if(outgoing_, &Operation::orphan);
    for (auto next = outgoing_.begin(); next != outgoing_.end();) {
      Operation& op = *next++;
      const bool is_needed = orphans_left != 0;
      orphans_left -= op.orphan ? 1 : 0;
      if (op.kind == Kind::kFlush) {
        op.error = error;
        end_barrier(op);
      } else if (op.stage == Stage::kInFlight && !(is_needed && op.free_buffer())) {
        fail(ADV_ERR_CLOSED, kCause);
      }
    }
    // The rest of a message that was given back fills no buffer of the program's.
    const bool has_orphans = std::ranges::any_of(outgoing_, &Operation::orphan);
    const auto must_stop = [&](const Operation& op) {
      return !op.settled && !(has_orphans && op.returned &&
                              hub_.returned.find(op.arrival)->second.taker == nullptr);
    };
    if (std::ranges::any_of(receiving_, must_stop)) {
      fail(ADV_ERR_CLOSED, kCause);
    }
  }
  forget_messages();
  service();
  // Last, since a fence ends a verbs link once the peer has what was flushed. Whatever is left
  // to send then goes over the next link.
  fence_if_dropped();
  service();
}

// Nobody could be told that an orphan was lost. The sends before it go on too, or the peer would
// see a gap.
void Session::end_sends_after_orphans(const SharedError& error) noexcept {
  const auto last_orphan =
      std::find_if(sending_.rbegin(), sending_.rend(), [](Operation& op) { return op.orphan; });
  const auto first_lost = std::find_if(sending_.begin(), last_orphan.base(),
                                       [](Operation& op) { return !op.free_buffer(); });
  for (auto next = first_lost; next != sending_.end();) {
    if (Operation& op = *next++; op.stage == Stage::kWaiting) {
      op.error = error;
      end(op);
    }
  }
}

void Session::fence_if_dropped() noexcept {
  // On shared memory, a sender writes into the buffer of a receive that is in flight.
  const bool peer_may_write = hub_.exposures.any_writable() || (failure_ && !receiving_.empty());
  if (dropped_ && peer_may_write && link_ != nullptr) {
    link_->fence();
    for (const auto& rail : link_->rails()) {
      rail->fence();
    }
  }
}

void Session::begin_closing(std::string_view cause) noexcept {
  if (stopped() || std::exchange(closing_, true)) {
    return;
  }
  ++barriers_;
  if (!status_) {
    refuse_new_work(make_error(ADV_ERR_CLOSED, peer_, cause));
  }
  update_pressure();
  // Their senders may be closing too, and waiting for them.
  guarded([&] {
    for (auto* const messages : {&inbox_.unmatched, &inbox_.claimed}) {
      for (const Unmatched& message : *messages) {
        if (message.form == Unmatched::Form::kAnnounced && !peer_closed_) {
          control({.kind = RecordKind::kDone, .word = message.id});
        }
      }
    }
  });
}

// Sending can end the operation that a flush or a close waits for, and no frame then follows.
bool Session::has_barrier_to_start() const noexcept {
  if (barriers_ == 0 || !caught_up()) [[likely]] {
    return false;
  }
  return outgoing_.empty()
             ? closing_ && !said_goodbye_ && receiving_.empty()
             : outgoing_.front().kind == Kind::kFlush && outgoing_.front().stage == Stage::kWaiting;
}

void Session::advance_flushes() {
  while (!outgoing_.empty() && outgoing_.front().kind == Kind::kFlush) {
    Operation& op = outgoing_.front();
    if (op.stage == Stage::kWaiting) {
      op.stage = Stage::kInFlight;
      op.serial = last_data_;
      if (flow_.acked() < op.serial) {
        flow_.request_ack();
      }
    }
    if (!link_->placed() || flow_.acked() < op.serial) {
      return;
    }
    end_barrier(op);
  }
}

void Session::advance_closing() {
  if (!closing_ || said_goodbye_ || !outgoing_.empty() || !receiving_.empty()) {
    return;
  }
  said_goodbye_ = true;
  if (!peer_closed_) {
    control({.kind = RecordKind::kGoodbye});
  }
  if (!peer_closed_ || flow_.acked() < last_data_) {
    flow_.request_ack();
  }
}

bool Session::closing_is_done() {
  if (dropped_ && said_goodbye_ && !controls_.empty()) {
    flow_.part();
    pump();
  }
  // The peer's own close may be waiting for an acknowledgement that the link has had no room for.
  const bool owes_frame = flow_.frame_due() && flow_.can_send();
  if (!said_goodbye_ || unflushed_ != 0 || owes_frame || (!controls_.empty() && !peer_closed_) ||
      (flow_.acked() < last_data_ && (!dropped_ || !closers_.empty()))) {
    return false;
  }
  if (link_->drained()) {
    return true;
  }
  owner_.on_draining();
  return false;
}

// A refused key, an unknown outcome or a cancelled orphan leaves the session usable, so it only
// fails the first flush that follows it.
void Session::note_undelivered(Operation& op) noexcept {
  const adv_status code = op.status();
  if ((code != ADV_ERR_ACCESS && code != ADV_ERR_OUTCOME_UNKNOWN && code != ADV_ERR_CANCELLED) ||
      status_) {
    undelivered_ = op.error;
    return;
  }
  const auto flush =
      barriers_ == 0
          ? outgoing_.end()
          : std::find_if(std::next(outgoing_.iterator_to(op)), outgoing_.end(),
                         [](const Operation& later) { return later.kind == Kind::kFlush; });
  (flush != outgoing_.end() ? flush->error : refused_) = op.error;
}

void Session::note_lost_send() noexcept { (status_ ? undelivered_ : refused_) = orphan_error(); }

SharedError Session::orphan_error() const noexcept {
  return make_error(ADV_ERR_CANCELLED, peer_,
                    "a request was destroyed before its data had left, which cancelled it. Wait "
                    "for the request, or detach it.");
}

// Ends a flush or a close, with what can be proved now.
void Session::end_barrier(Operation& op) noexcept {
  const std::uint64_t awaited = op.stage == Stage::kWaiting ? last_data_ : op.serial;
  const SharedError& earlier = undelivered_ || op.kind == Kind::kFlush ? undelivered_ : refused_;
  if (!op.error && earlier) {
    op.error = make_error(earlier->code(), "an earlier operation failed", earlier->message());
  } else if (!op.error && flow_.acked() < awaited) {
    op.error = make_error(failure_->code(), "cannot confirm that the messages arrived",
                          failure_->message());
  }
  barriers_ -= op.kind == Kind::kFlush ? 1 : 0;
  op.order_hook.unlink();
  hub_.end(op);
  if (barriers_ != 0) {
    mark_dirty();
  }
}

void Session::on_goodbye() {
  peer_closed_ = true;
  const SharedError error = make_error(ADV_ERR_CLOSED, peer_, "the peer closed the endpoint.");
  if (!status_) {
    refuse_new_work(error);
    owner_.on_ended();
  }
  end_waiting_sends(error);
}

}  // namespace adverb::protocol
