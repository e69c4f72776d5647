#pragma once

#include <memory>

#include "engine/handle.hpp"
#include "protocol/operation.hpp"

namespace adverb::engine {

struct Request;

/// Carries out requests that the protocol does not know, perhaps as several that it does.
class Agent {
 public:
  /// Makes one of its own requests end, now or soon.
  virtual void cancel(Request& request) noexcept = 0;
  /// The same for a request that is being destroyed. What it sends should go on, or its loss be
  /// reported: see Engine::abandon.
  virtual void abandon(Request& request) noexcept { cancel(request); }
  /// The request goes on, but nobody will hear of its end: its sends become orphans.
  virtual void on_detached(Request& /*request*/) noexcept {}
  /// The same for an undoable request, which must lose nothing and harm no endpoint.
  virtual void withdraw(Request& request) { cancel(request); }
  /// Takes back what an undoable request has got, now that it has ended.
  virtual void give_back(Request& /*request*/) {}

 protected:
  ~Agent() = default;
};

/// Posts requests of its own, which the program never sees.
class Poster {
 public:
  /// The part is freed after this call.
  virtual void on_part_ended(Request& part) noexcept = 0;

 protected:
  ~Poster() = default;
};

/// An operation, and how the program hears of its end.
struct Request : adv_request, protocol::Operation {
  Request(Engine& owner, Kind what) noexcept
      : adv_request{{Type::kRequest, owner}}, Operation(what) {}

  [[nodiscard]] bool ended() const noexcept { return stage == Stage::kEnded; }
  /// It has ended, and its callback has run.
  [[nodiscard]] bool reported() const noexcept {
    return ended() && (callback == nullptr || !queue_hook.is_linked());
  }
  /// The program keeps no handle to it.
  void detach() noexcept {
    orphan = callback == nullptr && !queued;
    if (orphan && kind == Kind::kForeign && !ended()) {
      agent->on_detached(*this);
    }
  }

  void mark_undone() noexcept {
    undoable = false;
    size = 0;
    error = protocol::cancelled_error();
  }

  bool undoable = false;  ///< It may still give back what it has taken.
  bool undone = false;    ///< It is to do so as soon as it ends.
  bool queued = false;    ///< Its end goes to the completion queue.
  bool gift = false;      ///< It has an endpoint to hand over.
  bool freed = false;     ///< Only its watchers keep it.
  unsigned watchers = 0;
  std::uint64_t ticket = 0;  ///< Of the claimed message that it receives.
  adv_callback callback = nullptr;
  void* user_data = nullptr;
  std::shared_ptr<memory::Region> named_region;

  Agent* agent = nullptr;  ///< Who carries it out, if it is kForeign.
  Poster* poster = nullptr;
  Request* parent = nullptr;  ///< What a part is part of.
  protocol::Hook part_hook;
};

/// An agent's undoable requests. They may outlive the agent, and then have nowhere to give back to.
class UndoableRequests {
 public:
  UndoableRequests() = default;
  UndoableRequests(const UndoableRequests&) = delete;
  UndoableRequests& operator=(const UndoableRequests&) = delete;
  ~UndoableRequests() {
    for (Request& request : requests_) {
      request.undoable = false;
    }
  }

  void note(Request& request) noexcept {
    if (request.undoable) {
      requests_.push_back(request);
    }
  }

 private:
  protocol::List<Request, &Request::part_hook> requests_;
};

[[nodiscard]] inline Request& request_of(protocol::Operation& op) noexcept {
  return static_cast<Request&>(op);
}

}  // namespace adverb::engine
