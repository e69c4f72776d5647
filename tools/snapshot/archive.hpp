#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "tools/snapshot/capture.hpp"

namespace adverb::tools {

/// A POSIX tar archive of `entries` under the folder `top`. It names no user or group.
[[nodiscard]] std::string tar(const Entries& entries, const std::string& top, std::time_t time);

[[nodiscard]] std::string gzip(std::string_view bytes);

}  // namespace adverb::tools
