#pragma once

#include "bootstrap/resolver.hpp"
#include "bootstrap/service.hpp"

namespace adverb::bootstrap {

/// As Service::connect.
[[nodiscard]] std::unique_ptr<Activity> start_dialler(boost::asio::io_context& io,
                                                      std::shared_ptr<Resolver> resolver,
                                                      const std::string& address,
                                                      std::shared_ptr<const Profile> profile,
                                                      std::function<void(Outcome)> done);

}  // namespace adverb::bootstrap
