#include "protocol/operation.hpp"

#include <fmt/core.h>

namespace adverb::protocol {
namespace {

// Made while there is memory, and never destroyed.
const SharedError& out_of_memory = *new SharedError(  // NOLINT(cert-err58-cpp)
    std::make_shared<const os::Error>(os::Error::out_of_memory()));

}  // namespace

SharedError make_error(adv_status code, std::string_view subject, std::string_view cause) noexcept {
  try {
    return std::make_shared<const os::Error>(
        code, subject.empty() ? std::string(cause) : fmt::format("{}: {}", subject, cause));
  } catch (const std::exception&) {
    return out_of_memory;
  }
}

SharedError out_of_memory_error() noexcept { return out_of_memory; }

bool Operation::try_gate() noexcept {
  try {
    if (!gate->done()) {
      return false;
    }
  } catch (const os::Error& failure) {
    error = make_error(failure.code(), "the stream that the operation follows", failure.message());
  } catch (const std::bad_alloc&) {
    error = out_of_memory;
  }
  gate.reset();
  return true;
}

void Operation::start_again(bool stays_queued) noexcept {
  if (!stays_queued) {
    queue_hook.unlink();
  }
  payload.unpin();
  error.reset();
  settled = false;
  rails = 0;
  holds = 1;
  moved = 0;
}

bool Operation::free_buffer() noexcept try {
  if (stage == Stage::kCopied) {
    return true;
  }
  if (kind != Kind::kSend || payload.size() >= kShortSendBytes || offered || loans != 0 ||
      is_gated() || error || (payload.on_device() && stage != Stage::kWaiting)) {
    return false;
  }
  payload.keep_copy();
  region = nullptr;
  return true;
} catch (const std::exception&) {
  return false;
}

SharedError cancelled_error() noexcept {
  return make_error(ADV_ERR_CANCELLED, "", "the operation was cancelled.");
}

}  // namespace adverb::protocol
