#pragma once

#include <new>

#include "os/error.hpp"

namespace adverb::link {

/// An error with the message that `describe` returns. A link must be able to report its failure
/// when memory has run out, so the message then is one that fits inside a std::string.
template <class Describe>
[[nodiscard]] os::Error make_failure(adv_status code, Describe describe) noexcept {
  try {
    return {code, describe()};
  } catch (const std::bad_alloc&) {
    return {code, "out of memory."};
  }
}

}  // namespace adverb::link
