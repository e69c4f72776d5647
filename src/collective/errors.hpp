#pragma once

#include <new>

#include "protocol/operation.hpp"

namespace adverb::collective {

/// The exception that is being handled, as an operation's error.
[[nodiscard]] inline protocol::SharedError current_failure() noexcept {
  try {
    throw;
  } catch (const os::Error& error) {
    return protocol::make_error(error.code(), "", error.message());
  } catch (const std::bad_alloc&) {
    return protocol::out_of_memory_error();
  } catch (const std::exception& error) {
    return protocol::make_error(ADV_ERR_SYSTEM, "unexpected failure", error.what());
  }
}

}  // namespace adverb::collective
