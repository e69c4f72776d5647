#pragma once

#include <map>
#include <vector>

#include "bootstrap/doors.hpp"
#include "bootstrap/handshake.hpp"

namespace adverb::bootstrap {

/// The data connections that race for one handshake.
struct StreamSlot {
  Token::Half proof;
  std::vector<os::Descriptor> streams;
};

using StreamSlots = std::map<Token::Half, StreamSlot*>;

/// The listener's half of a handshake.
class ListenerHandshake final : public Handshake {
 public:
  ListenerHandshake(Task& task, Wire wire, const Profile& profile, Identity peer,
                    const Doors& doors, StreamSlots& slots)
      : Handshake(task, std::move(wire), profile, peer, false), doors_(doors), slots_(slots) {}

  /// From here on the dialler decides how long the handshake may take, since it may be stopped.
  /// Keepalive still ends the handshake if the dialler's kernel falls silent.
  void wait_while_alive() noexcept { patient_ = true; }

  Awaitable<os::Descriptor> open_stream() override;

 private:
  os::Deadline check_time() override;
  os::Deadline attempt_deadline() override { return os::deadline_after(profile_.timeout); }

  bool patient_ = false;
  const Doors& doors_;
  StreamSlots& slots_;
};

}  // namespace adverb::bootstrap
