#pragma once

#include <memory>
#include <vector>

#include "link/transport.hpp"
#include "verbs/devices.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {

/// One engine's hubs: one for each device and role in use, and another when one is full or fails.
class Transport final : public link::Transport, public std::enable_shared_from_this<Transport> {
 public:
  /// `node` is the NUMA node whose ports it prefers.
  Transport(std::shared_ptr<Devices> devices, std::shared_ptr<os::Poller> poller, int node)
      : devices_(std::move(devices)), poller_(std::move(poller)), node_(node) {
    polled_.reserve(kUsualHubs);
  }
  ~Transport() override;

  link::Awaitable<std::unique_ptr<link::Link>> connect(link::Conversation& conversation) override;
  std::size_t poll() override;
  bool arm() override;

 private:
  // Main links and rails on each device, with room for siblings. Starting a link must not throw.
  static constexpr std::size_t kUsualHubs = 8 * link::kMaxRails;

  std::size_t poll_all();
  [[nodiscard]] std::unique_ptr<Link> make_link(const std::shared_ptr<Device>& device,
                                                const Path& path, Role role);
  [[nodiscard]] std::shared_ptr<Hub> make_hub(const std::shared_ptr<Device>& device,
                                              Role role) const;

  const std::shared_ptr<Devices> devices_;
  const std::shared_ptr<os::Poller> poller_;
  const int node_;
  std::vector<std::shared_ptr<Hub>> hubs_;  // The control thread's.
  std::vector<Hub*> polled_;                // The engine's: those with a started link.
};

}  // namespace adverb::verbs
