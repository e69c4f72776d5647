#pragma once

#include "verbs/device.hpp"

namespace adverb::verbs {

/// Lets one queue pair post without the provider's locks, through a doorbell register of its own.
///
/// Queue pairs cannot share one: they would share its register, which the control thread rings for
/// a trial while the engine sends. Nor can a shared receive queue have one: destroying a queue pair
/// changes that queue while the engine posts to it.
class ThreadDomain {
 public:
  /// Takes one if there is one to be had. It must outlive its queue pair, but not the device.
  explicit ThreadDomain(Device& device);
  ThreadDomain(const ThreadDomain&) = delete;
  ThreadDomain& operator=(const ThreadDomain&) = delete;
  ~ThreadDomain() { --device_.thread_domains_; }

  /// What to make the queue pair in, or null.
  [[nodiscard]] ibv_pd* parent() const noexcept { return parent_.get(); }

 private:
  Device& device_;
  os::Handle<ibv_td> td_;
  os::Handle<ibv_pd> parent_;
};

}  // namespace adverb::verbs
