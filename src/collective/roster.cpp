#include "collective/roster.hpp"

#include <fmt/core.h>

namespace adverb::collective {

std::optional<std::uint32_t> Roster::rank_of(std::uint64_t engine_id) const noexcept {
  const auto found = ranks.find(engine_id);
  if (found == ranks.end()) {
    return std::nullopt;
  }
  return found->second;
}

std::string Roster::subject(std::uint32_t rank) const {
  return name.empty() ? fmt::format("rank {} of {}", rank, layout.size)
                      : fmt::format("rank {} of {} in group \"{}\"", rank, layout.size, name);
}

protocol::SharedError Roster::blame(std::uint32_t rank, const os::Error& error) const noexcept try {
  const adv_status code = error.code();
  if (code == ADV_ERR_CLOSED || code == ADV_ERR_UNREACHABLE || code == ADV_ERR_PEER_LOST) {
    return protocol::make_error(ADV_ERR_PEER_LOST,
                                subject(rank) + " has died, exited or cannot be reached",
                                error.message());
  }
  return protocol::make_error(code, subject(rank), error.message());
} catch (const std::bad_alloc&) {
  return protocol::out_of_memory_error();
}

}  // namespace adverb::collective
