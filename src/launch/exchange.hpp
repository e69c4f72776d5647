#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "os/clock.hpp"

namespace adverb::launch {

inline constexpr const char* kCheckEveryRank =
    "Check that every rank joins, or raise ADVERB_GROUP_TIMEOUT.";

/// A process's one connection to a launcher that exchanges values for it.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Every rank's `value` for a `key` that is new. It cannot be used again once it has thrown.
  [[nodiscard]] virtual std::vector<std::string> gather(const std::string& key,
                                                        const std::string& value,
                                                        os::Deadline deadline) = 0;
  /// Without this before it exits, the launcher takes a process for crashed.
  virtual void finalize() noexcept = 0;
};

}  // namespace adverb::launch
