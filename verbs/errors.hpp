#pragma once

#include <string_view>

#include "os/error.hpp"
#include "verbs/api.hpp"

/// What goes wrong on a device, in words. `subject` is the device or port.
namespace adverb::verbs {

/// For a call that pins memory, as making a queue or a registration does, and set errno `number`.
[[nodiscard]] os::Error resource_error(std::string_view subject, std::string_view action,
                                       int number);

[[nodiscard]] os::Error completion_error(std::string_view subject, const ibv_wc& completion);

[[nodiscard]] os::Error event_error(std::string_view subject, ibv_event_type event);

/// Whether the peer's device denied access to its memory.
[[nodiscard]] inline bool is_refusal(ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR;
}

/// The errno value of a failed call. Providers return it, its negative, or -1 with errno set.
[[nodiscard]] inline int errno_of(int result) {
  return result == -1 ? errno : result < 0 ? -result : result;
}

}  // namespace adverb::verbs
