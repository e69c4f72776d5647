#pragma once

#include "tools/snapshot/capture.hpp"

namespace adverb::tools {

/// `entries` with stand-ins for host names and addresses, from which the doctor concludes the same.
[[nodiscard]] Entries mask(const Entries& entries);

}  // namespace adverb::tools
