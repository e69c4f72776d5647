#pragma once

namespace adverb::exhaustion {

/// As exit statuses.
enum class Verdict { kSucceeded, kGotAnError = 10, kWrongData, kHung };

/// Connects two engines, uses each kind of operation, and destroys everything. It stops at the
/// first error, and allocates nothing of its own. With a `fault`, that is called in mid-traffic.
[[nodiscard]] Verdict run_program(const char* transport, void (*fault)());

}  // namespace adverb::exhaustion
