#include "os/random.hpp"

#include <sys/random.h>

#include <cerrno>

#include "os/error.hpp"

namespace adverb::os {

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    if (getrandom(&id, sizeof id, 0) < 0 && errno != EINTR) {
      throw system_error("cannot get random bytes", errno);
    }
  }
  return id;
}

}  // namespace adverb::os
