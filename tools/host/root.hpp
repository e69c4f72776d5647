#pragma once

#include "tools/cli/arguments.hpp"
#include "tools/host/tree.hpp"

namespace adverb::tools {

void add_root_option(Arguments& arguments);

/// The tree that --root names, or else this host's. Throws UsageError if it is none.
[[nodiscard]] Tree open_root(const Arguments& arguments);

}  // namespace adverb::tools
