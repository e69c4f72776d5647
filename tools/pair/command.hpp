#pragma once

#include "tools/checks/checks.hpp"
#include "tools/cli/arguments.hpp"

namespace adverb::tools {

/// Runs `adverb doctor --listen` or `adverb doctor HOST`, and returns its exit status. The process
/// must have one thread.
[[nodiscard]] int check_two_hosts(const Arguments& arguments, const Expectations& expected);

}  // namespace adverb::tools
