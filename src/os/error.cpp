#include "os/error.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <cerrno>
#include <system_error>

namespace adverb::os {
namespace {

// Made while there is memory, and never destroyed.
const std::string& no_memory_text = *new std::string("the process is out of memory.");

}  // namespace

Error::Error(adv_status code, std::string message) noexcept {
  try {
    message_ = std::make_shared<const std::string>(std::move(message));
    code_ = code;
  } catch (const std::bad_alloc&) {
  }
}

const std::string& Error::message() const noexcept { return message_ ? *message_ : no_memory_text; }

std::string errno_text(int number) { return std::generic_category().message(number); }

Error system_error(std::string_view action, int number) noexcept try {
  if (number == EMFILE) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return {ADV_ERR_NO_RESOURCES,
            fmt::format("{}: the limit of {} open files is reached. Raise it with `ulimit -n`.",
                        action, limit.rlim_cur)};
  }
  const bool exhausted = number == ENOMEM || number == ENFILE || number == ENOBUFS;
  return {exhausted ? ADV_ERR_NO_RESOURCES : ADV_ERR_SYSTEM,
          fmt::format("{}: {}.", action, errno_text(number))};
} catch (const std::bad_alloc&) {
  return Error::out_of_memory();
}

}  // namespace adverb::os
