#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "adverb/adverb.h"

namespace adverb::os {

/// Where a context's messages go. Silent by default. Any thread may write.
struct Log {
  std::int32_t stderr_level = 0;
  std::int32_t callback_level = 0;
  adv_log_callback callback = nullptr;
  void* user_data = nullptr;

  /// `level` is one of ADV_LOG_*.
  void write(std::int32_t level, const std::string& message) const noexcept;
  /// For code that must not throw: a message that cannot be built is left out.
  template <class... Arguments>
  void print(std::int32_t level, fmt::format_string<Arguments...> format,
             Arguments&&... arguments) const noexcept {
    try {
      write(level, fmt::format(format, std::forward<Arguments>(arguments)...));
    } catch (const std::bad_alloc&) {
    }
  }
};

}  // namespace adverb::os
