// The initiator's side of one-sided operations: native where the link can, else emulated.

#include <fmt/core.h>

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

// Far more than a program revokes while a peer still holds an older key.
constexpr std::size_t kRevokedRemembered = 1024;
// What a transfer counts for among the bytes that await a flush: a work request's size.
constexpr std::uint64_t kTransferWeight = 64;

constexpr std::string_view kRefused =
    "the peer refused the key: it has been revoked. Ask the peer for a new one.";

bool is_atomic(const Operation& op) {
  return op.kind == Kind::kFetchAdd || op.kind == Kind::kCompareSwap;
}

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
  const std::uint32_t right = is_atomic(op) ? ADV_RIGHT_ATOMIC | ADV_RIGHT_CARD_ATOMIC
                                            : (writes ? ADV_RIGHT_WRITE : ADV_RIGHT_READ);
  if ((key.rights & right) == 0) {
    const char* const name = is_atomic(op) ? "ATOMIC" : (writes ? "WRITE" : "READ");
    refuse(fmt::format("the key does not permit this. Expose the memory with ADV_RIGHT_{}.", name));
  }
  for (const Payload::Piece& piece : op.payload.pieces()) {
    if (piece.place > key.size || piece.size > key.size - piece.place) {
      refuse(fmt::format("{} bytes at offset {} lie outside the {} that the key covers.",
                         piece.size, piece.place, key.size));
    }
    if (is_atomic(op) && (key.address + piece.place) % sizeof(std::uint64_t) != 0) {
      throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                      fmt::format("{}: the word at offset {} is not aligned to 8 bytes, as an "
                                  "atomic operation needs.",
                                  peer_, piece.place));
    }
  }
  if (revoked_.contains(key.id)) {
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
    const auto card_key = traits_.domain ? key.key_in(traits_.peer_domain) : std::nullopt;
    const bool card_only = is_atomic(op) && (key.rights & ADV_RIGHT_CARD_ATOMIC) != 0;
    if (card_key && (!is_atomic(op) || (card_only && traits_.atomics)) &&
        pin(op, op.size, op.kind == Kind::kWrite ? 0U : memory::kLocalWrite, true)) {
      op.protocol = ADV_PROTOCOL_NATIVE;
      op.target.remote_key = *card_key;
    } else if (card_only) {
      throw os::Error(ADV_ERR_ACCESS,
                      fmt::format("{}: the peer's card does this key's atomics, and this endpoint "
                                  "cannot use it. Expose the memory with ADV_RIGHT_ATOMIC, from an "
                                  "engine that does not demand verbs.",
                                  peer_));
    }
    if (op.size == 0 && !op.notify) {
      end(op);
      return;
    }
  }
  enqueue(op, more);
}

void Session::post_accesses() {
  while (!sending_.empty() && sending_.front().protocol == ADV_PROTOCOL_NATIVE) {
    Operation& op = sending_.front();
    while (op.moved < op.size) {
      const Payload::Piece& piece = op.payload.piece_at(op.moved);
      const link::Transfer transfer{
          .kind = transfer_kind(op.kind),
          .remote_address = op.target.address + piece.place + (op.moved - piece.start),
          .remote_key = op.target.remote_key,
          .operand = op.target.operand,
          .expected = op.target.expected};
      if (!post_transfer(op, transfer, op.size)) {
        return;
      }
    }
    if (op.notify) {
      return;
    }
    release(pop(sending_));
  }
}

// Posts the next run of `op`'s payload, up to `limit` bytes.
bool Session::post_transfer(Operation& op, link::Transfer transfer, std::uint64_t limit) {
  const auto run = op.payload.run_at(op.moved);
  transfer.local = run.data();
  transfer.size = std::min({run.size(), limit, traits_.max_transfer});
  transfer.registration = op.payload.piece_at(op.moved).pin.get();
  transfer.cookie = &op;
  if (!link_->post(transfer)) {
    return false;
  }
  op.stage = Stage::kInFlight;
  op.moved += transfer.size;
  ++op.holds;
  unflushed_ += kTransferWeight;
  return true;
}

void Session::on_transfer(void* cookie, bool refused) {
  Operation& op = *static_cast<Operation*>(cookie);
  if (!refused) {
    guarded([&] { release(op); });
  } else if (op.kind == Kind::kReceive) {
    // No key of the program's is at fault: a dying process loses its memory before its queue pair.
    fail(ADV_ERR_PEER_LOST,
         "the peer withdrew a message that was being read: it has died or aborted.");
  } else {
    op.error = make_error(ADV_ERR_ACCESS, peer_, kRefused);
    op.settled = true;
  }
}

bool Session::write_access(Operation& op, Writer& out) {
  if (op.protocol == ADV_PROTOCOL_NATIVE) {
    if (op.moved < op.size || !op.notify || !out.fits(0)) {
      return false;
    }
    op.stage = Stage::kInFlight;
    out.add(RecordKind::kEager, op.key.channel, op.tag);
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
    out.add(op.notify ? RecordKind::kNotify : RecordKind::kWriteEnd, op.key.channel, op.tag);
  }
  release(pop(sending_));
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
    op->error = make_error(ADV_ERR_ACCESS, peer_, kRefused);
  } else if (local.size != 0) {
    violation("an answer is cut short");
  } else if (is_atomic(*op)) {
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
  // A peer that is stopped must not make these pile up.
  if (traits_.domain && !status_ && controls_.size() < kRevokedRemembered) {
    guarded([&] { control({.kind = RecordKind::kRevoked, .word = id}); });
  }
}

void Session::on_revoked(std::uint64_t id) {
  if (revoked_.insert(id).second) {
    revoked_order_.push_back(id);
  }
  if (revoked_order_.size() > kRevokedRemembered) {
    revoked_.erase(revoked_order_.front());
    revoked_order_.pop_front();
  }
}

}  // namespace adverb::protocol
