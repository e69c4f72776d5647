#pragma once

// The part of a handshake that decides who gets in. Nothing is shared before it has ended.

#include <cstdint>
#include <optional>

#include "bootstrap/handshake.hpp"

namespace adverb::bootstrap {

/// What a dialler says of itself in its challenge; any number of these.
enum Claim : std::uint8_t {
  kHasToken = 1,      ///< It dials an opaque address.
  kHasSetSecret = 2,  ///< Its user has set a secret, which the listener must prove too.
  kIsSameUser = 4,    ///< It is content with the kernel's word on the listener.
  kResumes = 8,       ///< It is no new peer, and goes on to show an endpoint's token.
};

/// What the listener asks for in its challenge.
enum class Credential : std::uint8_t {
  kNone = 0,  ///< The port is open to anyone, or the dialler resumes.
  kSameUser = 1,
  kToken = 2,
  kDefaultSecret = 3,  ///< Neither side has set a secret, so both use their secret files.
  kSetSecret = 4,
};

// All three throw an os::Error: ADV_ERR_ACCESS if either side refuses the other.

/// `token` is the one in the dialled address, if that is opaque.
[[nodiscard]] Awaitable<void> seek_admission(Handshake& handshake,
                                             std::optional<AddressToken> token);
/// Before a resume or a knock. These prove a secret only if one has been set.
[[nodiscard]] Awaitable<void> seek_readmission(Handshake& handshake);
/// The listener's half, with its own token. False if the dialler may only resume or knock.
[[nodiscard]] Awaitable<bool> admit(Handshake& handshake, AddressToken token);

}  // namespace adverb::bootstrap
