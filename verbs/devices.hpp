#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "topology/port.hpp"
#include "verbs/device.hpp"
#include "verbs/provider.hpp"

namespace adverb::verbs {

/// The usable ports at one moment, best first, and their devices by name.
struct Survey {
  std::vector<topology::Port> ports;
  std::map<std::string, std::shared_ptr<Device>> devices;
};

/// The devices that a context has opened, each watched on the control thread. Any thread may call.
class Devices {
 public:
  Devices(Options options, boost::asio::io_context& control, const os::Log& log);

  /// Opens the devices that are new. Throws an os::Error that says why no port is usable.
  [[nodiscard]] Survey survey();
  /// Ends the watching and every later use of the control thread.
  void close();

  [[nodiscard]] const Options& options() const noexcept { return options_; }
  [[nodiscard]] const os::Log& log() const noexcept { return log_; }

 private:
  class Watcher;
  struct Entry {
    std::shared_ptr<Device> device;
    std::weak_ptr<Watcher> watcher;
  };

  [[nodiscard]] std::shared_ptr<Device> open(ibv_device* listed);

  const Options options_;
  const os::Log log_;
  std::mutex mutex_;
  boost::asio::io_context* control_;  // Null once closed.
  std::map<std::string, Entry> open_;
};

}  // namespace adverb::verbs
