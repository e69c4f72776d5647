#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "bootstrap/service.hpp"
#include "engine/handle.hpp"
#include "os/poller.hpp"

namespace adverb::engine {

/// How other threads reach an engine. The control thread shares it, so it may outlive the engine.
class Mailbox {
 public:
  /// News for the listener, the connect or the endpoint that has this id, if it still exists.
  struct Letter {
    std::uint64_t id;
    bootstrap::Outcome news;
  };

  /// Any thread. A closed mailbox destroys the letter.
  void post(Letter letter);
  /// Any thread; never blocks.
  void post_released(Handle& handle) noexcept;
  /// The same. Has the engine look for mail.
  void ring() noexcept {
    has_mail_ = true;
    doorbell_.ring();
  }

  [[nodiscard]] bool has_mail() const noexcept { return has_mail_.load(std::memory_order_relaxed); }
  /// Clears old rings. False if there is mail, so that the engine must not sleep.
  [[nodiscard]] bool arm() noexcept {
    doorbell_.reset();
    return !has_mail_;
  }
  [[nodiscard]] std::vector<Letter> take_letters();
  /// A list through Handle::next_released. Follows take_letters.
  [[nodiscard]] Handle* take_released() noexcept { return released_.exchange(nullptr); }
  void close();

  [[nodiscard]] os::Doorbell& doorbell() noexcept { return doorbell_; }

 private:
  std::atomic<bool> has_mail_{false};
  std::atomic<Handle*> released_{nullptr};
  os::Doorbell doorbell_;
  std::mutex mutex_;
  std::vector<Letter> letters_;
  // Where each id's news of each kind is among the letters.
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> places_;
  bool closed_ = false;
};

}  // namespace adverb::engine
