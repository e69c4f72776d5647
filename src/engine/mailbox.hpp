#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "bootstrap/service.hpp"
#include "engine/handle.hpp"
#include "os/poller.hpp"

namespace adverb::engine {

/// How other threads reach an engine. The control thread shares it, so it may outlive the engine.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  /// News for the listener, the connect or the endpoint that has this id, if it still exists.
  struct Letter {
    std::uint64_t id;
    bootstrap::Outcome news;
  };

  ~Mailbox();

  /// A function by which any thread posts letters for `id`; a closed mailbox destroys them. It
  /// needs no memory to post an error. If it `owes_answer` and is destroyed uncalled, as when
  /// memory runs out in the control thread, it posts that error.
  [[nodiscard]] std::function<void(bootstrap::Outcome)> sender_to(std::uint64_t id,
                                                                  bool owes_answer = false);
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
  [[nodiscard]] std::optional<Letter> take_letter() noexcept;
  /// A list through Handle::next_released. Follows the last letter.
  [[nodiscard]] Handle* take_released() noexcept { return released_.exchange(nullptr); }
  void close();

  [[nodiscard]] os::Doorbell& doorbell() noexcept { return doorbell_; }

 private:
  struct Box;
  class Sender;

  void post(const std::shared_ptr<Box>& box, bootstrap::Outcome& news) noexcept;

  std::atomic<bool> has_mail_{false};
  std::atomic<Handle*> released_{nullptr};
  os::Doorbell doorbell_;
  std::mutex mutex_;
  std::shared_ptr<Box> first_;  // A queue of the boxes that have had letters.
  Box* last_ = nullptr;
  bool closed_ = false;
};

}  // namespace adverb::engine
