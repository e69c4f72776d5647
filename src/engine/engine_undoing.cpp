// adv_request_undo: a request gives back what it has taken.

#include "engine/engine.hpp"

namespace adverb::engine {

void Engine::undo(Request& request) {
  if (!request.undoable || closed_) {
    cancel(request);
    return;
  }
  if (!request.ended()) {
    if (request.kind == Request::Kind::kForeign) {
      request.agent->withdraw(request);
    } else {
      hub_.withdraw(request, request.ticket);
    }
  }
  if (request.ended()) {
    give_back(request);
  } else {
    request.undone = true;
  }
}

// Leaving this to the next progress would wake a threaded engine's thread for every receive.
void Engine::report_at_once(Request& request) noexcept {
  if (request.callback != nullptr) {
    return;
  }
  request.queue_hook.unlink();
  if (request.queued) {
    completions_.push_back(request);
    note_news();
    if (threaded_) {
      announce();
    }
  }
}

void Engine::give_back(Request& request) {
  if (!request.undoable) {
    return;
  }
  if (request.kind == Request::Kind::kForeign) {
    request.agent->give_back(request);
  } else if (!request.error) {
    request.session->give_back(request, request.ticket);
    request.mark_undone();
  }
}

void Engine::finish_undoing(Request& request) noexcept {
  try {
    if (std::exchange(request.undone, false) && !closed_) {
      give_back(request);
    }
  } catch (const std::exception& error) {
    // The request keeps its message, and so ends well.
    context_->log().write(ADV_LOG_ERROR, error.what());
  }
}

}  // namespace adverb::engine
