#pragma once

#include "bootstrap/handshake.hpp"
#include "bootstrap/race.hpp"
#include "bootstrap/resolver.hpp"
#include "bootstrap/service.hpp"

namespace adverb::bootstrap {

class DiallerHandshake final : public Handshake {
 public:
  DiallerHandshake(Task& task, Race::Winner winner, const Profile& profile, os::Deadline deadline)
      : Handshake(task, std::move(winner.wire), profile, winner.peer, true, deadline) {}

  [[nodiscard]] Awaitable<os::Descriptor> open_stream() override;

 private:
  [[nodiscard]] std::vector<Path> paths_for(link::Message& offer) const;
};

/// As Service::connect.
[[nodiscard]] std::unique_ptr<Activity> start_dialler(boost::asio::io_context& io,
                                                      Registry& registry,
                                                      std::shared_ptr<Resolver> resolver,
                                                      const std::string& address,
                                                      std::shared_ptr<const Profile> profile,
                                                      std::function<void(Outcome)> done);

}  // namespace adverb::bootstrap
