#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "bootstrap/address.hpp"
#include "os/clock.hpp"
#include "os/error.hpp"
#include "os/poller.hpp"

namespace adverb::bootstrap {

/// How long a lookup may take, given ADVERB_TIMEOUT.
[[nodiscard]] os::Duration lookup_time(os::Duration timeout);
/// The error of a lookup that has taken longer.
[[nodiscard]] os::Error no_name_server(const std::string& name);

/// Blocks while `name` is looked up, at most for `lookup_time`. Throws an os::Error
/// (ADV_ERR_UNREACHABLE).
[[nodiscard]] Addresses resolve(const std::string& name, os::Duration timeout);

/// Looks names up on threads that live only while there is work. Nobody joins them, since a lookup
/// cannot be interrupted; they touch nothing but the resolver and the query.
class Resolver : public std::enable_shared_from_this<Resolver> {
 public:
  struct Query {
    std::string name;
    os::Doorbell doorbell;  ///< Rings once `answered` is set.
    std::atomic<bool> answered = false;
    Addresses ips;
    std::optional<os::Error> error;
  };

  /// A query that is dropped before its turn is skipped. Throws an os::Error.
  [[nodiscard]] std::shared_ptr<Query> ask(std::string name);

 private:
  std::shared_ptr<Query> next();

  std::mutex mutex_;
  std::deque<std::weak_ptr<Query>> queue_;
  int threads_ = 0;
};

}  // namespace adverb::bootstrap
