#pragma once

#include <cstddef>
#include <optional>

#include "os/clock.hpp"

namespace adverb::bootstrap {

/// When the dialler tries for a new link. It is told the time, and does no I/O.
class Pace {
 public:
  /// Links that may fail young in a row.
  static constexpr unsigned kStormLimit = 64;

  void on_link(os::Deadline now, std::size_t candidate);
  /// The present link has failed. Returns the wait before the first attempt to replace it.
  [[nodiscard]] os::Duration on_failure(os::Deadline now);
  /// An attempt has failed. Both return the wait before the next.
  [[nodiscard]] os::Duration on_failed_repair();
  [[nodiscard]] os::Duration on_failed_probe();

  /// From a new link to the first probe for a better one.
  [[nodiscard]] os::Duration hold_down() const;
  /// The candidate that the next attempt should do without.
  [[nodiscard]] std::optional<std::size_t> shunned() const;
  [[nodiscard]] bool exhausted() const { return storm_ >= kStormLimit; }

 private:
  os::Deadline linked_at_{};
  std::optional<os::Deadline> failed_at_;  ///< The last time that any link did.
  std::size_t candidate_ = 0;
  bool failed_ = false;
  unsigned attempts_ = 0;  ///< That failed since the link was made, or since it failed.
  unsigned flaps_ = 0;     ///< Recent failures before the last.
  unsigned storm_ = 0;
  std::size_t suspect_ = 0;  ///< The candidate of the last link that failed young,
  unsigned strikes_ = 0;     ///< and how many of its links in a row did.
};

}  // namespace adverb::bootstrap
