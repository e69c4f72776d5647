#pragma once

#include <cstdint>
#include <string>

#include "launch/channel.hpp"
#include "launch/venue.hpp"

namespace adverb::launch {

/// A client of the TCPStore of torchrun's agent. Its calls throw as a Channel's do.
class Store {
 public:
  /// Gives each of the host's addresses `patience` to answer.
  Store(const NamedHost& host, std::uint16_t port, os::Duration patience, os::Deadline deadline);

  void set(const std::string& key, const std::string& value);
  /// Waits until the key has been set.
  [[nodiscard]] std::string get(const std::string& key);

 private:
  Channel channel_;
  os::Deadline deadline_;
};

}  // namespace adverb::launch
