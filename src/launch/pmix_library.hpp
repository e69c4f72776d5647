#pragma once

#include "launch/pmix_abi.hpp"

namespace adverb::launch::pmix {

/// Loads libpmix from the loader's path or, with `ask_ancestors`, from where the launcher has
/// loaded its own. Throws an os::Error (ADV_ERR_NO_TRANSPORT).
[[nodiscard]] Functions load(bool ask_ancestors);

}  // namespace adverb::launch::pmix
