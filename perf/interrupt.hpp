#pragma once

#include <chrono>

namespace adverb::perf {

/// From now on SIGINT and SIGTERM only set a flag, and make system calls fail with EINTR. Another
/// signal, half a second later or more, ends the process at once; so do ten more seconds.
void catch_interrupts();

[[nodiscard]] bool interrupted() noexcept;

/// Returns false, and early, if the process has been interrupted.
bool pause_for(std::chrono::nanoseconds time);

/// If the process has been interrupted, it dies of that signal now, so that a shell's loop stops.
void end_if_interrupted();

}  // namespace adverb::perf
