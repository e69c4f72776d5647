#include "bootstrap/registry.hpp"

#include <algorithm>

#include "bootstrap/listener.hpp"
#include "bootstrap/tether.hpp"

namespace adverb::bootstrap {

Address Registry::enter(boost::asio::io_context& io, Tether& tether,
                        const std::shared_ptr<const Profile>& profile,
                        const os::SocketAddress& local) {
  Engine& engine = engines_[profile.get()];
  engine.tethers.insert(&tether);
  const char* const loopback = local.family() == AF_INET ? "127.0.0.1:0" : "[::1]:0";
  const std::string where = local.is_loopback() ? loopback : ":0";
  try {
    std::unique_ptr<Listening>& door = engine.doors[where];
    if (!door) {
      door = start_listener(io, *this, where, profile, nullptr);
    }
    return parse_connect_address(door->address());
  } catch (const os::Error& error) {
    // So a range of ports that has one for each rank is enough.
    const auto [first, last] = listeners_.equal_range(profile.get());
    const auto shared = std::find_if(
        first, last, [&](const auto& entry) { return contains_ip(entry.second.ips, local); });
    if (shared != last) {
      return shared->second;
    }
    log_.write(ADV_LOG_WARNING, "failover has no port of its own: " + error.message());
    return {};
  }
}

void Registry::add_listener(const Profile& profile, Address where) {
  listeners_.emplace(&profile, std::move(where));
}

void Registry::remove_listener(const Profile& profile, std::uint16_t port) noexcept {
  const auto [first, last] = listeners_.equal_range(&profile);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.port == port; });
  if (found != last) {
    listeners_.erase(found);
  }
}

void Registry::leave(Tether& tether, const Profile& profile) noexcept {
  const auto engine = engines_.find(&profile);
  if (engine != engines_.end() && engine->second.tethers.erase(&tether) != 0 &&
      engine->second.tethers.empty()) {
    engines_.erase(engine);
  }
}

// A search tree's timing would tell how much of a guess is right.
std::shared_ptr<Tether> Registry::find(const Profile& profile, const Token::Half& name) const {
  if (const auto engine = engines_.find(&profile); engine != engines_.end()) {
    for (Tether* const tether : engine->second.tethers) {
      if (same_half(tether->token().name, name)) {
        return tether->shared_from_this();
      }
    }
  }
  return nullptr;
}

}  // namespace adverb::bootstrap
