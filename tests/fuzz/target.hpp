// What a fuzz target defines, and what it may use. main.cpp joins it to libFuzzer.
#pragma once

#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "os/error.hpp"

namespace adverb::fuzz {

/// Checks the target's properties for one input, and returns whether the product accepted it.
/// An exception that escapes is a finding.
bool run(std::string_view input);

/// The inputs to start from. Each must be accepted, so that a change of format cannot leave the
/// fuzzer at the first check unnoticed.
[[nodiscard]] std::vector<std::string> seeds();

/// Aborts unless `property` holds.
void require(bool property, std::string_view detail = {},
             std::source_location where = std::source_location::current());

/// Whatever caused it, an error has words, and no bytes in them that would upset a terminal.
void require_readable(const os::Error& error,
                      std::source_location where = std::source_location::current());

}  // namespace adverb::fuzz
