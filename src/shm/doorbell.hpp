#pragma once

#include "os/descriptor.hpp"

namespace adverb::shm {

/// Wakes the peer's engine, and never blocks.
///
/// An eventfd is the quickest doorbell, but a peer that shares one can make writes to it block. So
/// only a process of this user gets one, which could stop this process anyway. Any other gets one
/// end of a socket pair.
class Doorbell {
 public:
  Doorbell() = default;
  /// Also makes the descriptor that the peer is to watch, edge-triggered. Throws an os::Error.
  Doorbell(bool same_user, os::Descriptor& for_peer);

  void ring() const noexcept;

  /// True if whoever watches this descriptor must `drain` it after each event.
  [[nodiscard]] static bool needs_draining(const os::Descriptor& watched) noexcept;
  static void drain(const os::Descriptor& watched) noexcept;

 private:
  os::Descriptor descriptor_;
  bool is_eventfd_ = false;
};

}  // namespace adverb::shm
