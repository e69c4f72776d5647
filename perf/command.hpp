#pragma once

#include <span>

#include "perf/options.hpp"

namespace adverb::perf {

/// Runs `adverb TEST arguments...` and prints its report. Throws UsageError for wrong usage, and
/// any other exception for a failure. After an interrupt it ends the report and returns: the caller
/// then calls end_if_interrupted.
void run_command(const Test& test, std::span<const char* const> arguments);

}  // namespace adverb::perf
