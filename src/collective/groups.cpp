#include "collective/groups.hpp"

#include <fmt/core.h>

#include <numeric>

#include "bootstrap/address.hpp"
#include "os/text.hpp"

namespace adverb::collective {
namespace {

// About a mebibyte.
constexpr std::size_t kMostKeptNotices = 1024;

template <class Item>
void keep(std::deque<Item>& items, const Item& item) {
  items.push_back(item);
  if (items.size() > kMostKeptNotices) {
    items.pop_front();
  }
}

[[noreturn]] void refuse_group(std::string_view problem) {
  throw os::Error(ADV_ERR_INVALID_ARGUMENT, fmt::format("cannot make the group: {}.", problem));
}

}  // namespace

Groups& Groups::of(engine::Engine& engine) {
  engine.require_open();
  if (!engine.tenant()) {
    engine.tenant() = std::make_unique<Groups>(engine);
  }
  return static_cast<Groups&>(*engine.tenant());
}

Group& Groups::create(std::span<const std::string> addresses, const Choices& choices) {
  std::vector<Member> members;
  for (const std::string& address : addresses) {
    const auto identity = bootstrap::parse_connect_address(address).identity;
    if (!identity) {
      refuse_group(fmt::format("rank {} is \"{}\". Pass what adv_group_address gives on that rank",
                               members.size(), os::printable(address)));
    }
    members.push_back({address, identity->engine_id, identity->host_id});
  }
  return add(members, choices);
}

Group& Groups::subset(const Group& parent, std::span<const std::uint32_t> ranks,
                      const Choices& choices) {
  const Roster& all = parent.roster();
  std::vector<Member> members;
  for (const std::uint32_t rank : ranks) {
    if (rank >= all.layout.size) {
      refuse_group(fmt::format("{} is not among the parent's ranks, 0 to {}",
                               static_cast<std::int32_t>(rank), all.layout.size - 1));
    }
    members.push_back({all.peers[rank]->address, all.peers[rank]->id, all.hosts[rank]});
  }
  return add(members, choices);
}

Group& Groups::add(std::span<const Member> members, const Choices& choices) {
  std::unordered_map<std::uint64_t, std::uint32_t> ranks;
  std::vector<std::uint64_t> hosts;
  std::uint64_t kind = members.size();
  for (const char letter : choices.name) {
    kind = mix(kind, static_cast<unsigned char>(letter));
  }
  for (const Member& member : members) {
    if (const auto [first, is_new] = ranks.emplace(member.engine_id, hosts.size()); !is_new) {
      refuse_group(fmt::format("its ranks {} and {} are the same engine. Name each once",
                               first->second, hosts.size()));
    }
    hosts.push_back(member.host_id);
    kind = mix(kind, member.engine_id);
  }
  if (!ranks.contains(engine_.id())) {
    refuse_group("this engine is not among its members. Only they make it");
  }
  const std::uint64_t id = (mix(kind, made_[kind]++) >> 20) & Roster::kIdMask;
  if (groups_.contains(id)) {
    refuse_group("by chance, another has the same id. Give it another name");
  }

  Layout layout(hosts, ranks[engine_.id()]);
  Roster roster{
      id, os::printable(choices.name), std::move(layout), std::move(hosts), {}, std::move(ranks)};
  for (const Member& member : members) {
    roster.peers.push_back(
        mesh_.peer(member.engine_id, member.address, Roster::message_channel(id)));
  }
  auto made = std::make_unique<Group>(*this, std::move(roster), choices.timeout, choices.launcher);
  Group& group = *groups_.emplace(id, std::move(made)).first->second;
  engine_.hand_out(group);
  std::erase_if(early_, [&](const Early& early) {
    const bool is_for_it = early.notice.group == id;
    if (is_for_it) {
      group.on_notice(early.sender, early.notice);
    }
    return is_for_it;
  });
  return group;
}

void Groups::plan_tick() {
  const os::Deadline due = os::Clock::now() + kTick;
  engine_.attend_tenant_after(kTick);
  next_tick_ = due;
}

void Groups::attend() noexcept {
  if (next_tick_ != os::kNever && os::Clock::now() >= next_tick_) {
    next_tick_ = os::kNever;
    bool waits = false;
    for (const auto& [id, group] : groups_) {
      waits |= group->tick(os::Clock::now());
    }
    try {
      if (waits) {
        plan_tick();
      }
    } catch (const std::exception& error) {
      engine_.context().log().write(ADV_LOG_ERROR, error.what());
    }
  }
  const std::size_t freed = std::erase_if(groups_, [&](const auto& entry) {
    const bool finished = entry.second->finished();
    if (finished) {
      bury(*entry.second);
    }
    return finished;
  });
  if (std::exchange(has_lost_peers_, false) || freed != 0) {
    mesh_.sweep();
  }
}

void Groups::bury(const Group& group) noexcept try {
  for (const auto& peer : group.roster().peers) {
    if (peer->connected()) {
      mesh_.discard(*peer, Roster::collective_channel(group.roster().id));
      mesh_.discard(*peer, Roster::message_channel(group.roster().id));
    }
  }
  if (const auto notice = group.failure_notice()) {
    keep(epitaphs_, *notice);
  }
} catch (const std::bad_alloc&) {
}

void Groups::close() noexcept {
  mesh_.close();
  for (const auto& [id, group] : groups_) {
    group->close();
  }
}

void Groups::on_peer(Peer& peer) noexcept {
  has_lost_peers_ |= peer.error != nullptr;
  for (const auto& [id, group] : groups_) {
    group->on_peer(peer);
  }
}

void Groups::on_notice(Peer& peer, const Notice& notice) noexcept {
  if (const auto found = groups_.find(notice.group); found != groups_.end()) {
    found->second->on_notice(peer.id, notice);
  } else {
    try {
      const auto epitaph = std::ranges::find(epitaphs_, notice.group, &Notice::group);
      if (epitaph == epitaphs_.end()) {
        keep(early_, Early{peer.id, notice});
      } else if (notice.kind == Notice::Kind::kWaiting) {
        mesh_.tell(peer, *epitaph);
      }
    } catch (const std::bad_alloc&) {
    }
  }
  if (notice.kind == Notice::Kind::kFailed) {
    mesh_.discard(peer, Roster::collective_channel(notice.group));
  }
}

void Groups::on_told(const Notice& notice) noexcept {
  if (const auto found = groups_.find(notice.group); found != groups_.end()) {
    found->second->on_told(notice);
  }
}

}  // namespace adverb::collective
