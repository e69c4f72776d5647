#pragma once

// The coroutines of the control thread. Asio's own cannot serve: destroying a suspended one
// allocates, and so ends the process when memory has run out.

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

namespace adverb::link {

class Fiber;

/// What the frame of every Awaitable holds.
struct CoroutineState {
  struct ReturnToCaller : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> ended) const noexcept;
  };

  [[nodiscard]] std::suspend_always initial_suspend() const noexcept { return {}; }
  [[nodiscard]] ReturnToCaller final_suspend() const noexcept { return {}; }
  void unhandled_exception() noexcept { failure = std::current_exception(); }
  void rethrow_failure() const {
    if (failure) {
      std::rethrow_exception(failure);
    }
  }

  Fiber* fiber = nullptr;
  std::coroutine_handle<> caller;
  std::exception_ptr failure;
};

template <class T>
struct CoroutineResult : CoroutineState {
  void return_value(T result) { value.emplace(std::move(result)); }
  [[nodiscard]] T take() {
    rethrow_failure();
    return std::move(*value);
  }

  std::optional<T> value;
};

template <>
struct CoroutineResult<void> : CoroutineState {
  void return_void() const noexcept {}
  void take() const { rethrow_failure(); }
};

/// A coroutine that starts when it is awaited, and gives its result or its exception to its caller.
template <class T>
class [[nodiscard]] Awaitable {
 public:
  struct promise_type : CoroutineResult<T> {
    Awaitable get_return_object() noexcept { return Awaitable(Frame::from_promise(*this)); }
  };

  Awaitable(Awaitable&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
  Awaitable& operator=(Awaitable&&) = delete;
  ~Awaitable() {
    if (frame_) {
      frame_.destroy();
    }
  }

  [[nodiscard]] bool await_ready() const noexcept { return false; }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> caller) noexcept;
  T await_resume() { return frame_.promise().take(); }

 private:
  friend Fiber;
  using Frame = std::coroutine_handle<promise_type>;

  explicit Awaitable(Frame frame) noexcept : frame_(frame) {}

  Frame frame_;
};

/// One coroutine and those that it awaits. Destroying it while they are suspended unwinds them.
class Fiber : public std::enable_shared_from_this<Fiber> {
 public:
  /// Awaiting it suspends the fiber, and passes that to `start`, which must have `run` called
  /// later. If `start` throws, the fiber goes on with the exception.
  template <class Start>
  struct Suspend : std::suspend_always {
    explicit Suspend(Start function) : start(std::move(function)) {}

    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> caller) {
      Fiber& fiber = *caller.promise().fiber;
      start(fiber.shared_from_this());
      fiber.suspended_ = caller;
    }

    Start start;
  };

  explicit Fiber(Awaitable<void> body) noexcept
      : body_(std::move(body)), suspended_(body_->frame_) {
    body_->frame_.promise().fiber = this;
  }

  /// Runs until it is suspended or has ended. Throws what the body has ended with.
  void run() {
    // A loop keeps the stack flat, also where the compiler makes no tail calls.
    for (next_ = std::exchange(suspended_, {}); next_;) {
      std::exchange(next_, {}).resume();
    }
    if (!suspended_) {
      std::exchange(body_, std::nullopt)->await_resume();
    }
  }
  void continue_with(std::coroutine_handle<> next) noexcept { next_ = next; }

 private:
  std::optional<Awaitable<void>> body_;
  std::coroutine_handle<> suspended_;
  std::coroutine_handle<> next_;
};

template <class Promise>
void CoroutineState::ReturnToCaller::await_suspend(
    std::coroutine_handle<Promise> ended) const noexcept {
  ended.promise().fiber->continue_with(ended.promise().caller);
}

template <class T>
template <class Promise>
void Awaitable<T>::await_suspend(std::coroutine_handle<Promise> caller) noexcept {
  promise_type& callee = frame_.promise();
  callee.caller = caller;
  callee.fiber = caller.promise().fiber;
  callee.fiber->continue_with(frame_);
}

}  // namespace adverb::link
