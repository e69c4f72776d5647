// The receiver's side of a rendezvous: reading an announced message, or pulling it.

#include "protocol/session.hpp"

namespace adverb::protocol {
namespace {

// Shorter pieces, in numbers, go faster in frames than as reads of their own.
constexpr std::uint64_t kMinAverageRead = 4096;

}  // namespace

void Session::on_announce(const RecordHead& head, Reader body) {
  const auto announcement = body.take<Announcement>();
  auto ranges = body.rest();
  if (ranges.size() > kMaxRemoteRanges * sizeof(RemoteRange)) {
    violation("an announcement has too many ranges");
  }
  last_announced_ = announcement.id;
  if (closing_) {
    // It is declined, but still uses up a receive: later messages must not slip past.
    control({.kind = RecordKind::kDone, .word = announcement.id});
  }
  Operation* const op = match(head.argument(), head.word(), announcement.size);
  if (op != nullptr && op->kind == Operation::Kind::kReceive && (closing_ || !op->is_gated())) {
    if (closing_) {
      op->error = status_;
      end(*op);
    } else {
      fetch(*op, announcement.id, ranges, announcement.pushed != 0);
    }
    return;
  }
  // Past the budget each message may only cost a constant.
  if (flow_.pressure() != Pressure::kNone && ranges.size() > sizeof(RemoteRange)) {
    const bool one_is_enough = body.take<RemoteRange>().size == announcement.size;
    ranges = ranges.first(one_is_enough ? sizeof(RemoteRange) : 0);
  }
  if (Unmatched* const message =
          hold(head, Unmatched::Form::kAnnounced, announcement.size, ranges.size(), op)) {
    message->id = announcement.id;
    message->pushed = announcement.pushed != 0;
    std::ranges::copy(ranges, message->bytes().begin());
  } else if (!closing_) {
    // Its send ends as it would have if the data had come, and been discarded.
    control({.kind = RecordKind::kDone,
             .argument = ADV_PROTOCOL_COPIED_RENDEZVOUS,
             .word = announcement.id});
  }
}

void Session::fetch(Operation& op, std::uint64_t id, std::span<const std::byte> ranges,
                    bool pushed) {
  op.serial = id;
  op.holds = 1;
  op.loans |= pushed ? Loan::kPushed : 0;
  op.protocol = pushed ? ADV_PROTOCOL_CHUNKED_EAGER : ADV_PROTOCOL_RENDEZVOUS;
  if (truncates(op) || op.size == 0) {
    conclude(op);
    return;
  }
  if (!pushed && id > stale_ranges_ && prepare_reads(op, ranges)) {
    fetching_.push_back(op);
    mark_dirty();
    return;
  }
  if (!pulled_.emplace(id, &op).second) {
    violation("it announced two messages with one id");
  }
  if (!pushed) {
    control({.kind = RecordKind::kPull, .word = id});
  }
}

void Session::write_pull(std::uint64_t id, Writer& out) {
  const auto found = pulled_.find(id);
  if (found == pulled_.end() || found->second->moved == found->second->size) {
    return;  // Its data was pushed meanwhile.
  }
  Operation& op = *found->second;
  // An attachment needs one run of memory, so the longest is offered.
  Extent longest;
  if (traits_.attachments && op.size >= kMinAttachment) {
    for (const Payload::Piece& piece : op.payload.pieces()) {
      const std::uint64_t size = std::min(piece.size, op.size - std::min(piece.start, op.size));
      if (size >= kMinAttachment && size > longest.size && piece.where.on_host()) {
        longest = {piece.start, size};
      }
    }
  }
  op.protocol = longest.size != 0 ? ADV_PROTOCOL_RENDEZVOUS : ADV_PROTOCOL_COPIED_RENDEZVOUS;
  out.add(RecordKind::kPull, wish_for(op), id, 0, Pull{op.moved, longest});
}

bool Session::prepare_reads(Operation& op, std::span<const std::byte> ranges) {
  if (ranges.empty() || traits_.max_transfer == 0 || !linked()) {
    return false;
  }
  std::uint64_t left = op.size;
  unsigned offered = 0;
  for (Reader in(ranges); !in.rest().empty();) {
    const RemoteRange& range = op.ranges.emplace_back(in.take<RemoteRange>());
    if (range.rail >= rail_count()) {
      violation("an announcement names a rail that does not exist");
    }
    offered |= 1U << range.rail;
    if (range.rail != 0) {
      continue;
    }
    if (range.size == 0 || range.size > left) {
      violation("an announcement's ranges are longer than its message");
    }
    left -= range.size;
  }
  if (left != 0) {
    violation("an announcement's ranges are shorter than its message");
  }
  const std::size_t pieces = op.payload.pieces().size();
  if ((pieces > kMaxRemoteRanges && op.size / pieces < kMinAverageRead) ||
      !pin(op, memory::kLocalWrite, true)) {
    return false;
  }
  spread(op, memory::kLocalWrite, offered);
  count_direct(op);
  return true;
}

void Session::post_reads() {
  while (!fetching_.empty()) {
    Operation& op = fetching_.front();
    std::uint64_t start = 0;
    std::size_t index = 0;
    for (const RemoteRange& range : op.ranges) {
      if (range.rail != 0) {
        continue;
      }
      for (const std::uint64_t end = start + range.size; op.moved < end;) {
        const link::Transfer read{.kind = link::Transfer::Kind::kRead,
                                  .remote_address = range.address + (op.moved - start),
                                  .remote_key = range.key};
        if (!post_transfer(op, read, end - op.moved, index)) {
          return;
        }
      }
      start += range.size;
      ++index;
    }
    release(pop(fetching_));
  }
}

std::byte* Session::on_data(std::uint64_t id, Reader body, std::size_t attached) {
  const auto offset = body.take<std::uint64_t>();
  const auto data = body.rest();
  const auto found = pulled_.find(id);
  // Data that was pushed before its receive came is dropped; it is sent again from the start.
  if (found == pulled_.end() || offset > found->second->moved) {
    return nullptr;
  }
  Operation& op = *found->second;
  const std::uint64_t size = data.size() + attached;
  if (size == 0 || size > op.size - offset ||
      (attached != 0 && (!data.empty() || attached > op.payload.run_at(offset).size() ||
                         !op.payload.piece_at(offset).where.on_host()))) {
    violation("data lies outside its message");
  }
  if (attached == 0) {
    if (op.loans != Loan::kPushed) {
      permit_staging(op);
    }
    op.payload.write(offset, data);
    note_pulled(op, offset + size);
    return nullptr;
  }
  attaching_ = &op;
  attaching_end_ = offset + size;
  return op.payload.run_at(offset).data();
}

void Session::on_attachment() {
  if (Operation* const op = std::exchange(attaching_, nullptr)) {
    guarded([&] { note_pulled(*op, attaching_end_); });
  }
}

void Session::note_pulled(Operation& op, std::uint64_t end) {
  op.moved = std::max(op.moved, end);
  if (op.moved == op.size && op.holds == 1) {
    pulled_.erase(op.serial);
    release(op);
  }
}

// The receive ends only once the sender has been told. Otherwise a program that stops progressing
// after its last receive could leave the send hanging. A withdrawn receive cannot wait for that:
// a stopped sender grants no credit.
void Session::conclude(Operation& op) {
  if (op.payload.on_device()) {
    land(op);
  }
  op.settled = true;
  op.stage = Operation::Stage::kCopied;
  op.holds = 1;
  control({.kind = RecordKind::kDone,
           .argument = op.protocol,
           .word = op.serial,
           .op = op.withdrawn ? nullptr : &op});
  if (op.withdrawn) [[unlikely]] {
    end(op);
  }
}

}  // namespace adverb::protocol
