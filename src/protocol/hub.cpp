#include "protocol/hub.hpp"

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

Session& session_of(Member& member) { return static_cast<Session&>(member); }

}  // namespace

void Hub::receive(Operation& op) {
  Inbox* const inbox = op.session != nullptr ? &op.session->inbox() : nullptr;
  op.key.source = inbox;
  op.key.tag &= ~op.key.ignore;
  if (Unmatched* const message = matcher.find_message(op.key)) {
    message->inbox->session->take(op, *message);
  } else if (inbox == nullptr) {
    matcher.post_for_any_source(op);
  } else if (op.session->status()) [[unlikely]] {
    op.error = op.session->status();
    end(op);
  } else {
    matcher.post(op, *inbox);
  }
}

bool Hub::receive_claimed(Operation& op, std::uint64_t ticket) noexcept {
  Unmatched* const message = matcher.find_claimed(ticket);
  if (message != nullptr) {
    message->inbox->session->take(op, *message);
  }
  return message != nullptr;
}

void Hub::cancel(Operation& op) noexcept {
  using Kind = Operation::Kind;
  if (op.stage == Operation::Stage::kEnded) {
    return;
  }
  const bool receiving =
      op.kind == Kind::kReceive || op.kind == Kind::kProbe || op.kind == Kind::kClaim;
  if (receiving && op.stage == Operation::Stage::kWaiting) {
    matcher.withdraw(op);
    op.error = cancelled_error();
    end(op);
  } else if (receiving && op.gate && op.queue_hook.is_linked()) {
    // It is parked, and the next receive must not take a later message for its own.
    op.session->abort();
    op.error = op.session->status();
    op.queue_hook.unlink();
    end(op);
  } else {
    op.session->cancel(op);
  }
}

void Hub::withdraw(Operation& op, std::uint64_t ticket) {
  if (op.stage == Operation::Stage::kWaiting) {
    cancel(op);
  } else if (op.stage != Operation::Stage::kEnded && !op.gate) {
    op.session->withdraw(op, ticket);
  }
}

void Hub::await_gpu(Member& member) noexcept {
  if (!member.gpu_hook.is_linked()) {
    gpu_waiters.push_back(member);
    chores = true;
  }
}

void Hub::park(Operation& op) noexcept {
  op.stage = Operation::Stage::kInFlight;
  parked.push_back(op);
  chores = true;
}

void Hub::poll_gpus() noexcept {
  for (auto waiters = std::move(gpu_waiters); !waiters.empty();) {
    session_of(pop(waiters)).service();
  }
  for (auto next = parked.begin(); next != parked.end();) {
    Operation& op = *next++;
    if (op.kind == Operation::Kind::kForeign) {
      if (!op.is_gated()) {
        op.queue_hook.unlink();
        end(op);
      }
      continue;
    }
    if (op.is_gated() && matcher.find_claimed(op.value) != nullptr) {
      continue;
    }
    op.queue_hook.unlink();
    if (!receive_claimed(op, std::exchange(op.value, 0))) {
      op.error = op.session->status() ? op.session->status() : cancelled_error();
      end(op);
    }
  }
}

bool Hub::revoke(std::uint64_t id) noexcept {
  if (!exposures.remove(id)) {
    return false;
  }
  for (Member& member : members) {
    session_of(member).tell_revoked(id);
  }
  return true;
}

bool Hub::service() noexcept {
  const bool any = !dirty.empty();
  while (!dirty.empty()) {
    session_of(dirty.front()).service();
  }
  return any;
}

void Hub::fail_receives(Queue& posted, const SharedError& error) noexcept {
  while (!posted.empty()) {
    Operation& op = posted.front();
    matcher.withdraw(op);
    op.error = error;
    end(op);
  }
}

void Hub::drop(Unmatched& message) noexcept {
  const auto is_over_half = [&] { return matcher.held_bytes() > limits.unmatched_total / 2; };
  const auto relieve = [](auto& pressed) {
    for (auto next = pressed.begin(); next != pressed.end();) {
      session_of(*next++).update_pressure();
    }
  };
  const bool was_at_limit = is_at_limit();
  const bool was_over_half = is_over_half();
  matcher.drop(message);
  if (was_at_limit && !is_at_limit()) [[unlikely]] {
    relieve(paused);
  }
  if (was_over_half && !is_over_half()) [[unlikely]] {
    relieve(slowed);
  }
}

void Hub::fence_dropped() noexcept {
  for (Member& member : members) {
    session_of(member).fence_if_dropped();
  }
}

}  // namespace adverb::protocol
