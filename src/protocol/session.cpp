// The life of a session and of its operations.

#include "protocol/session.hpp"

namespace adverb::protocol {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

Session::Session(Hub& hub, Owner& owner, link::Link& link, std::string_view peer, bool resumable)
    : hub_(hub),
      owner_(owner),
      flow_(link.traits().floor),
      resumable_(resumable),
      backlog_(hub.backlogs),
      peer_(peer) {
  adopt(link);
  hub.members.push_back(*this);
  ++hub.member_count;
  update_direct_limit();
  guarded([&] { take_head_start(); });
}

void Session::adopt(link::Link& link) {
  const link::Traits& traits = link.traits();
  CreditPool* const pool =
      traits.pool_frames == 0
          ? nullptr
          : &hub_.pools.try_emplace(traits.pool, CreditPool{traits.pool_frames, {}}).first->second;
  link::Sink& sink = *this;
  if (link.rails().empty()) {
    rails_.reset();
    link.start(sink);
  } else {
    rails_ = std::make_unique<Rails>(link, sink, hub_.clock);
  }
  link_ = &link;
  pool_ = pool;
  traits_ = traits;
  rendezvous_from_ = hub_.limits.rendezvous_from.value_or(traits.rendezvous_from);
  tuner_.reset();
  chunked_from_ = std::min(traits.frame_bytes - kEagerOverhead + 1, rendezvous_from_);
}

Session::~Session() {
  forget_messages();
  --hub_.member_count;
}

Counters Session::counters() const noexcept {
  Counters all = counters_;
  all.frames_sent += flow_.sent();
  all.frames_received = flow_.received();
  return all;
}

void Session::service() noexcept {
  bool closed = false;
  if (state_ == State::kRunning && !failure_) {
    guarded([&] {
      pump();
      closed = closing_ && caught_up() && closing_is_done();
    });
  }
  if (state_ < State::kStopping && (failure_ || closed)) {
    stop();
  }
  dirty_hook.unlink();
}

void Session::kick(bool more) noexcept {
  if (!more && may_start_now()) {
    service();
  } else {
    mark_dirty();
  }
}

void Session::enqueue(Operation& op, bool more) noexcept {
  if (status_) [[unlikely]] {
    op.error = status_;
    hub_.end(op);
    return;
  }
  op.holds = 1;
  outgoing_.push_back(op);
  sending_.push_back(op);
  kick(more);
}

void Session::release(Operation& op) {
  if (--op.holds != 0) {
    return;
  }
  if (op.kind == Kind::kReceive && !op.settled) {
    conclude(op);
  } else {
    end(op);
  }
}

void Session::end(Operation& op) noexcept {
  const bool inward = op.kind == Kind::kReceive || op.kind == Kind::kRead;
  if (op.payload.on_device()) [[unlikely]] {
    counters_.gpu_staged_bytes += op.payload.stager().bytes();
    if (inward) {
      land(op);
    }
  }
  if (!op.error) [[likely]] {
    (inward ? counters_.received : counters_.sent)[op.protocol].add(op.size);
  } else if (op.kind != Kind::kReceive && op.kind != Kind::kClaim && op.kind != Kind::kRead &&
             (op.status() != ADV_ERR_CANCELLED || op.orphan)) {
    note_undelivered(op);
  }
  op.order_hook.unlink();
  op.queue_hook.unlink();
  if (barriers_ != 0) {
    mark_dirty();
  }
  if (op.returned) [[unlikely]] {
    end_returned(op);
  } else {
    hub_.end(op);
  }
}

void Session::cancel(Operation& op) noexcept {
  if (op.kind == Kind::kFlush || op.kind == Kind::kClose) {
    if (op.error) {
      note_undelivered(op);
    }
    op.error = cancelled_error();
    end_barrier(op);
  } else if (op.stage == Stage::kWaiting) {
    op.error = op.orphan ? orphan_error() : cancelled_error();
    end(op);
  } else if (op.kind == Kind::kReceive && op.settled) {
    // It has its message, and only waited to tell the sender.
    for (Control& record : controls_) {
      if (record.op == &op) {
        record.op = nullptr;
      }
    }
    end(op);
  } else {
    abort();
  }
}

void Session::abort() noexcept {
  fail(ADV_ERR_ABORTED,
       "the endpoint was aborted, because an operation was cancelled while in flight. Connect "
       "again, and wait for requests before dropping them.");
  service();
}

void Session::fail(adv_status code, std::string_view cause) noexcept {
  if (failure_ || state_ >= State::kStopping) {
    return;
  }
  // After a goodbye, the link's end is no news.
  failure_ = peer_closed_ && code == ADV_ERR_PEER_LOST ? status_ : make_error(code, peer_, cause);
  if (!status_) {
    refuse_new_work(failure_);
    owner_.on_ended();
  }
  mark_dirty();
}

void Session::refuse_new_work(SharedError error) noexcept {
  status_ = std::move(error);
  update_direct_limit();
  hub_.fail_receives(inbox_.indexed, status_);
  hub_.fail_receives(inbox_.fresh, status_);
}

void Session::end_waiting_sends(const SharedError& error) noexcept {
  while (!sending_.empty() && sending_.back().stage == Stage::kWaiting) {
    sending_.back().error = error;
    end(sending_.back());
  }
}

void Session::stop() noexcept {
  const State before = std::exchange(state_, State::kStopping);
  if (!failure_) {
    failure_ = status_;
  }
  end_waiting_sends(failure_);
  if (before == State::kSuspended) {
    finish();
  } else if (before != State::kSuspending) {
    stop_links();
  }
}

void Session::stop_links() noexcept {
  if (rails_ ? rails_->stop() : link_->stop()) {
    on_stopped();
  }
}

void Session::on_stopped() {
  link_ = nullptr;
  attaching_ = nullptr;
  if (gpu_) {
    drop_gpu_work();
  }
  traits_.domain.reset();
  if (pool_ != nullptr) {
    std::exchange(pool_, nullptr)->available += flow_.lent();
    borrower_hook.unlink();
  }
  if (state_ == State::kStopping) {
    finish();
  } else {
    state_ = State::kSuspended;
    owner_.on_stopped();
  }
}

void Session::finish() noexcept {
  state_ = State::kStopped;
  for (Order* const operations : {&receiving_, &outgoing_, &closers_}) {
    while (!operations->empty()) {
      Operation& op = operations->front();
      if (op.kind == Kind::kFlush || op.kind == Kind::kClose) {
        end_barrier(op);
        continue;
      }
      if (!op.settled) {
        op.error = failure_;
      }
      end(op);
    }
  }
  controls_.clear();
  announced_.clear();
  pulled_.clear();
  questions_.clear();
  answers_.clear();
  incoming_ = {};
  backlog_.clear();
  forget_incomplete_messages();
  update_pressure();
  owner_.on_stopped();
}

}  // namespace adverb::protocol
