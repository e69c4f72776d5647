// The target's side of emulated one-sided operations. Each record is checked against the key as it
// stands then, so revoking needs no fence.

#include <atomic>

#include "protocol/session.hpp"

namespace adverb::protocol {

memory::Stager& Session::stager_for_peer(std::optional<memory::Stager> GpuWork::* which) {
  auto& stager = gpu_work().*which;
  if (!stager) {
    // What a card wrote before must not be missed, or land afterwards.
    hub_.exposures.flush();
    stager.emplace(*hub_.accelerator);
  }
  return *stager;
}

// Also for a key that has been revoked.
void Session::end_staging_for_peer() {
  if (gpu_) {
    gpu_->reader.reset();
    if (gpu_->writer) {
      gpu_->writer->finish();
      gpu_->writer.reset();
    }
  }
}

void Session::on_write(std::uint64_t id, Reader body) {
  const auto offset = body.take<std::uint64_t>();
  const auto data = body.rest();
  const auto [to, place] = hub_.exposures.find(id, {offset, data.size()}, ADV_RIGHT_WRITE);
  if (to == nullptr) {
    write_refused_ = true;
  } else if (place.on_host()) {
    std::ranges::copy(data, to);
  } else {
    stager_for_peer(&GpuWork::writer).write(place.device, to, data);
    counters_.gpu_staged_bytes += data.size();
  }
}

void Session::on_write_end(const RecordHead& head, Reader body) {
  end_staging_for_peer();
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
  const auto [data, place] =
      hub_.exposures.find(head.word(), {operands.offset, sizeof(std::uint64_t)}, ADV_RIGHT_ATOMIC);
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % sizeof(std::uint64_t) != 0) {
    answer({.refused = true});
    return;
  }
  // On a GPU it is atomic among peers only, since this engine does them one by one.
  std::uint64_t copy = 0;
  if (!place.on_host()) {
    hub_.exposures.flush();
    hub_.accelerator->copy(place.device, &copy, data, sizeof copy)->wait();
  }
  const std::atomic_ref word(place.on_host() ? *reinterpret_cast<std::uint64_t*>(data) : copy);
  std::uint64_t old = operands.expected;
  if (head.kind() == RecordKind::kFetchAdd) {
    old = word.fetch_add(operands.operand);
  } else {
    word.compare_exchange_strong(old, operands.operand);
  }
  if (!place.on_host() && copy != old) {
    hub_.accelerator->copy(place.device, data, &copy, sizeof copy)->wait();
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
    Exposures::Found from;
    if (next.unread.size != 0) {
      from = hub_.exposures.find(next.id, next.unread, ADV_RIGHT_READ);
      next.refused = from.data == nullptr;
    }
    const std::span run(from.data, from.data != nullptr ? next.unread.size : 0);
    const std::size_t size = std::min(run.size(), out.room());
    next.unread = {next.unread.offset + size, next.unread.size - size};
    Verdict verdict = next.unread.size == 0 ? Verdict::kComplete : Verdict::kPartial;
    if (next.refused) {
      verdict = Verdict::kRefused;
    }
    std::byte* const to =
        out.add(RecordKind::kAnswer, static_cast<std::uint64_t>(verdict), next.value, size);
    if (from.place.on_host()) {
      std::copy_n(run.data(), size, to);
    } else {
      stager_for_peer(&GpuWork::reader).read(from.place.device, run, {to, size});
      counters_.gpu_staged_bytes += size;
      if (size == run.size()) {
        gpu_->reader.reset();
      }
    }
    if (verdict != Verdict::kPartial) {
      answers_.pop_front();
    }
  }
}

}  // namespace adverb::protocol
