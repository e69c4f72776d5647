#pragma once

// Adverb in a Boost.Asio program. Needs the headers of Boost 1.81 or later.

#include <array>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

// After <utility>, which some versions of Asio use without including it.
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/append.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "adverb/adverb.hpp"

namespace adverb {
namespace detail {

/// A posted request and the handler that waits for it.
class AsioOperation {
 public:
  virtual ~AsioOperation() = default;
  virtual void cancel() noexcept = 0;
  /// Takes the result of the request, which has ended, and queues the handler.
  virtual void complete_later(const boost::asio::any_io_executor& executor) = 0;
  /// The same, but runs the handler now if its executor allows. A cancellation that came between
  /// taking a message and running the handler would be too late to give the message back.
  virtual void complete_now() = 0;
  /// Ends the request, so that whatever owns its buffer may go.
  virtual void abandon() noexcept = 0;

  std::list<std::shared_ptr<AsioOperation>>::iterator place;
};

template <class Posted, class Handler>
class AsioOperationFor final : public AsioOperation {
 public:
  AsioOperationFor(Handler handler, const boost::asio::any_io_executor& executor)
      : work_(boost::asio::get_associated_executor(handler, executor)),
        handler_(std::move(handler)) {}

  /// True if the request is pending.
  bool hold(Posted request) {
    request_ = std::move(request);
    return request_.pending();
  }

  void cancel() noexcept override { request_.undo(); }
  void abandon() noexcept override { request_ = Posted(); }

  void complete_later(const boost::asio::any_io_executor& executor) override {
    boost::asio::post(executor, handler_with_result());
  }
  void complete_now() override {
    boost::asio::dispatch(work_.get_executor(), handler_with_result());
  }

 private:
  auto handler_with_result() {
    Result result = request_.try_wait();
    const std::exception_ptr error =
        result ? nullptr : std::make_exception_ptr(Error(result.status, result.error));
    if constexpr (std::is_same_v<Posted, EndpointRequest>) {
      return boost::asio::append(std::move(handler_), error, result ? request_.wait() : Endpoint());
    } else {
      return boost::asio::append(std::move(handler_), error, std::move(result));
    }
  }

  boost::asio::executor_work_guard<
      boost::asio::associated_executor_t<Handler, boost::asio::any_io_executor>>
      work_;
  Handler handler_;
  Posted request_;  // Goes first: the handler may own the buffer.
};

/// Gives an engine turns on an executor, while any operation is pending.
class AsioDriver : public std::enable_shared_from_this<AsioDriver> {
 public:
  AsioDriver(const boost::asio::any_io_executor& executor, const Engine& engine)
      : engine_(engine), descriptor_(std::in_place, executor, engine.descriptor()) {}
  AsioDriver(const AsioDriver&) = delete;
  AsioDriver& operator=(const AsioDriver&) = delete;
  ~AsioDriver() { stop(); }

  [[nodiscard]] boost::asio::any_io_executor executor() { return descriptor_->get_executor(); }

  template <class Handler, class Post>
  void start(Handler handler, Post& post, Options options, boost::asio::cancellation_type heeded) {
    using Posted = std::invoke_result_t<Post&, const Options&>;
    if (!descriptor_) {
      return;
    }
    auto slot = boost::asio::get_associated_cancellation_slot(handler);
    const auto operation =
        std::make_shared<AsioOperationFor<Posted, Handler>>(std::move(handler), executor());
    options.queue = options.undoable = true;
    options.user_data = static_cast<AsioOperation*>(operation.get());
    if (!operation->hold(post(options))) {
      operation->complete_later(executor());
    } else {
      operation->place = pending_.insert(pending_.end(), operation);
      if (slot.is_connected()) {
        slot.assign([heeded, weak = std::weak_ptr(operation)](boost::asio::cancellation_type type) {
          if (const auto live = weak.lock(); live && !!(type & heeded)) {
            live->cancel();
          }
        });
      }
    }
    // Behind the handlers that are ready, so that a burst of posts leaves together.
    schedule();
  }

  /// Destroys the engine, and completes what that ends.
  void close(Engine& engine) {
    if (descriptor_) {
      const boost::asio::any_io_executor last = executor();
      stop();
      {
        const Engine destroyed(std::move(engine));
      }
      for (const auto& operation : take_all()) {
        operation->complete_later(last);
      }
    }
  }

  /// The execution context is going: handlers are destroyed, not called.
  void abandon() noexcept {
    stop();
    // One coroutine may own the buffers of several operations.
    const Operations operations = take_all();
    for (const auto& operation : operations) {
      operation->abandon();
    }
  }

 private:
  using Operations = std::list<std::shared_ptr<AsioOperation>>;

  // The handlers that one turn may run ahead of others: enough to make a turn's cost vanish.
  static constexpr std::size_t kBatch = 64;

  void stop() noexcept {
    if (descriptor_) {
      descriptor_->release();  // The engine closes it.
      descriptor_.reset();
    }
  }

  void schedule() {
    if (!std::exchange(scheduled_, true)) {
      boost::asio::post(executor(), [self = shared_from_this()] {
        self->scheduled_ = false;
        self->take_turn();
      });
    }
  }

  // A handler may throw, or destroy the engine. The next turn comes behind the operations that the
  // handlers start, so that those leave together.
  void run_handlers() {
    schedule();
    while (!ended_.empty()) {
      const std::shared_ptr<AsioOperation> operation = std::move(ended_.front());
      ended_.pop_front();
      operation->complete_now();
    }
  }

  Operations take_all() noexcept {
    ended_.splice(ended_.end(), pending_);
    return std::exchange(ended_, {});
  }

  void take_turn() {
    if (!descriptor_) {
      return;
    }
    std::array<adv_result, kBatch> results;
    for (const adv_result& result : engine_.poll(results)) {
      ended_.splice(ended_.end(), pending_, static_cast<AsioOperation*>(result.user_data)->place);
    }
    if (!ended_.empty()) {
      run_handlers();
    } else if (pending_.empty()) {
      if (waiting_) {
        descriptor_->cancel();
      }
    } else if (!engine_.arm()) {
      schedule();
    } else if (!std::exchange(waiting_, true)) {
      descriptor_->async_wait(boost::asio::posix::descriptor_base::wait_read,
                              [self = shared_from_this()](const boost::system::error_code&) {
                                self->waiting_ = false;
                                self->take_turn();
                              });
    }
  }

  const Engine& engine_;
  std::optional<boost::asio::posix::stream_descriptor> descriptor_;  // Empty once stopped.
  Operations pending_;
  Operations ended_;  // Their handlers are next. Until then they can still be cancelled.
  bool scheduled_ = false;
  bool waiting_ = false;
};

/// Stops the drivers of an execution context that is destroyed before them.
class AsioService final : public boost::asio::execution_context::service {
 public:
  static inline boost::asio::execution_context::id id;

  explicit AsioService(boost::asio::execution_context& owner) : service(owner) {}

  void add(const std::shared_ptr<AsioDriver>& driver) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(drivers_, [](const auto& weak) { return weak.expired(); });
    drivers_.push_back(driver);
  }

 private:
  void shutdown() override {
    for (const auto& weak : drivers_) {
      if (const auto driver = weak.lock()) {
        driver->abandon();
      }
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<AsioDriver>> drivers_;
};

}  // namespace detail

/// An Engine that an Asio executor drives while any of its `async_` operations is pending.
///
/// - Operations complete with `void(std::exception_ptr, Result)`, or an Endpoint in place of the
///   Result. The exception is an Error. The default token is `use_awaitable`.
/// - No handler runs inside the call that starts its operation.
/// - Use the engine and its handles from one thread or strand: the executor's.
/// - Buffers must live until the handler runs. Handles and lists of segments or ranges must live
///   until the operation starts, which a lazy token puts off.
/// - Cancellation is Request::undo. A receive, a claim, an accept or a stream's read whose handler
///   has not run takes nothing. A send or a one-sided transfer in flight aborts its endpoint.
///   Connect, accept, probe and flush heed every type of cancellation; the others, terminal.
/// - Destroying the engine completes its operations with Errc::closed. Destroying the execution
///   context first cancels them and destroys their handlers.
/// - The completion queue is in use: do not post with Options::queue.
class AsioEngine : public Engine {
 public:
  using executor_type = boost::asio::any_io_executor;
  using Awaitable = boost::asio::use_awaitable_t<>;

  explicit AsioEngine(const executor_type& executor, Engine engine = Engine())
      : Engine(std::move(engine)), driver_(std::make_shared<detail::AsioDriver>(executor, *this)) {
    boost::asio::use_service<detail::AsioService>(
        boost::asio::query(executor, boost::asio::execution::context))
        .add(driver_);
  }
  AsioEngine(const AsioEngine&) = delete;
  AsioEngine& operator=(const AsioEngine&) = delete;
  ~AsioEngine() { driver_->close(*this); }

  [[nodiscard]] executor_type get_executor() const { return driver_->executor(); }

  /// Any operation, such as a one-sided one or a stream's: `post(options)` starts it with these
  /// options, and returns its Request.
  template <std::invocable<const Options&> Post, class Token = Awaitable>
  auto async(Post post, const Options& options = {}, Token&& token = {}) {
    return initiate(kTerminal, std::move(post), options, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_connect(const std::string& address, Token&& token = {}) {
    return initiate(
        kAll, [this, address](const Options& with) { return connect(address, with); }, {},
        std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_accept(const Listener& listener, Token&& token = {}) {
    return initiate(kAll, call<&Listener::accept>(&listener), {}, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_send(const EndpointRef& peer, Tag tag, ConstBuffer data, const Options& options = {},
                  Token&& token = {}) {
    return async(call<&EndpointRef::send>(peer, tag, data), options, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_recv(const EndpointRef& peer, Tag tag, MutableBuffer data, const Options& options = {},
                  Token&& token = {}) {
    return async(call<&EndpointRef::recv>(peer, tag, data), options, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_recv_any(Tag tag, MutableBuffer data, const Options& options = {},
                      Token&& token = {}) {
    return async(call<&Engine::recv_any>(this, tag, data), options, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_probe(const EndpointRef& peer, Tag tag, const Options& options = {},
                   Token&& token = {}) {
    return initiate(kAll, call<&EndpointRef::probe>(peer, tag), options,
                    std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_probe_any(Tag tag, const Options& options = {}, Token&& token = {}) {
    return initiate(kAll, call<&Engine::probe_any>(this, tag), options, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_recv_claimed(const Result& probed, MutableBuffer data, const Options& options = {},
                          Token&& token = {}) {
    return async(call<&Engine::recv_claimed>(this, probed, data), options,
                 std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_flush(const EndpointRef& peer, Token&& token = {}) {
    return initiate(kAll, call<&EndpointRef::flush>(peer), {}, std::forward<Token>(token));
  }

  template <class Token = Awaitable>
  auto async_close(const EndpointRef& peer, Token&& token = {}) {
    return async(call<&EndpointRef::close>(peer), {}, std::forward<Token>(token));
  }

 private:
  static constexpr auto kTerminal = boost::asio::cancellation_type::terminal;
  static constexpr auto kAll = boost::asio::cancellation_type::all;

  // These are the driver's: a call from elsewhere would leave it asleep.
  using Engine::arm;
  using Engine::poll;
  using Engine::progress;

  template <auto Method, class... Arguments>
  static auto call(const Arguments&... arguments) {
    return [=](const Options& options) { return std::invoke(Method, arguments..., options); };
  }

  template <class Post, class Token>
  auto initiate(boost::asio::cancellation_type heeded, Post post, const Options& options,
                Token&& token) {
    using Value = decltype(post(options).wait());
    return boost::asio::async_initiate<Token, void(std::exception_ptr, Value)>(
        [](auto handler, const auto& driver, Post posting, const Options& with, auto types) {
          driver->start(std::move(handler), posting, with, types);
        },
        token, driver_, std::move(post), options, heeded);
  }

  std::shared_ptr<detail::AsioDriver> driver_;
};

}  // namespace adverb
