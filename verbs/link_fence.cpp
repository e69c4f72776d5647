// Ending the peer's access to this side's memory.
//
// Only a QP that has left RTS is sure to place nothing more. Clearing its access flags would keep
// it sending, but providers may accept that change without enforcing it, and nothing says what
// becomes of a WRITE that is half placed. So the frames are seen to arrive first.
#include <thread>

#include "verbs/errors.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {
namespace {

// An RC QP gives up on a dead path after 1.9 s. On iWARP nothing else would end the wait.
constexpr std::chrono::seconds kAckPatience{2};
// A few round trips. The peer's NIC acknowledges without its process, so one nap is usual.
constexpr std::chrono::microseconds kAckNap{20};

}  // namespace

void Link::fence() noexcept {
  if (!halted_ && hub_.role() == Role::kMain) {
    await_acknowledgements();
  }
  break_now(describe([&] {
    return os::Error(ADV_ERR_ACCESS, name_ + ": the link was fenced against the peer's writes.");
  }));
  // Soft-RoCE enters the error state while another processor may still be placing a packet.
  if ((runaway_ || hub_.device_->is_soft_roce()) && !std::exchange(evicted_, true)) {
    hub_.evict_now(*this);
  }
}

void Link::await_acknowledgements() noexcept {
  const os::Deadline deadline = os::deadline_after(kAckPatience);
  std::ignore = flush();
  while (!halted_ && retire_sends() && !all_arrived() && os::Clock::now() < deadline) {
    // Other links' unpolled completions may hold all of the pool, so this overdraws it.
    if (lacks_proof() && !sends_.is_full()) {
      post_flush_read();
    }
    std::this_thread::sleep_for(kAckNap);
  }
}

// Only a poll may call the sink, so frames stay in the backlog, and transfers go unreported.
bool Link::retire_sends() noexcept {
  const std::lock_guard turn(hub_.turnstile_);
  CompletionStore::List pending = hub_.take_completions(*this);
  while (!pending.empty()) {
    const ibv_wc completion = hub_.store_.pop(pending);
    if (Buffer::is_receive(completion)) {
      std::ignore = hub_.store_.push(backlog_, completion);
      continue;
    }
    sends_.complete(completion, nullptr);
    if (completion.status != IBV_WC_SUCCESS) {
      unconfirmed_ = true;
      fail(completion);
    }
  }
  hub_.enlist(*this);
  return !error_;
}

}  // namespace adverb::verbs
