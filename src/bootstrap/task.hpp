#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <vector>

#include "link/conversation.hpp"
#include "os/fork.hpp"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming): Asio's name.
}

namespace adverb::bootstrap {

using link::Awaitable;

/// Lets a handle on any thread reach the control thread. In a forked child there is none.
class Mailbox {
 public:
  explicit Mailbox(boost::asio::io_context& io) : io_(&io) {}

  [[nodiscard]] bool forked() const noexcept { return generation_ != os::fork_generation; }
  /// Jobs run in order, and in a forked child never.
  void post(std::function<void()> job) const;

 private:
  boost::asio::io_context* io_;
  unsigned generation_ = os::fork_generation;
};

/// Posts a job when it is destroyed, in order with those of a Mailbox. The job's memory is taken
/// beforehand, so a handle can end its work on the control thread when memory has run out.
class PostOnDestroy {
 public:
  PostOnDestroy(boost::asio::io_context& io, std::function<void()> job);
  PostOnDestroy(const PostOnDestroy&) = delete;
  PostOnDestroy& operator=(const PostOnDestroy&) = delete;
  ~PostOnDestroy();

 private:
  struct Timer;

  Mailbox mailbox_;
  std::unique_ptr<Timer> timer_;
};

/// Calls back once when a descriptor is ready. It does not own the descriptor, which must outlive
/// it and have no other watch. A call that was due when the watch was destroyed still comes.
class Watch {
 public:
  /// Throws an os::Error.
  Watch(boost::asio::io_context& io, pollfd interest, const std::function<void()>& ready);
  Watch(Watch&&) noexcept;
  Watch& operator=(Watch&&) = delete;
  ~Watch();

 private:
  struct Borrowed;
  std::unique_ptr<Borrowed> borrowed_;
};

/// Calls a job after a pause, and needs no memory for that. The job's owner has it as a member.
class Retry {
 public:
  explicit Retry(boost::asio::io_context& io);
  ~Retry();

  /// Keeps `owner` until then. At most one call may be pending.
  void after(os::Duration pause, std::shared_ptr<void> owner,
             void (*job)(void* owner) noexcept) noexcept;
  void hurry() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A parameter by which a coroutine keeps its object. The object hears when the coroutine is gone,
/// which for lack of memory may be before it has started.
template <class Owner>
class KeepAlive {
 public:
  explicit KeepAlive(std::shared_ptr<Owner> owner) noexcept : owner_(std::move(owner)) {}
  KeepAlive(KeepAlive&&) noexcept = default;
  KeepAlive& operator=(KeepAlive&&) = delete;
  ~KeepAlive() {
    if (owner_) {
      owner_->on_task_ended();
    }
  }

 private:
  std::shared_ptr<Owner> owner_;
};

/// The place where one coroutine sleeps, and by which others wake or cancel it. Any thread may
/// make one, but only the control thread may use it.
class Task {
 public:
  explicit Task(boost::asio::io_context& io);
  ~Task();

  /// Runs `body` on the control thread: at once if called there, or else later.
  static void start(boost::asio::io_context& io, Awaitable<void> body);

  /// Returns when a descriptor is ready, at the deadline, on `wake`, or for no reason.
  /// Throws an os::Error (ADV_ERR_CANCELLED) if the task is cancelled.
  [[nodiscard]] Awaitable<void> wait(std::vector<pollfd> interests, os::Deadline deadline);
  [[nodiscard]] Awaitable<void> wait(pollfd interest, os::Deadline deadline);
  void wake();
  void cancel();
  void cancel_at(os::Deadline when);
  void throw_if_cancelled() const;

  [[nodiscard]] boost::asio::io_context& io() const noexcept { return io_; }

 private:
  struct Timer;

  boost::asio::io_context& io_;
  std::shared_ptr<Timer> timer_;
  os::Deadline cancelled_at_ = os::kNever;
};

/// The exception that is being handled, as an os::Error.
[[nodiscard]] os::Error current_error() noexcept;

}  // namespace adverb::bootstrap
