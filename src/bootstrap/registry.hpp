#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "bootstrap/address.hpp"
#include "bootstrap/service.hpp"
#include "bootstrap/wire.hpp"

namespace adverb::bootstrap {

class Tether;

/// A service's tethers by engine, and the resume doors that an engine keeps open while it has any.
/// For the control thread. It must outlive the handlers of `io`.
class Registry {
 public:
  explicit Registry(const os::Log& log) : log_(log) {}

  /// Returns the door for a control connection that ends at `local`; if none can open, one of the
  /// engine's listeners, or else port 0.
  [[nodiscard]] Address enter(boost::asio::io_context& io, Tether& tether,
                              const std::shared_ptr<const Profile>& profile,
                              const os::SocketAddress& local);
  void leave(Tether& tether, const Profile& profile) noexcept;
  /// Null if that engine has none with this name.
  [[nodiscard]] std::shared_ptr<Tether> find(const Profile& profile, const Token::Half& name) const;

  void add_listener(const Profile& profile, Address where);
  void remove_listener(const Profile& profile, std::uint16_t port) noexcept;

  [[nodiscard]] const os::Log& log() const noexcept { return log_; }

 private:
  struct Engine {
    std::set<Tether*> tethers;
    std::map<std::string, std::unique_ptr<Listening>> doors;  ///< By where they listen.
  };

  const os::Log& log_;
  std::map<const Profile*, Engine> engines_;
  std::multimap<const Profile*, Address> listeners_;
};

}  // namespace adverb::bootstrap
