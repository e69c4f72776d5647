#include "collective/layout.hpp"

#include <algorithm>
#include <unordered_map>

namespace adverb::collective {

void Team::add(std::uint32_t rank, std::uint32_t weight, bool is_me) {
  if (is_me) {
    me_ = size();
  }
  ranks_.push_back(rank);
  weight_before_.push_back(weight_before_.back() + weight);
}

Team Team::rotated(std::uint32_t first) const {
  Team team;
  for (std::uint32_t step = 0; step < size(); ++step) {
    const std::uint32_t position = (first + step) % size();
    team.add(ranks_[position], weight(position, position + 1), position == me_);
  }
  return team;
}

std::uint32_t Team::position_of(std::uint32_t rank) const noexcept {
  return static_cast<std::uint32_t>(std::ranges::find(ranks_, rank) - ranks_.begin());
}

Layout::Layout(std::span<const std::uint64_t> hosts, std::uint32_t own_rank)
    : rank(own_rank), size(static_cast<std::uint32_t>(hosts.size())) {
  std::unordered_map<std::uint64_t, std::uint32_t> numbers;
  std::vector<std::vector<std::uint32_t>> residents;
  for (std::uint32_t each = 0; each < size; ++each) {
    host_of.push_back(numbers.try_emplace(hosts[each], numbers.size()).first->second);
    residents.resize(numbers.size());
    residents[host_of.back()].push_back(each);
    by_rank.add(each, 1, each == rank);
  }
  for (const std::uint32_t each : residents[host_of[rank]]) {
    local.add(each, 1, each == rank);
  }
  const bool uniform =
      std::ranges::all_of(residents, [&](const auto& host) { return host.size() == local.size(); });
  for (const auto& host : residents) {
    leaders.add(host[0], static_cast<std::uint32_t>(host.size()), host[0] == rank);
    if (uniform) {
      across.add(host[local.me()], local.size(), host[local.me()] == rank);
    }
    for (const std::uint32_t each : host) {
      by_host.add(each, 1, each == rank);
    }
  }
}

Team Layout::leaders_from(std::uint32_t root) const {
  const Team hosts = leaders.rotated(host_of[root]);
  Team team;
  for (std::uint32_t position = 0; position < hosts.size(); ++position) {
    const std::uint32_t leader = position == 0 ? root : hosts[position];
    team.add(leader, hosts.weight(position, position + 1), leader == rank);
  }
  return team;
}

}  // namespace adverb::collective
