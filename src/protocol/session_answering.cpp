// The target's side of emulated one-sided operations. Each record is checked against the key as it
// stands then, so revoking needs no fence.

#include <atomic>

#include "protocol/session.hpp"

namespace adverb::protocol {

void Session::on_write(std::uint64_t id, Reader body) {
  const auto offset = body.take<std::uint64_t>();
  const auto data = body.rest();
  if (std::byte* const to = hub_.exposures.find(id, {offset, data.size()}, ADV_RIGHT_WRITE)) {
    std::ranges::copy(data, to);
  } else {
    write_refused_ = true;
  }
}

void Session::on_write_end(const RecordHead& head, Reader body) {
  const bool refused = std::exchange(write_refused_, false);
  answer({.refused = refused});
  if (head.kind() != RecordKind::kNotify) {
    return;
  }
  if (refused) {
    last_refused_ = body.take<std::uint64_t>();
  } else {
    on_eager(head, {});
  }
}

void Session::on_atomic(const RecordHead& head, const AtomicOperands& operands) {
  std::byte* const place =
      hub_.exposures.find(head.word(), {operands.offset, sizeof(std::uint64_t)}, ADV_RIGHT_ATOMIC);
  if (place == nullptr || reinterpret_cast<std::uintptr_t>(place) % sizeof(std::uint64_t) != 0) {
    answer({.refused = true});
    return;
  }
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(place));
  std::uint64_t old = operands.expected;
  if (head.kind() == RecordKind::kFetchAdd) {
    old = word.fetch_add(operands.operand);
  } else {
    word.compare_exchange_strong(old, operands.operand);
  }
  answer({.value = old});
}

void Session::answer(const Answer& answer) {
  if (answers_.size() == kMaxQuestions) {
    violation("it asked more than it may before being answered");
  }
  answers_.push_back(answer);
  mark_dirty();
}

void Session::write_answers(Writer& out) {
  while (!answers_.empty() && out.fits(1)) {
    Answer& next = answers_.front();
    const std::byte* from = nullptr;
    if (next.unread.size != 0) {
      from = hub_.exposures.find(next.id, next.unread, ADV_RIGHT_READ);
      next.refused = from == nullptr;
    }
    const std::size_t size = from != nullptr ? std::min(next.unread.size, out.room()) : 0;
    next.unread = {next.unread.offset + size, next.unread.size - size};
    Verdict verdict = next.unread.size == 0 ? Verdict::kComplete : Verdict::kPartial;
    if (next.refused) {
      verdict = Verdict::kRefused;
    }
    std::copy_n(
        from, size,
        out.add(RecordKind::kAnswer, static_cast<std::uint64_t>(verdict), next.value, size));
    if (verdict != Verdict::kPartial) {
      answers_.pop_front();
    }
  }
}

}  // namespace adverb::protocol
