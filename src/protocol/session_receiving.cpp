// Matching what arrives, and receiving or holding eager messages.

#include <fmt/core.h>

#include "protocol/session.hpp"

namespace adverb::protocol {

using Form = Unmatched::Form;
using Kind = Operation::Kind;

// Returns a receive or a claiming probe, which is then in flight. Other probes end on the way.
Operation* Session::match(std::uint64_t channel, std::uint64_t tag, std::uint64_t size) {
  if (incoming_.arrived != incoming_.size) [[unlikely]] {
    violation("a message began in the middle of another");
  }
  if (dropped_) [[unlikely]] {
    return nullptr;
  }
  while (Operation* const op = hub_.matcher.take_receive(inbox_, channel, tag)) {
    describe(*op, tag, size);
    op->arrival = hub_.matcher.next_arrival();
    if (op->kind != Kind::kProbe) [[likely]] {
      op->stage = Operation::Stage::kInFlight;
      receiving_.push_back(*op);
      return op;
    }
    hub_.end(*op);
  }
  return nullptr;
}

void Session::describe(Operation& op, std::uint64_t tag, std::uint64_t size) noexcept {
  if (op.session == nullptr) {
    bind(op);
  }
  op.tag = tag;
  op.size = size;
}

bool Session::truncates(Operation& op) {
  if (op.fill ? op.size == op.payload.size() : op.size <= op.payload.size()) [[likely]] {
    return false;
  }
  op.error = make_error(
      ADV_ERR_TRUNCATED, peer_,
      fmt::format("a message of {} bytes with tag {} does not {} a buffer of {}. {}", op.size,
                  op.tag, op.size < op.payload.size() ? "fill" : "fit", op.payload.size(),
                  op.fill ? "Give both sides the same length and type of element."
                          : "Pass a larger one, or probe for the length first."));
  return true;
}

// Returns null if nobody can ever receive the message.
Unmatched* Session::hold(const RecordHead& head, Form form, std::uint64_t size, std::size_t stored,
                         Operation* claimant) {
  check_pressure_is_heeded(form != Form::kAnnounced && size != 0);
  if (dropped_ || failure_ ||
      (claimant == nullptr && hub_.is_dead_channel && hub_.is_dead_channel(head.argument()))) {
    return nullptr;
  }
  Unmatched& message = hub_.matcher.hold(inbox_, head.argument(), head.word(), stored);
  message.form = form;
  message.size = size;
  message.whole = form == Form::kEager;
  update_pressure();
  if (claimant != nullptr) {
    claimant->value = hub_.matcher.claim(message);
    claimant->order_hook.unlink();
    if (claimant->kind == Kind::kReceive) {
      hub_.park(*claimant);
    } else {
      hub_.end(*claimant);
    }
  }
  return &message;
}

void Session::on_eager(const RecordHead& head, std::span<const std::byte> data) {
  Operation* const op = match(head.argument(), head.word(), data.size());
  if (op != nullptr && op->kind == Kind::kReceive && !op->is_gated()) {
    op->protocol = ADV_PROTOCOL_EAGER;
    if (!truncates(*op)) {
      op->payload.write(0, data);
    }
    end(*op);
  } else if (Unmatched* const message = hold(head, Form::kEager, data.size(), data.size(), op)) {
    std::ranges::copy(data, message->bytes().begin());
  }
}

void Session::on_first(const RecordHead& head, Reader body) {
  const auto size = body.take<std::uint64_t>();
  if (size > kMaxHeldBytes || size == 0) {
    violation("a chunked message has an impossible length");
  }
  Operation* const op = match(head.argument(), head.word(), size);
  incoming_ = {.size = size};
  update_direct_limit();
  if (op == nullptr || op->kind != Kind::kReceive || op->is_gated()) {
    incoming_.held = hold(head, Form::kChunked, size, size, op);
  } else {
    op->protocol = ADV_PROTOCOL_CHUNKED_EAGER;
    if (truncates(*op)) {
      end(*op);
    } else {
      incoming_.op = op;
    }
  }
  on_more(body.rest());
}

void Session::on_more(std::span<const std::byte> data) {
  if (data.size() > incoming_.size - incoming_.arrived) {
    violation("a chunk lies outside its message");
  }
  if (incoming_.op != nullptr) {
    incoming_.op->payload.write(incoming_.arrived, data);
  } else if (incoming_.held != nullptr) {
    std::ranges::copy(data, incoming_.held->bytes().subspan(incoming_.arrived).begin());
  }
  incoming_.arrived += data.size();
  if (incoming_.arrived == incoming_.size) {
    if (incoming_.op != nullptr) {
      end(*incoming_.op);
    } else if (incoming_.held != nullptr) {
      incoming_.held->whole = true;
    }
    incoming_ = {};
    update_direct_limit();
  }
}

void Session::take(Operation& op, Unmatched& message) noexcept {
  describe(op, message.tag, message.size);
  op.arrival = message.arrival;
  op.key.channel = message.channel;  // A receive of a claimed message names none.
  if (op.kind != Kind::kReceive || op.is_gated()) {
    try {
      if (op.kind != Kind::kProbe) {
        op.value = message.ticket != 0 ? message.ticket : hub_.matcher.claim(message);
      }
    } catch (const std::bad_alloc&) {
      op.error = out_of_memory_error();
    }
    if (op.kind == Kind::kReceive && !op.error) {
      hub_.park(op);
    } else {
      hub_.end(op);
    }
    return;
  }
  const bool announced = message.form == Form::kAnnounced;
  if (message.form == Form::kReturned) [[unlikely]] {
    take_returned(op);
  } else if (announced ? status_ != nullptr : !message.whole && failure_) {
    // A message that can no longer come still uses up its receive: later ones must not slip past.
    op.error = failure_ ? failure_ : status_;
    end(op);
  } else {
    op.stage = Operation::Stage::kInFlight;
    receiving_.push_back(op);
    guarded([&] { receive_held(op, message); });
  }
  drop_message(message);
  if (announced) {
    kick(false);
  }
}

void Session::receive_held(Operation& op, Unmatched& message) {
  if (message.form == Form::kAnnounced) {
    op.loans = message.pushed ? Loan::kPushed : 0;
    fetch(op, message.id, message.bytes(), false);
    return;
  }
  op.protocol = message.form == Form::kEager ? ADV_PROTOCOL_EAGER : ADV_PROTOCOL_CHUNKED_EAGER;
  if (truncates(op)) {
    end(op);
  } else if (message.whole) {
    op.payload.write(0, message.bytes());
    end(op);
  } else {
    op.payload.write(0, message.bytes().first(incoming_.arrived));
    incoming_.op = &op;
  }
}

}  // namespace adverb::protocol
