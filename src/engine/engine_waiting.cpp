// Spinning, sleeping and waking, and the lock and thread of threaded mode.

#include <fmt/core.h>

#include "engine/engine.hpp"
#include "link/transport.hpp"

namespace adverb::engine {
namespace {

// For a wait that may neither sleep on the poller nor let go of the lock.
constexpr std::chrono::microseconds kNap{50};
// No event tells of a GPU's work. After the millisecond of spinning this adds little.
constexpr std::chrono::microseconds kGpuNap{100};
// About a mebibyte. What a burst has left beyond that is freed before the engine sleeps.
constexpr std::size_t kMostSpares = 2048;
// A card reads gigabytes in this time. An undone receive that takes longer may be waiting for a
// CUDA stream or for another link, and destroying a request must take bounded time.
constexpr std::chrono::seconds kUndoingPatience{2};

}  // namespace

void Engine::enter() {
  if (generation_ != os::fork_generation) {
    throw_forked();
  }
  if (threaded_) {
    reference();
    mutex_.lock();
  } else if (!closed_) {
    unguarded_in_ = generation_;
  }
}

void Engine::end_call(bool entered) noexcept {
  const bool referenced = threaded_ || (!in_callback_ && std::exchange(pinned_, false));
  if (entered) {
    leave();
  }
  if (referenced) {
    unreference();
  }
}

// An event loop cannot know of every call that its handlers make, a destructor's for one.
void Engine::stay_armed() noexcept {
  if (!program_armed_) {
    return;
  }
  if (!hub_.news && callbacks_.empty() && completions_.empty() && arm() && !woken_) {
    unguarded_in_ = generation_ - 1;
  } else {
    program_armed_ = false;
    mailbox_->doorbell().ring();
  }
}

void Engine::leave() noexcept {
  if (!threaded_) {
    stay_armed();
    return;
  }
  if (thread_asleep_ && (thread_stale_ || has_work())) {
    thread_asleep_ = false;
    mailbox_->doorbell().ring();
  }
  mutex_.unlock();
}

void Engine::forbid_in_callback(const char* what) const {
  if (in_callback_) {
    throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                    fmt::format("a callback cannot {}. Post the next operation with a callback of "
                                "its own.",
                                what));
  }
}

template <class Done>
bool Engine::wait_until(Done done, os::Duration timeout, bool with_callbacks) {
  const os::Deadline deadline = os::deadline_after(timeout);
  // Threads that wait together take turns with the lock, so each spins by its own count.
  thread_local os::Spinner own_spinner;
  os::Spinner& spinner = threaded_ ? own_spinner : spinner_;
  spinner.reset();
  const Standby::Shift shift(threaded_ && with_callbacks ? &standby_ : nullptr);
  while (true) {
    const bool worked = with_callbacks ? progress() : advance();
    if (done(worked)) {
      return true;
    }
    if (deadline != os::kNever && os::Clock::now() >= deadline) {
      return false;
    }
    const bool shares_lock = threaded_ && !in_callback_;
    if (shares_lock) [[unlikely]] {
      leave();
    }
    if (worked) {
      spinner.reset();
    }
    const bool patient = worked || spinner.pause();
    if (shares_lock) [[unlikely]] {
      mutex_.lock();
    }
    if (!patient && !done(false)) {
      shift.pause([&] { sleep(deadline); });
    } else if (!patient) {
      return true;
    }
  }
}

void Engine::sleep(os::Deadline deadline) noexcept {
  if (in_callback_ || (threaded_ && !thread_runs_)) {
    std::this_thread::sleep_for(kNap);
  } else if (!threaded_) {
    if (arm() && !(wakeable_ && woken_)) {
      poller_->sleep(deadline);
    }
  } else if (deadline == os::kNever) {
    changed_.wait(mutex_);
  } else {
    changed_.wait_until(mutex_, deadline);
  }
}

bool Engine::wait_for(const Request& request, os::Duration timeout) {
  if (in_callback_ ? request.ended() : request.reported()) {
    return true;
  }
  forbid_in_callback("wait");
  return wait_until([&](bool) { return request.reported(); }, timeout, true);
}

void Engine::await_end(const Request& request) noexcept {
  if (!request.ended()) {
    wait_until([&](bool) { return request.ended(); }, os::Duration(-1), false);
  }
}

// Cancelling an undone receive that is still in flight would abort its endpoint.
void Engine::await_undoing(Request& request) noexcept {
  if (request.ended() ||
      wait_until([&](bool) { return request.ended(); }, kUndoingPatience, false)) {
    finish_undoing(request);
  }
}

void Engine::await_tenants_sends() noexcept {
  if (tenant_->has_unsent()) {
    tenant_->hasten_sends();
    wait_until([&](bool) { return !tenant_->has_unsent(); }, context_->settings().timeout, false);
  }
}

void Engine::await_links_stopped() noexcept {
  wait_until([&](bool) { return connector_.all_stopped(); }, os::Duration(-1), false);
}

bool Engine::take_news() noexcept {
  const bool woken = woken_.load(std::memory_order_relaxed) && woken_.exchange(false);
  return std::exchange(hub_.news, false) || woken || !completions_.empty();
}

bool Engine::wait_for_news(os::Duration timeout) {
  forbid_in_callback("wait");
  wakeable_ = true;
  const bool any = wait_until([&](bool worked) { return take_news() || worked; }, timeout, true);
  wakeable_ = false;
  return any;
}

bool Engine::arm() noexcept {
  if (spares_made_ > kMostSpares) [[unlikely]] {
    free_spares(kMostSpares + uncounted_.count());
  }
  bool idle = mailbox_->arm() && hub_.dirty.empty() && hub_.ended.empty() &&
              tending_due_ != os::Deadline::min();
  for (const auto& transport : transports_) {
    idle = idle && transport->arm();
  }
  if (idle) {
    const os::Deadline look_at_gpus = hub_.awaits_gpus() ? os::Clock::now() + kGpuNap : os::kNever;
    alarm_.set(
        std::min({look_at_gpus, tending_.empty() ? os::kNever : tending_due_, starvation_.due()}));
  }
  return idle;
}

bool Engine::arm_for_program() {
  forbid_in_callback("arm the engine");
  program_armed_ = threaded_;
  if (threaded_) {
    program_doorbell_->reset();
  } else if (!callbacks_.empty() || !arm()) {
    return false;
  }
  // The doorbell was reset first, so a wake is seen either here or on the descriptor.
  const bool woken = woken_.exchange(false);
  if (take_news() || woken) {
    return false;
  }
  if (!threaded_) {
    program_armed_ = true;
    unguarded_in_ = generation_ - 1;
  }
  return true;
}

int Engine::descriptor() const noexcept {
  return threaded_ ? program_doorbell_->descriptor() : poller_->descriptor();
}

void Engine::wake() noexcept {
  if (generation_ != os::fork_generation) {
    return;
  }
  woken_ = true;
  mailbox_->doorbell().ring();
  if (threaded_) {
    program_doorbell_->ring();
    standby_.recall();
  }
}

void Engine::announce() noexcept {
  unannounced_ = false;
  changed_.notify_all();
  if (threaded_ && std::exchange(program_armed_, false)) {
    program_doorbell_->ring();
  }
}

// It never spins: a thread that waits does that, and makes progress itself.
void Engine::run_thread() noexcept {
  std::unique_lock lock(mutex_);
  while (thread_runs_) {
    const bool idle = !progress() && arm();
    if (woken_) {
      changed_.notify_all();
    }
    thread_asleep_ = idle;
    thread_stale_ = false;
    lock.unlock();
    if (idle) {
      poller_->sleep(os::kNever);
    } else {
      std::this_thread::yield();
    }
    standby_.stand_by();
    lock.lock();
    thread_asleep_ = false;
  }
}

}  // namespace adverb::engine
