// Giving a message back, so that a receive that nobody waits for any more has no effect.

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

// A stager writes behind and reads ahead, so it must be idle whenever it changes direction.
void read_back(Payload& payload, std::span<std::byte> to) {
  if (!payload.on_device()) {
    payload.read(0, to);
    return;
  }
  payload.stager().finish();
  try {
    payload.read(0, to);
  } catch (...) {
    payload.stager().quit();
    throw;
  }
  payload.stager().quit();
}

}  // namespace

void Session::give_back(Operation& op, std::uint64_t ticket) {
  if (dropped_) {
    return;
  }
  if (op.kind == Operation::Kind::kClaim) {
    if (Unmatched* const message = hub_.matcher.find_claimed(op.value)) {
      hub_.matcher.restore(*message);
      offer(*message);
    }
    return;
  }
  // Ending a receive has let go of the stager through which a GPU's memory is read.
  if (!std::ranges::all_of(op.payload.pieces(), &memory::Place::on_host, &Payload::Piece::where)) {
    op.payload.locate(*hub_.accelerator);
  }
  Unmatched& message = keep_returned(op, op.size, ticket);
  op.payload.let_go();
  offer(message);
}

void Session::withdraw(Operation& op, std::uint64_t ticket) {
  if (failure_ || dropped_) {
    return;  // It ends as soon as the link has stopped.
  }
  const auto returned = hub_.returned.find(op.arrival);
  const auto pulled = pulled_.find(op.serial);
  const bool is_pulled = pulled != pulled_.end() && pulled->second == &op;
  Unmatched* message = nullptr;
  if (returned != hub_.returned.end() && returned->second.taker == &op) {
    message = &hold_place(op, ticket);
    returned->second.taker = nullptr;
  } else if (op.settled) {
    cancel(op);  // It has its message, so it ends well at once.
    return;
  } else if (op.holds > 1 || (!is_pulled && incoming_.op != &op)) {
    op.withdrawn = true;
    return;  // A card or a GPU is at work on the buffer, and needs no peer to finish.
  } else {
    const bool attaching = attaching_ == &op;
    const Payload::Piece& piece = op.payload.piece_at(attaching ? attaching_end_ - 1 : 0);
    const std::uint64_t written =
        is_pulled ? std::max(op.moved, attaching ? attaching_end_ : 0) : incoming_.arrived;
    message = &keep_returned(op, written, ticket);
    Operation& transfer = hub_.returned.at(op.arrival).transfer;
    transfer.stage = op.stage;
    transfer.serial = op.serial;
    transfer.holds = op.holds;
    transfer.loans = op.loans;
    transfer.moved = op.moved;
    transfer.order_hook.swap_nodes(op.order_hook);
    (is_pulled ? pulled->second : incoming_.op) = &transfer;
    if (attaching) {
      attaching_ = &transfer;
      if (link_ != nullptr) {
        link_->move_attachment(piece.data, transfer.payload.run() + piece.start);
      }
    }
  }
  message->whole = false;
  op.error = cancelled_error();
  hub_.end(op);
  offer(*message);
}

// Copies the first `written` bytes out of a receive's buffer. Changes nothing if it throws.
Unmatched& Session::keep_returned(Operation& op, std::uint64_t written, std::uint64_t ticket) {
  auto bytes = std::make_unique_for_overwrite<ReturnedMessage::Bytes>(op.size);
  read_back(op.payload, {bytes.get(), written});
  ReturnedMessage& returned = hub_.returned[op.arrival];
  returned.bytes = std::move(bytes);
  Operation& transfer = returned.transfer;
  transfer.stage = Operation::Stage::kEnded;
  transfer.returned = true;
  transfer.session = this;
  transfer.arrival = op.arrival;
  transfer.protocol = op.protocol;
  transfer.size = op.size;
  transfer.tag = op.tag;
  transfer.payload.assign(returned.bytes.get(), op.size);
  try {
    return hold_place(op, ticket);
  } catch (...) {
    hub_.returned.erase(op.arrival);
    throw;
  }
}

// Puts a receive's message where it was among the unmatched ones, or back under its `ticket`.
Unmatched& Session::hold_place(const Operation& op, std::uint64_t ticket) {
  Unmatched& message = hub_.matcher.hold(inbox_, op.key.channel, op.tag, 0);
  message.form = Unmatched::Form::kReturned;
  message.size = op.size;
  try {
    hub_.matcher.claim(message, ticket);
  } catch (...) {
    hub_.matcher.drop(message);
    throw;
  }
  message.arrival = op.arrival;
  if (ticket == 0) {
    hub_.matcher.restore(message);
  }
  hub_.returned.find(op.arrival)->second.place = &message;
  return message;
}

// Shows a message that is unmatched again to the receives and probes that were posted meanwhile.
void Session::offer(Unmatched& message) noexcept {
  guarded([&] {
    while (message.ticket == 0) {
      Operation* const op = hub_.matcher.take_receive(inbox_, message.channel, message.tag);
      if (op == nullptr) {
        if (hub_.is_dead_channel && hub_.is_dead_channel(message.channel)) {
          drop_message(message);
        }
        return;
      }
      const bool only_looks = op->kind == Operation::Kind::kProbe;
      take(*op, message);
      if (!only_looks) {
        return;
      }
    }
  });
  update_pressure();
}

void Session::take_returned(Operation& op) noexcept {
  ReturnedMessage& returned = hub_.returned.find(op.arrival)->second;
  if (returned.transfer.stage != Operation::Stage::kEnded) {
    op.stage = Operation::Stage::kInFlight;
    returned.taker = &op;
    return;
  }
  op.protocol = returned.transfer.protocol;
  op.error = returned.transfer.error;
  try {
    if (!op.error && !truncates(op)) {
      op.payload.write(0, {returned.bytes.get(), op.size});
    }
  } catch (const os::Error& error) {
    op.error = make_error(error.code(), peer_, error.message());
  } catch (const std::bad_alloc&) {
    op.error = out_of_memory_error();
  }
  if (op.payload.on_device()) {
    land(op);
  }
  hub_.end(op);
}

// The message has left the matcher. Its bytes go once they have all come.
void Session::forget_returned(std::uint64_t arrival) noexcept {
  const auto found = hub_.returned.find(arrival);
  found->second.place = nullptr;
  if (found->second.transfer.stage == Operation::Stage::kEnded) {
    found->second.bytes.reset();
    hub_.last_returned = hub_.returned.extract(found);
  }
}

void Session::end_returned(Operation& transfer) noexcept {
  transfer.stage = Operation::Stage::kEnded;
  const ReturnedMessage& returned = hub_.returned.find(transfer.arrival)->second;
  if (returned.taker != nullptr) {
    take_returned(*returned.taker);
  }
  if (returned.place != nullptr) {
    returned.place->whole = !transfer.error;
  } else {
    forget_returned(transfer.arrival);
  }
}

}  // namespace adverb::protocol
