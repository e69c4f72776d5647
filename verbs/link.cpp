// The engine's part of a link's life.
#include "verbs/link.hpp"

#include <fmt/core.h>

#include <array>

#include "verbs/errors.hpp"

namespace adverb::verbs {
namespace {

// A halted queue pair flushes within milliseconds. Some devices never complete a request that was
// posted after an error, nor does a removed one. Only destroying the queue pair ends such a
// request.
constexpr std::chrono::milliseconds kFlushPatience{100};

}  // namespace

void Link::start(link::Sink& sink) {
  const std::lock_guard turn(hub_.turnstile_);
  sink_ = &sink;
  phase_ = Phase::kStarted;
  hub_.begin_polling(*polled_);
  hub_.enlist(*this);
}

std::byte* Link::reserve(std::size_t /*bytes*/) {
  if (halted_) [[unlikely]] {
    return nullptr;
  }
  // The room may be the last slot, and is held until a flush.
  takes_short_ = false;
  std::byte* const room = sends_.reserve();
  if (room == nullptr) [[unlikely]] {
    wait_for_room(true);
  }
  return room;
}

void Link::commit(std::size_t bytes) {
  if (halted_) [[unlikely]] {
    unconfirmed_ = true;
    return;
  }
  sends_.commit(bytes);
}

bool Link::post(const link::Transfer& transfer) {
  const std::size_t most =
      transfer.registration != nullptr ? traits_.max_transfer : traits_.bounce_bytes;
  if (transfer.size > most && !halted_) [[unlikely]] {
    break_now(describe([&] {
      return os::Error(ADV_ERR_INVALID_ARGUMENT,
                       fmt::format("{}: a transfer of {} bytes is over the limit of {}.", name_,
                                   transfer.size, most));
    }));
  }
  if (halted_) [[unlikely]] {
    return false;
  }
  const bool with_buffer = sends_.needs_buffer(transfer);
  // While `placed` waits, a stream of later writes must not keep its answer false.
  const bool until_placed = (transfer.until_placed || awaits_placement_) && !iwarp_ &&
                            transfer.kind != link::Transfer::Kind::kRead;
  if (!sends_.has_room(with_buffer, until_placed)) {
    wait_for_room(with_buffer);
    return false;
  }
  if (until_placed) {
    sends_.add_until_placed(transfer, flush_read_);
  } else {
    sends_.add(transfer);
  }
  return true;
}

bool Link::placed() {
  if (sends_.has_unplaced() && !awaits_placement_ && !halted_) {
    if (sends_.has_room(false)) {
      awaits_placement_ = true;
      post_flush_read();
    } else {
      wait_for_room(false);
    }
  }
  return !sends_.has_unplaced();
}

bool Link::flush() {
  const std::size_t free_before = hub_.pool_.buffers.size();
  sends_.cancel();
  if (sends_.has_staged()) {
    post_staged();
  }
  // No completion will tell of these buffers.
  if (hub_.contended_ && hub_.pool_.buffers.size() > free_before) {
    hub_.alert();
  }
  takes_short_ =
      !halted_ && sends_.max_inline() >= kWordsBytes + link::kShortBody && sends_.has_room(false);
  return !halted_;
}

adv_status Link::send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                            const void* body, std::size_t size) noexcept {
  std::array<std::byte, kWordsBytes + link::kShortBody> frame;
  build(frame.data(), first, second, third, body, size);
  const int number = sends_.post_inline(queue_pair_.get(), frame.data(), kWordsBytes + size);
  unconfirmed_ = iwarp_ || sends_.ends_unsignalled();
  takes_short_ = sends_.has_room(false);
  if (number != 0) [[unlikely]] {
    fail_to_post(number);
  }
  return ADV_OK;
}

void Link::post_staged() {
  if (sends_.owes_flush_read()) {
    sends_.add_flush_read(flush_read_);
  }
  const int number = sends_.post(queue_pair_.get());
  // On iWARP a completion says only that the local TCP has the bytes.
  unconfirmed_ = iwarp_ || sends_.ends_unsignalled();
  takes_short_ = takes_short_ && sends_.has_room(false);
  if (number != 0) [[unlikely]] {
    fail_to_post(number);
  }
}

void Link::post_flush_read() {
  sends_.add_flush_read(flush_read_);
  post_staged();
  unconfirmed_ = halted_;
}

[[gnu::noinline]] void Link::fail_to_post(int number) {
  unconfirmed_ = true;
  break_now(post_error(name_, "a send", number));
}

bool Link::drained() {
  if (lacks_proof() && !halted_) {
    if (!sends_.has_room(false)) {
      wait_for_room(false);
      return false;
    }
    post_flush_read();
  }
  awaits_arrival_ = !all_arrived();
  return !awaits_arrival_;
}

void Link::wait_for_room(bool with_buffer) {
  if (offered_at_ && *offered_at_ != sends_.staged()) {
    unlink();  // It has had its turn.
  }
  if (!is_linked()) {
    hub_.waiters_.push_back(*this);
    hub_.contended_ = true;
    needs_buffer_ = true;
  }
  // It is woken as soon as anything that it was denied can succeed.
  needs_buffer_ = with_buffer && (needs_buffer_ || offered_at_);
  offered_at_.reset();
  if (hub_.pool_.rooms != nullptr) {
    hub_.alert();  // The next poll takes them back.
  }
}

std::size_t Link::offer_room() {
  if (offered_at_) {
    offered_at_.reset();
    unlink();
  } else if (sends_.has_room(needs_buffer_)) {
    offered_at_ = sends_.staged();
    sink_->on_ready();
    return 1;
  }
  return 0;
}

bool Link::stop() {
  halt();
  sends_.cancel();
  // Its credits go to other links once it has stopped. On iWARP a frame that finds no buffer is
  // fatal, so a poll must first take back the shared ones that its unread frames hold.
  const bool holds_credits = iwarp_ && traits_.pool != nullptr;
  const bool stopped = evicted_ || (!sends_.has_transfers() && !runaway_ && !holds_credits);
  const std::lock_guard turn(hub_.turnstile_);
  phase_ = stopped ? Phase::kStopped : Phase::kStopping;
  hub_.running_ -= stopped ? 1 : 0;
  stop_by_ = os::deadline_after(kFlushPatience);
  hub_.enlist(*this);
  return stopped;
}

void Link::halt() {
  if (!std::exchange(halted_, true)) {
    takes_short_ = false;
    runaway_ = !queue_pair_.halt();
    unconfirmed_ |= sends_.has_staged();
    sends_.discard();
    unlink();
  }
}

void Link::break_now(os::Error error) {
  halt();
  const std::lock_guard turn(hub_.turnstile_);
  fail(std::move(error));
}

bool Link::on_unusual_receive(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    fail(completion);
  } else if (completion.opcode != IBV_WC_RECV) {
    fail(describe([&] {
      return os::Error(ADV_ERR_PROTOCOL,
                       name_ + ": the peer sent immediate data, which is not in use.");
    }));
  } else if (phase_ == Phase::kNew) {
    return !hub_.store_.push(early_, completion);
  }
  return true;
}

void Link::on_sent(const ibv_wc& completion) {
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  if (!succeeded) [[unlikely]] {
    fail(completion);
  }
  if (sink_ == nullptr) [[unlikely]] {
    tried_ = succeeded;
    return;
  }
  const bool delivering = phase_ == Phase::kStarted;
  sends_.complete(completion, delivering ? sink_ : nullptr);
  if (!succeeded) [[unlikely]] {
    // Before anything else is posted, which would make the link look whole again.
    unconfirmed_ = true;
    if (delivering) {
      halt();
    }
    return;
  }
  const bool arrived = awaits_arrival_ && !sends_.has_posted();
  const bool all_placed = awaits_placement_ && !sends_.has_unplaced();
  if ((arrived || all_placed) && delivering) {
    awaits_arrival_ &= !arrived;
    awaits_placement_ &= !all_placed;
    sink_->on_ready();
  }
}

void Link::fail(const ibv_wc& completion) {
  // A flush is only the echo of a cause, which may still follow.
  const bool vague = completion.status == IBV_WC_WR_FLUSH_ERR;
  if (phase_ <= Phase::kStarted && (!error_ || !vague)) {
    fail(completion_error(name_, completion), vague);
  }
}

void Link::fail(os::Error error, bool vague) {
  if (!error_ || (error_is_vague_ && !vague)) {
    error_ = std::move(error);
    error_is_vague_ = vague;
    if (phase_ == Phase::kStarted) {
      hub_.enlist(*this);
    }
  }
}

std::size_t Link::deliver_early() {
  std::size_t count = 0;
  for (; !early_.empty(); ++count) {
    const ibv_wc completion = hub_.store_.pop(early_);
    std::ignore = on_received(completion);
    hub_.recycle(*this, Buffer::of(completion));
  }
  return count;
}

void Link::halt_if_failed() {
  reportable_ = error_ && phase_ == Phase::kStarted;
  if (reportable_) {
    halt();
  }
}

std::size_t Link::catch_up() {
  std::size_t events = phase_ == Phase::kNew ? 0 : deliver_early();
  for (; !backlog_.empty(); ++events) {
    hub_.dispatch(*this, hub_.store_.pop(backlog_));
  }
  return events;
}

std::size_t Link::report() {
  if (std::exchange(reportable_, false)) {
    phase_ = Phase::kFailed;
    sink_->on_failure(*error_);
    return 1;
  }
  if (phase_ == Phase::kStarted && error_) {
    hub_.enlist(*this);  // It failed too late to be halted in this round.
  }
  if (phase_ != Phase::kStopping && phase_ != Phase::kEvicted) {
    return 0;
  }
  const bool restless =
      phase_ == Phase::kStopping && !evicted_ && (sends_.has_transfers() || runaway_);
  if (restless && !runaway_ && !hub_.failed_ && os::Clock::now() < stop_by_) {
    hub_.enlist(*this);
    return 0;
  }
  phase_ = Phase::kStopped;
  if (restless && !hub_.condemn(*this)) {
    return 0;
  }
  --hub_.running_;
  sink_->on_stopped();
  return 1;
}

}  // namespace adverb::verbs
