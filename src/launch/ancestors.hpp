#pragma once

#include <string>
#include <vector>

namespace adverb::launch {

/// Reads /proc/PID/`name` of this process's parent, of its parent, and so on, and splits each file
/// at `separator`. A file that cannot be read, or is another user's, has no entries.
[[nodiscard]] std::vector<std::vector<std::string>> read_of_ancestors(const char* name,
                                                                      char separator);

}  // namespace adverb::launch
