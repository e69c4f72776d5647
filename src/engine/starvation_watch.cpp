#include "engine/starvation_watch.hpp"

#include <algorithm>

#include "engine/request.hpp"
#include "protocol/session.hpp"

namespace adverb::engine {
namespace {

constexpr std::chrono::milliseconds kLookEvery{250};
// A program that waits for a receive is unlikely to be reading other messages meanwhile, so it
// hears sooner than one that has only posted the receive.
constexpr std::chrono::seconds kPatienceOfWaiter{2};

// Groups keep a receive posted for notices, which no program waits for.
bool may_starve(const protocol::Operation& receive) {
  return receive.key.channel != protocol::channel_in(protocol::ChannelSpace::kMesh, 0);
}

bool is_awaited(const Request& receive) {
  return receive.watchers != 0 || (receive.parent != nullptr && receive.parent->watchers != 0);
}

bool could_send(protocol::Member& member) {
  const auto& session = static_cast<protocol::Session&>(member);
  return !session.status() && !session.has_paused_peer();
}

}  // namespace

bool StarvationWatch::look(protocol::Hub& hub, os::Duration timeout) noexcept {
  const os::Deadline now = hub.clock();
  if (due_ != os::kNever && now < due_) {
    return false;
  }
  due_ = hub.paused.empty() ? os::kNever : now + kLookEvery;
  const bool others_could_send = std::any_of(hub.members.begin(), hub.members.end(), could_send);
  for (protocol::Member& member : hub.paused) {
    const os::Duration unread = now - member.unread_since;
    auto& session = static_cast<protocol::Session&>(member);
    const auto fail = [&](protocol::Queue& receives, bool only_peer) {
      for (auto next = receives.begin(); next != receives.end();) {
        Request& receive = request_of(*next++);
        if (may_starve(receive) && (unread >= timeout || (only_peer && is_awaited(receive)))) {
          session.fail_starved(receive);
          member.unread_since = now;
        }
      }
    };
    if (unread >= std::min<os::Duration>(timeout, kPatienceOfWaiter)) {
      fail(session.inbox().indexed, true);
      fail(session.inbox().fresh, true);
      fail(hub.matcher.any_source_receives(), !others_could_send);
    }
  }
  return true;
}

}  // namespace adverb::engine
