#include "launch/roll.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "launch/environment.hpp"
#include "launch/exchange.hpp"
#include "launch/words.hpp"
#include "os/text.hpp"

namespace adverb::launch {
namespace {

constexpr std::uint64_t kMeetingVersion = 2;
// Of missing ranks, so that an error stays readable.
constexpr int kMostRuns = 16;

bool is_address(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](char c) { return c > ' ' && c <= '~'; });
}

std::optional<JobIds> take_greeting(std::string_view& text) {
  if (take_word(text) != "adverb-join" || to_number(take_word(text)) != kMeetingVersion) {
    return std::nullopt;
  }
  return parse_ids(take_word(text));
}

}  // namespace

std::string write_greeting(const JobIds& ids) {
  return fmt::format("adverb-join {} {}", kMeetingVersion, write_ids(ids));
}

std::optional<JobIds> read_greeting(std::string_view text) { return take_greeting(text); }

std::string write_hello(const Hello& hello) {
  return fmt::format("{} {} {} {} {}", write_greeting(hello.ids), hello.rank, hello.size,
                     hello.patience.count() < 0 ? "never" : std::to_string(hello.patience.count()),
                     hello.address);
}

std::optional<Hello> read_hello(std::string_view text) {
  const std::optional<JobIds> ids = take_greeting(text);
  const auto rank = to_number(take_word(text));
  const auto size = to_number(take_word(text));
  const std::string_view wait = take_word(text);
  const auto patience = to_number(wait);
  if (!ids || !rank || !size || *rank >= *size || *size > kMostRanks || !is_address(text) ||
      (patience ? *patience > std::numeric_limits<std::int64_t>::max() : wait != "never")) {
    return std::nullopt;
  }
  return Hello{static_cast<std::uint32_t>(*rank), static_cast<std::uint32_t>(*size),
               os::Duration(patience ? static_cast<std::int64_t>(*patience) : -1),
               std::string(text), *ids};
}

os::Error other_job(std::string_view difference) {
  return {ADV_ERR_MISMATCH,
          fmt::format("the ranks at MASTER_ADDR and MASTER_PORT are another job's: {}. Give each "
                      "job its own MASTER_PORT. To make one group of several jobs, give all the "
                      "same TORCHELASTIC_RUN_ID, as torchrun's --rdzv-id does.",
                      difference)};
}

std::string write_verdict(const std::vector<std::string>& addresses) {
  std::string text = "all";
  for (const std::string& address : addresses) {
    text += ' ' + address;
  }
  return text;
}

std::string write_verdict(const os::Error& error) {
  const char* const kind = error.code() == ADV_ERR_STALLED    ? "stalled"
                           : error.code() == ADV_ERR_MISMATCH ? "mismatch"
                                                              : "lost";
  return fmt::format("{} {}", kind, error.message());
}

std::vector<std::string> read_verdict(std::string_view text, const Hello& own) {
  const std::string_view kind = take_word(text);
  for (const auto& [word, code] : {std::pair{"stalled", ADV_ERR_STALLED},
                                   {"mismatch", ADV_ERR_MISMATCH},
                                   {"lost", ADV_ERR_PEER_LOST}}) {
    if (kind == word) {
      throw os::Error(code, os::printable(text));
    }
  }
  std::vector<std::string> addresses;
  while (!text.empty() && addresses.size() <= own.size) {
    addresses.emplace_back(take_word(text));
  }
  if (kind != "all" || addresses.size() != own.size || addresses[own.rank] != own.address ||
      !std::ranges::all_of(addresses, is_address)) {
    throw os::Error(ADV_ERR_PROTOCOL, "rank 0 has sent a malformed list of the ranks.");
  }
  return addresses;
}

void Roll::enter(const Hello& hello) {
  if (hello.size != addresses_.size()) {
    throw os::Error(ADV_ERR_MISMATCH,
                    fmt::format("the job's size is {} on rank {}, but {} on rank 0. Give all the "
                                "same WORLD_SIZE, and each job its own MASTER_PORT.",
                                hello.size, hello.rank, addresses_.size()));
  }
  if (!addresses_[hello.rank].empty()) {
    throw os::Error(ADV_ERR_MISMATCH,
                    fmt::format("two processes have come as rank {}. Each needs a rank of its "
                                "own, and a child inherits its parent's.",
                                hello.rank));
  }
  addresses_[hello.rank] = hello.address;
  --missing_;
}

os::Error Roll::stalled() const {
  std::string ranks;
  std::size_t named = 0;
  for (std::size_t rank = 0, runs = 0; named < missing_ && runs < kMostRuns; ++rank) {
    const std::size_t first = rank;
    while (rank < addresses_.size() && addresses_[rank].empty()) {
      ++rank;
    }
    if (rank != first) {
      ranks += fmt::format("{}{}", runs++ == 0 ? "" : ", ", first);
      ranks += rank - first > 1 ? fmt::format("-{}", rank - 1) : "";
      named += rank - first;
    }
  }
  ranks += named < missing_ ? fmt::format(" and {} more", missing_ - named) : "";
  return {ADV_ERR_STALLED, fmt::format("{} {} of {} {} not come within the time-out. {}",
                                       missing_ == 1 ? "rank" : "ranks", ranks, addresses_.size(),
                                       missing_ == 1 ? "has" : "have", kCheckEveryRank)};
}

}  // namespace adverb::launch
