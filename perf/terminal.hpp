// Whether a line of progress may be drawn on standard error.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace adverb::perf {

[[nodiscard]] inline bool can_redraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && kind != nullptr && std::string_view(kind) != "dumb";
}

/// A job in the background must not write over the shell's prompt.
[[nodiscard]] inline bool in_background() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

}  // namespace adverb::perf
