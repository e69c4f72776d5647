// The C library's allocator, made to fail on every thread of this program.
#pragma once

#include <cstdint>

namespace adverb::exhaustion {

/// Lets `granted` more allocations succeed, and then fails `refused` of them. Those of the device
/// model never fail.
void fail_allocations(std::int64_t granted, std::int64_t refused);
/// How many have been asked for since then.
[[nodiscard]] std::int64_t allocations();

}  // namespace adverb::exhaustion
