#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "memory/domain.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"
#include "topology/selection.hpp"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming): Asio's name.
}
namespace adverb::link {
class Transport;
}

namespace adverb::verbs {

/// What the user has demanded. Whatever is empty is chosen.
struct Options {
  topology::Selection devices;
  std::optional<std::uint16_t> gid_index;
  std::optional<std::uint16_t> pkey;  ///< The key itself, with or without the membership bit.
  std::optional<std::uint32_t> mtu;   ///< In bytes.
  std::optional<bool> rdmacm;
  std::optional<bool> srq;
  std::optional<std::uint32_t> queue_pairs;  ///< On each port.
  bool relaxed_ordering = true;
  std::optional<bool> ipv6_gid;  ///< On RoCE. False demands IPv4.
  std::optional<std::uint16_t> pkey_index;
  std::optional<std::uint8_t> service_level;
  std::optional<std::uint8_t> traffic_class;
  std::optional<std::uint32_t> inline_size;  ///< In bytes.
  std::vector<std::uint16_t> ports;  ///< Those on which rdma_cm may listen, in the order to try.
};

/// A context's RDMA devices. Nothing is loaded or opened until it is needed. Any thread may call
/// it. It is destroyed before `control`, while the control thread may still be running.
class Provider {
 public:
  Provider(Options options, boost::asio::io_context& control, const os::Log& log);
  ~Provider();

  /// The domains of the usable ports, each once, and best first for the calling thread's NUMA
  /// node. Empty if no port is usable.
  [[nodiscard]] std::vector<std::shared_ptr<memory::Domain>> domains();

  /// It prefers ports on the calling thread's NUMA node.
  [[nodiscard]] std::shared_ptr<link::Transport> make_transport(std::shared_ptr<os::Poller> poller);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace adverb::verbs
