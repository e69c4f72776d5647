// One round of an engine's work, and the ends of requests.

#include "bootstrap/later.hpp"
#include "engine/engine.hpp"
#include "link/transport.hpp"

namespace adverb::engine {

bool Engine::progress_fully() {
  if (in_callback_) [[unlikely]] {
    forbid_in_callback("make progress");
  }
  return call_back(advance());
}

bool Engine::finish_round(bool worked) noexcept { return call_back(do_chores(worked)); }

bool Engine::call_back(bool worked) noexcept {
  if (!callbacks_.empty()) {
    worked = run_callbacks();
    // What the callbacks posted should not wait for a next call that may never come.
    hub_.service();
  }
  return worked;
}

// All but the program's callbacks, so that it may also run inside one, or in a destructor.
bool Engine::advance() noexcept {
  hub_.begin_round();
  bool worked = mailbox_->has_mail();
  if (worked) [[unlikely]] {
    read_mail();
  }
  if (!hub_.dirty.empty()) {
    worked = hub_.service();
  }
  if (hub_.awaits_gpus()) [[unlikely]] {
    hub_.poll_gpus();
  }
  for (const auto& transport : transports_) {
    worked |= transport->poll() != 0;
  }
  return do_chores(worked);
}

// Follows a poll.
bool Engine::do_chores(bool worked) noexcept {
  // Any message may be the news that a card has written.
  if (worked && hub_.exposures.needs_flush()) [[unlikely]] {
    hub_.exposures.flush();
  }
  if (!tending_.empty()) [[unlikely]] {
    tend_endpoints(true);
  }
  if (starvation_.is_needed(hub_)) [[unlikely]] {
    thread_stale_ |= starvation_.look(hub_, context_->settings().timeout);
  }
  while (!hub_.dirty.empty() || !hub_.ended.empty()) {
    worked = true;
    hub_.service();
    sort_ended();
    if (!tending_.empty()) [[unlikely]] {
      tend_endpoints();
    }
  }
  if (threaded_ && unannounced_) [[unlikely]] {
    announce();
  }
  hub_.chores = only_transport_ == nullptr || threaded_ || in_callback_ || !tending_.empty() ||
                !callbacks_.empty() || hub_.awaits_gpus() || hub_.exposures.needs_flush() ||
                starvation_.is_needed(hub_);
  return worked;
}

bool Engine::has_work() const noexcept {
  return !hub_.dirty.empty() || !hub_.ended.empty() || !callbacks_.empty() ||
         tending_due_ == os::Deadline::min() || hub_.awaits_gpus();
}

void Engine::read_mail() noexcept {
  while (std::optional<Mailbox::Letter> letter = mailbox_->take_letter()) {
    connector_.on_letter(std::move(*letter));
  }
  for (Handle* next = mailbox_->take_released(); next != nullptr;) {
    give_up(*std::exchange(next, next->next_released), true);
  }
  if (tenant_) {
    tenant_->attend();
  }
  note_news();
}

void Engine::attend_tenant_after(os::Duration delay) {
  bootstrap::call_after(context_->service().io(), delay, [mailbox = mailbox_] { mailbox->ring(); });
}

void Engine::tend_soon(Endpoint& endpoint) noexcept {
  if (!endpoint.tending_hook.is_linked()) {
    tending_.push_back(endpoint);
  }
  tending_due_ = os::Deadline::min();
  hub_.chores = true;
}

void Engine::tend_endpoints(bool polled) noexcept {
  const os::Deadline now = os::Clock::now();
  if (now < tending_due_) {
    return;
  }
  os::Deadline next_due = os::kNever;
  for (auto next = tending_.begin(); next != tending_.end();) {
    Endpoint& endpoint = *next;
    endpoint.tend(now, polled);
    ++next;
    next_due = std::min(next_due, endpoint.due());
    if (endpoint.finished()) {
      connector_.erase(endpoint);
    } else if (endpoint.due() == os::kNever) {
      endpoint.tending_hook.unlink();
    }
  }
  tending_due_ = next_due;
  thread_stale_ = true;
}

void Engine::sort_ended() noexcept {
  while (!hub_.ended.empty()) {
    Request& request = request_of(protocol::pop(hub_.ended));
    if (request.poster != nullptr) [[unlikely]] {
      request.poster->on_part_ended(request);
    } else if (request.undone) [[unlikely]] {
      finish_undoing(request);
    }
    note_news();
    if (request.callback != nullptr) {
      callbacks_.push_back(request);
    } else if (request.queued) {
      completions_.push_back(request);
    } else if (!request.held) {
      free(request);
    }
  }
}

bool Engine::run_callbacks() noexcept {
  const bool any = !callbacks_.empty();
  // A callback may give up the last handle. A threaded call has a reference anyway.
  if (any && !threaded_ && !std::exchange(pinned_, true)) {
    reference();
  }
  in_callback_ = hub_.chores = true;
  while (!callbacks_.empty()) {
    Request& request = request_of(protocol::pop(callbacks_));
    // The callback may destroy the request.
    const adv_result result = result_of(request, !request.held);
    const protocol::SharedError error = request.error;
    const adv_callback callback = request.callback;
    if (!request.held) {
      free(request);
    }
    callback(&result);
  }
  in_callback_ = false;
  if (threaded_ && any) {
    note_news();
    announce();
  }
  return any;
}

adv_result Engine::result_of(Request& request, bool may_give) noexcept {
  if (request.undoable) {
    finish_undoing(request);
    request.undoable = !may_give && request.undoable;
  }
  Endpoint* endpoint = request.session != nullptr ? &Endpoint::of(*request.session) : nullptr;
  const bool gives = may_give && std::exchange(request.gift, false);
  if (gives) [[unlikely]] {
    hand_out(*endpoint);
  }
  return {.struct_size = sizeof(adv_result),
          .status = request.status(),
          .size = request.size,
          .tag = request.tag,
          .value = request.value,
          .endpoint = endpoint != nullptr && !endpoint->abandoned() ? endpoint : nullptr,
          .user_data = request.user_data,
          .error = request.error ? request.error->what() : nullptr,
          .protocol = request.protocol,
          .owns_endpoint = gives ? 1U : 0U};
}

void Engine::free(Request& request) noexcept {
  if (request.watchers != 0) [[unlikely]] {
    request.queue_hook.unlink();
    request.freed = true;
    return;
  }
  if (request.session != nullptr) {
    Endpoint& endpoint = Endpoint::of(*request.session);
    request.session->unbind();
    if (request.gift) [[unlikely]] {
      endpoint.abandon();
    } else if (endpoint.abandoned() && !request.session->has_bound()) [[unlikely]] {
      tend_soon(endpoint);
    }
  }
  spares_made_ -= request.uncounted ? 1 : 0;
  request.~Request();
  blocks_.free(&request, sizeof request);
}

void Engine::cancel(Request& request) noexcept {
  if (request.ended()) {
    return;
  }
  if (request.kind == Request::Kind::kForeign) {
    request.agent->cancel(request);
  } else {
    hub_.cancel(request);
  }
  if (!tending_.empty()) {
    tend_endpoints();
  }
}

bool Engine::abandon(Request& request) noexcept {
  request.orphan = true;
  if (request.kind == Request::Kind::kForeign) {
    request.agent->abandon(request);
  } else if (request.free_buffer()) {
    // Without a request to wait for, the program may make no progress for long.
    if (request.stage == Request::Stage::kWaiting) {
      request.session->service();
    }
    return true;
  } else {
    hub_.cancel(request);
  }
  if (!tending_.empty()) {
    tend_endpoints();
  }
  return false;
}

Request* Engine::take_completion() noexcept {
  return completions_.empty() ? nullptr : &request_of(protocol::pop(completions_));
}

void Engine::raise_event(Endpoint& endpoint) noexcept {
  if (!endpoint.event_hook.is_linked()) {
    events_.push_back(endpoint);
  }
  note_news();
}

}  // namespace adverb::engine
