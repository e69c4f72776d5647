#include "os/error.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <cerrno>
#include <system_error>

namespace adverb::os {

std::string errno_text(int number) { return std::generic_category().message(number); }

Error system_error(std::string_view action, int number) {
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
}

}  // namespace adverb::os
