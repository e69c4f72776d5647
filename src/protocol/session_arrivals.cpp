// Taking frames apart.

#include "protocol/session_plain.hpp"

namespace adverb::protocol {
namespace {

// After so many messages a program may be running out of receives, and a message that has to wait
// for one costs several times as much.
constexpr unsigned kSatedAfter = 32;

bool is_rma_request(RecordKind kind) {
  return kind >= RecordKind::kWrite && kind <= RecordKind::kSwap;
}

}  // namespace

// The short cut is for one short message that a plain receive awaits.
std::byte* Session::on_frame(std::span<const std::byte> frame, std::size_t attached) {
  const std::size_t size = frame.size() - kEagerOverhead;
  if (size >= short_below_) [[unlikely]] {
    return take_frame(frame, attached);
  }
  Reader in(frame.first<kEagerOverhead>());
  const auto header = in.take<FrameHeader>();
  if (!flow_.arrive_calmly(header)) [[unlikely]] {
    return take_frame(frame, attached);
  }
  if (flow_.has_news(header)) {
    if (!flow_.take_ack(header)) [[unlikely]] {
      return reject_frame();
    }
    if (barriers_ != 0 || backlog_.has_spent(flow_.acked())) [[unlikely]] {
      return take_records(frame, attached);
    }
  }
  const auto head = in.take<RecordHead>();
  Operation* const op = head.is_plain(size) && hub_.matcher.seems_uncontested(inbox_, head.word())
                            ? plain_taker(head.word(), size)
                            : nullptr;
  if (op == nullptr) [[unlikely]] {
    return take_foremost(frame, attached);
  }
  end_plain_receive(*op, size);
  os::copy_short(op->payload.run(), frame.data() + kEagerOverhead, size);
  return nullptr;
}

// The next best is one whose receive is the first of the fresh ones, and needs no look at others.
[[gnu::noinline]] std::byte* Session::take_foremost(std::span<const std::byte> frame,
                                                    std::size_t attached) {
  Reader in(frame.subspan(sizeof(FrameHeader)));
  const auto head = in.take<RecordHead>();
  const std::size_t size = in.rest().size();
  Operation* const op = is_empty(inbox_.fresh) ? nullptr : &inbox_.fresh.front();
  if (op == nullptr || !op->foremost || size != op->payload.size() ||
      head != RecordHead(RecordKind::kEager, size, op->key.channel, op->key.tag)) {
    return take_records(frame, attached);
  }
  inbox_.fresh.pop_front();
  op->size = size;
  op->tag = op->key.tag;
  op->protocol = ADV_PROTOCOL_EAGER;
  os::copy_short(op->payload.run(), in.rest().data(), size);
  counters_.received[ADV_PROTOCOL_EAGER].add(size);
  hub_.end(*op);
  return nullptr;
}

[[gnu::noinline]] std::byte* Session::reject_frame() noexcept {
  guarded(Flow::reject);
  return nullptr;
}

[[gnu::noinline]] std::byte* Session::take_frame(std::span<const std::byte> frame,
                                                 std::size_t attached) {
  if (failure_) [[unlikely]] {
    return nullptr;
  }
  const bool resumes = awaits_resumption_;
  guarded([&] {
    Reader in(frame);
    if (resumes) [[unlikely]] {
      on_resumption(in);
    } else {
      take_header(in.take<FrameHeader>());
    }
  });
  return resumes || failure_ ? nullptr : take_records(frame, attached);
}

// The frame's header has been taken.
[[gnu::noinline]] std::byte* Session::take_records(std::span<const std::byte> frame,
                                                   std::size_t attached) {
  std::byte* destination = nullptr;
  backlog_.trim(flow_.acked());
  if (throttled_ && !backlog_.full()) [[unlikely]] {
    throttled_ = false;
    update_direct_limit();
    mark_dirty();
  }
  if (closing_ && frame.size() != sizeof(FrameHeader)) [[unlikely]] {
    flow_.acknowledge_soon();
  }
  guarded([&] {
    Reader in(frame.subspan(sizeof(FrameHeader)));
    unsigned records = 0;
    for (; !failure_; ++records) {
      records += take_plain_records(in, kMaxRecords - records);
      if (in.rest().empty()) {
        break;
      }
      if (records == kMaxRecords) [[unlikely]] {
        violation("a frame has too many records");
      }
      const auto head = in.take<RecordHead>();
      const auto body = in.take(head.length());
      destination = dispatch(head, Reader(body), in.rest().empty() ? attached : 0);
    }
    sated = records >= kSatedAfter;
  });
  if (flow_.frame_due() || stalled_ || barriers_ != 0) {
    mark_dirty();
  }
  return destination;
}

void Session::take_header(const FrameHeader& header) {
  flow_.arrive(header);
  take_pressure(header);
  if ((header.flags & FrameHeader::kStarved) != 0 && pool_ != nullptr) [[unlikely]] {
    borrow(flow_.window());
  }
}

// Takes messages for as long as plain receives await them in order. Returns their number.
unsigned Session::take_plain_records(Reader& in, unsigned most) {
  if (incoming_.size != 0) {
    return 0;
  }
  auto rest = in.rest();
  unsigned count = 0;
  for (; count < most && rest.size() >= sizeof(RecordHead); ++count) {
    Reader record(rest);
    const auto head = record.take<RecordHead>();
    const std::size_t size = head.length();
    Operation* const op = head.is_plain(size) ? plain_taker(head.word(), size) : nullptr;
    if (op == nullptr || !hub_.matcher.is_uncontested(inbox_, head.word())) {
      break;
    }
    const std::byte* const data = record.take(size).data();
    end_plain_receive(*op, size);
    os::copy_bytes(op->payload.run(), data, size);
    rest = record.rest();
  }
  in = Reader(rest);
  return count;
}

std::byte* Session::dispatch(const RecordHead& head, Reader body, std::size_t attached) {
  if (dropped_ && is_rma_request(head.kind())) [[unlikely]] {
    // The goodbye, or the link's end, fails the peer's operation.
    return nullptr;
  }
  switch (head.kind()) {
    case RecordKind::kData:
      return on_data(head.word(), body, attached);
    case RecordKind::kEager:
      on_eager(head, body.rest());
      break;
    case RecordKind::kFirst:
      on_first(head, body);
      break;
    case RecordKind::kMore:
      on_more(body.rest());
      break;
    case RecordKind::kAnnounce:
      on_announce(head, body);
      break;
    case RecordKind::kPull:
      on_pull(head.word(), head.argument(), body.take<Pull>());
      break;
    case RecordKind::kDone:
      on_done(head.word(), head.argument());
      break;
    case RecordKind::kLoan:
      on_loan(head.word(), body);
      break;
    case RecordKind::kReturn:
      on_return(head.word());
      break;
    case RecordKind::kGoodbye:
      on_goodbye();
      break;
    case RecordKind::kRecall:
      if (!std::exchange(giving_back_, true)) {
        control({.kind = RecordKind::kGiveBack});
      }
      break;
    case RecordKind::kGiveBack:
      flow_.take_back(head.word());
      repay(static_cast<std::uint32_t>(head.word()));
      break;
    case RecordKind::kWrite:
      on_write(head.word(), body);
      break;
    case RecordKind::kWriteEnd:
    case RecordKind::kNotify:
      on_write_end(head, body);
      break;
    case RecordKind::kWritten:
      on_eager(head, {});
      break;
    case RecordKind::kRead:
      answer({.id = head.word(), .unread = body.take<Extent>()});
      break;
    case RecordKind::kFetchAdd:
    case RecordKind::kSwap:
      on_atomic(head, body.take<AtomicOperands>());
      break;
    case RecordKind::kAnswer:
      on_answer(head, body.rest());
      break;
    case RecordKind::kRevoked:
      on_revoked(head.word());
      break;
    default:
      violation("a record is of an unknown kind");
  }
  return nullptr;
}

}  // namespace adverb::protocol
