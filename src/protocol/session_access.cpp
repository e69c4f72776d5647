// The initiator's side of one-sided operations: native where the link can, else emulated.

#include <fmt/core.h>

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

// Far more than a program revokes while a peer still holds an older key.
constexpr std::size_t kRevokedRemembered = 1024;

constexpr std::string_view kRefused =
    "the peer refused the key: it has been revoked. Ask the peer for a new one.";

constexpr std::string_view kNoCard =
    "the peer's card does this key's atomics, and this endpoint cannot use it. Expose the memory "
    "with ADV_RIGHT_ATOMIC, from an engine that does not demand verbs.";

link::Transfer::Kind transfer_kind(Kind kind) {
  using To = link::Transfer::Kind;
  switch (kind) {
    case Kind::kWrite:
      return To::kWrite;
    case Kind::kFetchAdd:
      return To::kFetchAdd;
    case Kind::kCompareSwap:
      return To::kCompareSwap;
    default:
      return To::kRead;
  }
}

}  // namespace

// All that can be checked here is, since a card that refuses also breaks the link.
void Session::check_access(Operation& op, const RemoteKey& key) const {
  const auto refuse = [&](std::string_view cause) {
    throw os::Error(ADV_ERR_ACCESS, fmt::format("{}: {}", peer_, cause));
  };
  const bool writes = op.kind == Kind::kWrite;
  const std::uint32_t right = op.is_atomic() ? ADV_RIGHT_ATOMIC | ADV_RIGHT_CARD_ATOMIC
                                             : (writes ? ADV_RIGHT_WRITE : ADV_RIGHT_READ);
  if ((key.rights & right) == 0) {
    const char* const name = op.is_atomic() ? "ATOMIC" : (writes ? "WRITE" : "READ");
    refuse(fmt::format("the key does not permit this. Expose the memory with ADV_RIGHT_{}.", name));
  }
  for (const Payload::Piece& piece : op.payload.pieces()) {
    if (piece.place > key.size || piece.size > key.size - piece.place) {
      refuse(fmt::format("{} bytes at offset {} lie outside the {} that the key covers.",
                         piece.size, piece.place, key.size));
    }
    if (op.is_atomic() && (key.address + piece.place) % sizeof(std::uint64_t) != 0) {
      throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                      fmt::format("{}: the word at offset {} is not aligned to 8 bytes, as an "
                                  "atomic operation needs.",
                                  peer_, piece.place));
    }
  }
  if (revoked_ && revoked_->ids.contains(key.id)) {
    refuse(kRefused);
  }
}

void Session::access(Operation& op, const RemoteKey& key, bool more) {
  op.size = op.payload.size();
  op.protocol = ADV_PROTOCOL_EMULATED;
  op.target.id = key.id;
  op.target.address = key.address;
  if (!status_) {
    check_access(op, key);
    if (op.is_atomic() && (key.rights & ADV_RIGHT_CARD_ATOMIC) != 0) {
      // Its word is small enough to need no registration.
      op.protocol = ADV_PROTOCOL_NATIVE;
      op.target.domain = key.rails.front().domain;
      op.target.remote_key = key.rails.front().key;
      if (linked() && !atomic_rail(op)) {
        throw os::Error(ADV_ERR_ACCESS, fmt::format("{}: {}", peer_, kNoCard));
      }
    } else if (!op.is_atomic() && traits_.domain) {
      prepare_native(op, key);
    }
    if (op.protocol == ADV_PROTOCOL_NATIVE) {
      count_direct(op);
    } else if (must_not_stage(op)) {
      refuse_staging(
          "A one-sided operation needs verbs, and memory that the cards of both sides take.");
    }
    if (op.size == 0 && !op.notify) {
      end(op);
      return;
    }
  }
  enqueue(op, more);
}

void Session::prepare_native(Operation& op, const RemoteKey& key) {
  const unsigned access = op.kind == Kind::kWrite ? 0U : memory::kLocalWrite;
  const auto card_key = key.key_in(traits_.peer_domain);
  if (!card_key || !pin(op, access, true)) {
    return;
  }
  op.protocol = ADV_PROTOCOL_NATIVE;
  op.target.remote_key = *card_key;
  if (const std::size_t rails = rails_for(op); rails > 1) {
    unsigned covered = 0;
    for (std::uint32_t rail = 0; rail < rails; ++rail) {
      if (const auto rail_key = key.key_in(rails_->traits(rail).peer_domain)) {
        op.ranges.push_back({key.address, key.size, *rail_key, rail});
        covered |= 1U << rail;
      }
    }
    spread(op, access, covered);
  }
}

// One card does all of a key's atomics, so they must go to that one.
std::optional<std::size_t> Session::atomic_rail(const Operation& op) const noexcept {
  for (std::size_t rail = 0; rail < rail_count(); ++rail) {
    const link::Traits& traits = traits_of(rail);
    if (traits.domain && traits.atomics && traits.peer_domain == op.target.domain) {
      return rail;
    }
  }
  return std::nullopt;
}

SharedError Session::refusal() const noexcept {
  return make_error(ADV_ERR_ACCESS, peer_, kRefused);
}

void Session::post_accesses() {
  while (!sending_.empty() && (!sending_.front().gate || pass_gates()) && !sending_.empty() &&
         sending_.front().protocol == ADV_PROTOCOL_NATIVE) {
    Operation& op = sending_.front();
    const auto rail = op.is_atomic() ? atomic_rail(op) : std::optional<std::size_t>(0);
    if (!rail || peer_dropped_) [[unlikely]] {
      op.error = peer_dropped_ ? make_error(ADV_ERR_CLOSED, peer_, "the peer closed the endpoint.")
                               : make_error(ADV_ERR_ACCESS, peer_, kNoCard);
      end(op);
      continue;
    }
    // Another rail could overtake a write that has ended on the main link.
    if ((op.rails != 0 || *rail != 0) && op.moved == 0 && !link_->placed()) {
      return;
    }
    while (op.moved < op.size) {
      const Payload::Piece& piece = op.payload.piece_at(op.moved);
      const link::Transfer transfer{
          .kind = transfer_kind(op.kind),
          .remote_address = op.target.address + piece.place + (op.moved - piece.start),
          .remote_key = op.target.remote_key,
          .operand = op.target.operand,
          .expected = op.target.expected};
      if (!post_transfer(op, transfer, op.size, 0, *rail)) {
        return;
      }
    }
    if (op.notify) {
      return;
    }
    release(pop(sending_));
  }
}

void Session::write_notification(Operation& op, RecordKind kind, Writer& out) {
  if (op.target.notified_in == 0) {
    op.serial = ++last_id_;
  }
  op.target.notified_in = flow_.sent() + 1;
  out.add(kind, op.key.channel, op.tag, 0, op.serial);
}

bool Session::write_access(Operation& op, Writer& out) {
  if (op.protocol == ADV_PROTOCOL_NATIVE) {
    // A frame follows the writes of its own link, but could overtake those of other rails.
    const bool awaits_rails = op.rails != 0 && op.holds > 1;
    if (op.moved < op.size || !op.notify || awaits_rails || !out.fits(sizeof op.serial)) {
      return false;
    }
    op.stage = Stage::kInFlight;
    write_notification(op, RecordKind::kWritten, out);
    leave(op);
    return true;
  }
  const auto has_room = [&] {
    return out.fits(sizeof(AtomicOperands)) && questions_.size() < kMaxQuestions;
  };
  while (op.moved < op.size) {
    if (!has_room()) {
      return false;
    }
    op.stage = Stage::kInFlight;
    const Payload::Piece& piece = op.payload.piece_at(op.moved);
    const std::uint64_t place = piece.place + (op.moved - piece.start);
    std::uint64_t size = piece.start + piece.size - op.moved;
    if (op.kind == Kind::kWrite) {
      size = std::min(size, out.room() - sizeof place);
      op.payload.read(op.moved, {out.add(RecordKind::kWrite, 0, op.target.id, size, place), size});
    } else if (op.kind == Kind::kRead) {
      ask(op, {op.moved, size});
      out.add(RecordKind::kRead, 0, op.target.id, 0, Extent{place, size});
    } else {
      ask(op, {});
      out.add(op.kind == Kind::kFetchAdd ? RecordKind::kFetchAdd : RecordKind::kSwap, 0,
              op.target.id, 0, AtomicOperands{place, op.target.operand, op.target.expected});
    }
    op.moved += size;
  }
  if (op.kind == Kind::kWrite) {
    if (!has_room()) {
      return false;
    }
    op.stage = Stage::kInFlight;
    ask(op, {});
    if (op.notify) {
      write_notification(op, RecordKind::kNotify, out);
    } else {
      out.add(RecordKind::kWriteEnd, 0, 0);
    }
  }
  op.queue_hook.unlink();
  release(op);
  return true;
}

void Session::ask(Operation& op, Extent local) {
  questions_.push_back({&op, local});
  ++op.holds;
}

void Session::on_answer(const RecordHead& head, std::span<const std::byte> data) {
  if (questions_.empty() || data.size() > questions_.front().local.size) {
    violation("it answered what was not asked");
  }
  auto& [op, local] = questions_.front();
  op->payload.write(local.offset, data);
  local = {local.offset + data.size(), local.size - data.size()};
  const auto verdict = static_cast<Verdict>(head.argument());
  if (verdict == Verdict::kPartial) {
    return;
  }
  if (verdict == Verdict::kRefused) {
    op->error = refusal();
  } else if (local.size != 0) {
    violation("an answer is cut short");
  } else if (op->is_atomic()) {
    op->value = head.word();
  }
  Operation& answered = *op;
  if (questions_.size() == kMaxQuestions) {
    mark_dirty();
  }
  questions_.pop_front();
  release(answered);
}

void Session::tell_revoked(std::uint64_t id) noexcept {
  guarded([&] { end_staging_for_peer(); });
  // A peer that is stopped must not make these pile up.
  if ((traits_.domain || resumable_) && !status_ && controls_.size() < kRevokedRemembered) {
    guarded([&] { control({.kind = RecordKind::kRevoked, .word = id}); });
  }
}

void Session::on_revoked(std::uint64_t id) {
  if (!revoked_) {
    revoked_ = std::make_unique<Revoked>();
  }
  auto& [order, ids] = *revoked_;
  if (ids.insert(id).second) {
    order.push_back(id);
  }
  if (order.size() > kRevokedRemembered) {
    ids.erase(order.front());
    order.pop_front();
  }
}

}  // namespace adverb::protocol
