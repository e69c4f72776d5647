#pragma once

#include <cstddef>
#include <memory>

#include "protocol/unmatched.hpp"

namespace adverb::protocol {

/// The bytes of a message that an undone receive has given back. The matcher holds the message's
/// place among the unmatched ones, as Unmatched::Form::kReturned.
struct ReturnedMessage {
  // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would first fill what may be gigabytes.
  using Bytes = std::byte[];

  std::unique_ptr<Bytes> bytes;
  /// Receives the part of the message that is still on its way, in place of the undone receive.
  Operation transfer{Operation::Kind::kReceive};
  Operation* taker = nullptr;  ///< The receive that waits for `transfer` to end.
  Unmatched* place = nullptr;  ///< Its place in the matcher, until a receive takes it.
};

}  // namespace adverb::protocol
