#pragma once

// What a session keeps of the work that it has under way.

#include <cstdint>
#include <deque>
#include <unordered_set>

#include "protocol/matcher.hpp"

namespace adverb::protocol {

/// A small record that goes ahead of all data. `op`, if any, waits for it to leave.
struct Control {
  RecordKind kind;
  std::uint64_t argument = 0;
  std::uint64_t word = 0;
  Operation* op = nullptr;
};

/// The chunked message that is arriving: into `op`, into `held`, or into nothing.
struct Incoming {
  Operation* op = nullptr;
  Unmatched* held = nullptr;
  std::uint64_t arrived = 0;
  std::uint64_t size = 0;
};

/// An emulated operation, or one range of a read, that the peer has yet to answer.
struct Question {
  Operation* op;
  Extent local;
};

struct Answer {
  std::uint64_t id = 0;
  Extent unread{};
  std::uint64_t value = 0;
  bool refused = false;
};

/// The peer's latest revoked keys.
struct Revoked {
  std::deque<std::uint64_t> order;
  std::unordered_set<std::uint64_t> ids;
};

}  // namespace adverb::protocol
