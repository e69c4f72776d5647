// Registering an operation's memory, and posting its transfers, striped if there are rails.

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

// A transfer has at least this many chunks if it can, so that rails end together.
constexpr std::uint64_t kChunksPerTransfer = 16;
// What a transfer counts for among the bytes that await a flush: a work request's size.
constexpr std::uint64_t kTransferWeight = 64;

// The key of the `index`th of that rail's ranges. A peer that left it out gets its refusal.
std::uint32_t key_on(std::size_t rail, std::span<const RemoteRange> ranges, std::size_t index) {
  for (const RemoteRange& range : ranges) {
    if (range.rail == rail && index-- == 0) {
      return range.key;
    }
  }
  return 0;
}

}  // namespace

memory::Pin Session::pin_in(memory::Domain& domain, const Operation& op, std::span<std::byte> bytes,
                            unsigned access, bool may_bounce) {
  memory::Pin pin;
  if (op.region != nullptr && op.region->contains(bytes.data(), bytes.size())) {
    pin = op.region->pin(domain, access);
  } else if (may_bounce && bytes.size() <= traits_.bounce_bytes) {
    return pin;
  } else if (const auto region = hub_.regions.find(bytes.data(), bytes.size())) {
    pin = region->pin(domain, access);
  }
  if (!pin) {
    pin = hub_.regions.cache().pin(domain, bytes.data(), bytes.size(), access,
                                   counters_.registrations);
  }
  return pin;
}

// Registers the first `op.size` bytes for the link itself.
bool Session::pin(Operation& op, unsigned access, bool may_bounce) {
  if (!linked()) {
    return false;
  }
  if (!traits_.domain) {
    return true;
  }
  try {
    for (Payload::Piece& piece : op.payload.pieces_before(op.size)) {
      piece.pin = pin_in(*traits_.domain, op, piece.before(op.size), access, may_bounce);
    }
    return true;
  } catch (const os::Error& error) {
    op.payload.unpin();
    ++counters_.fallbacks;
    owner_.on_fallback(error);
    return false;
  }
}

std::uint64_t Session::chunk_bytes() const noexcept {
  if (!linked() || traits_.max_transfer == 0) {
    return traits_.attachments ? kMaxAttachment : traits_.frame_bytes;
  }
  return std::min(traits_.max_transfer, rails_ ? rails_->chunk_bytes() : link_->chunk_bytes());
}

std::size_t Session::rails_for(Operation& op) const {
  return linked() && op.size >= hub_.limits.stripe_from &&
                 op.payload.pieces().size() <= kMaxRemoteRanges
             ? rail_count()
             : 1;
}

// After `pin`, registers for the other rails in `mask`. One that has no locked memory left is just
// not used.
void Session::spread(Operation& op, unsigned access, unsigned mask) {
  for (std::size_t rail = 1; rail < rails_for(op); ++rail) {
    if ((mask >> rail & 1) == 0) {
      continue;
    }
    const auto& domain = rails_->traits(rail).domain;
    try {
      for (Payload::Piece& piece : op.payload.pieces_before(op.size)) {
        piece.rail_pins.resize(rail);
        memory::Pin& pin = piece.rail_pins.back();
        // The queue pairs of one port share a registration.
        for (std::size_t earlier = 0; earlier < rail && !pin; ++earlier) {
          if (rails_->traits(earlier).domain == domain) {
            pin = earlier == 0 ? piece.pin : piece.rail_pins[earlier - 1];
          }
        }
        if (!pin) {
          pin = pin_in(*domain, op, piece.before(op.size), access, false);
        }
      }
    } catch (const os::Error&) {
      return;
    }
    op.rails |= static_cast<std::uint8_t>(1U | 1U << rail);
  }
}

// Posts the next run of `op`'s payload, up to `limit` bytes of its `range`th remote range, on
// `rail` unless it is striped.
bool Session::post_transfer(Operation& op, link::Transfer transfer, std::uint64_t limit,
                            std::size_t range, std::size_t rail) {
  const auto run = op.payload.run_at(op.moved);
  transfer.local = run.data();
  transfer.size = std::min({run.size(), limit, traits_.max_transfer});
  transfer.cookie = &op;
  if (op.rails != 0) {
    transfer.size = std::min(
        transfer.size, std::clamp(op.size / kChunksPerTransfer, Pace::kShortestChunk, rails_->chunk_bytes()));
    const auto chosen = rails_->choose(op.rails, transfer.size, op.size - op.moved);
    if (!chosen) {
      return false;
    }
    rail = *chosen;
    transfer.size = std::min(transfer.size, rails_->traits(rail).max_transfer);
    transfer.remote_key = key_on(rail, op.ranges, range);
  }
  transfer.registration = op.payload.piece_at(op.moved).pin_on(rail);
  if (!(rails_ ? rails_->post(rail, transfer, op.rails != 0) : link_->post(transfer))) {
    return false;
  }
  op.stage = Operation::Stage::kInFlight;
  op.moved += transfer.size;
  ++op.holds;
  unflushed_ += kTransferWeight;
  return true;
}

void Session::on_transfer(void* cookie, bool refused) {
  Operation& op = *static_cast<Operation*>(cookie);
  if (op.rails != 0) {
    mark_dirty();
  }
  if (!refused) {
    guarded([&] { release(op); });
  } else if (op.kind != Operation::Kind::kReceive) {
    op.error = refusal();
    op.settled = true;
  } else if (!resumable_) {
    // No key of the program's is at fault: a dying process loses its memory before its queue pair.
    fail(ADV_ERR_PEER_LOST,
         "the peer withdrew a message that was being read: it has died or aborted.");
  }
}

}  // namespace adverb::protocol
