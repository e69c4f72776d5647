#pragma once

#include <cstdint>

namespace adverb::os {

/// An unguessable number from the kernel, never zero. Throws an Error.
[[nodiscard]] std::uint64_t random_id();

}  // namespace adverb::os
