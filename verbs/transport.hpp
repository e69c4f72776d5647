#pragma once

#include <memory>
#include <vector>

#include "link/transport.hpp"
#include "verbs/devices.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {

/// One engine's hubs: one for each device in use, and another whenever one is full or has failed.
class Transport final : public link::Transport, public std::enable_shared_from_this<Transport> {
 public:
  Transport(std::shared_ptr<Devices> devices, std::shared_ptr<os::Poller> poller)
      : devices_(std::move(devices)), poller_(std::move(poller)) {}

  link::Awaitable<std::unique_ptr<link::Link>> connect(link::Conversation& conversation) override;
  std::size_t poll() override;
  bool arm() override;

 private:
  [[nodiscard]] std::unique_ptr<Link> make_link(const std::shared_ptr<Device>& device,
                                                const Path& path);
  [[nodiscard]] std::unique_ptr<Hub> make_hub(const std::shared_ptr<Device>& device) const;

  const std::shared_ptr<Devices> devices_;
  const std::shared_ptr<os::Poller> poller_;
  std::vector<std::unique_ptr<Hub>> hubs_;  // The control thread's.
  std::vector<Hub*> polled_;                // The engine's.
};

}  // namespace adverb::verbs
