#include "os/log.hpp"

#include <unistd.h>

#include <array>
#include <cstdio>

namespace adverb::os {

void Log::write(std::int32_t level, const std::string& message) const noexcept {
  if (callback != nullptr && level <= callback_level) {
    callback(user_data, level, message.c_str());
  }
  if (level <= stderr_level) {
    constexpr std::array kNames{"error", "warning", "info", "debug"};
    std::fprintf(stderr, "adverb[%d] %s: %s\n", getpid(), kNames.at(level - 1), message.c_str());
  }
}

}  // namespace adverb::os
