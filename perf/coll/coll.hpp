#pragma once

#include <span>

namespace adverb::perf::coll {

/// Runs `adverb coll arguments...`. It throws, and heeds interrupts, as run_command does.
void run(std::span<const char* const> arguments);

}  // namespace adverb::perf::coll
