#include "bootstrap/task.hpp"

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace adverb::bootstrap {

namespace asio = boost::asio;
using boost::system::error_code;

void Mailbox::post(std::function<void()> job) const {
  if (!forked()) {
    asio::post(*io_, std::move(job));
  }
}

struct Watch::Borrowed : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;
  ~Borrowed() { release(); }
};

Watch::Watch(asio::io_context& io, pollfd interest, const std::function<void()>& ready)
    : borrowed_(std::make_unique<Borrowed>(io)) {
  error_code failure;
  if (borrowed_->assign(interest.fd, failure); failure) {
    throw os::system_error("cannot watch a descriptor", failure.value());
  }
  const auto handler = [ready](error_code error) {
    if (error != asio::error::operation_aborted) {
      ready();
    }
  };
  borrowed_->async_wait(Borrowed::wait_read, handler);
  if ((interest.events & POLLOUT) != 0) {
    borrowed_->async_wait(Borrowed::wait_write, handler);
  }
}

Watch::Watch(Watch&&) noexcept = default;
Watch::~Watch() = default;

struct Task::Timer : asio::steady_timer {
  using asio::steady_timer::steady_timer;
};

Task::Task(asio::io_context& io) : io_(io), timer_(std::make_shared<Timer>(io)) {}

Task::~Task() = default;

void Task::start(asio::io_context& io, Awaitable<void> body) {
  asio::co_spawn(io, std::move(body), [](const std::exception_ptr& failure) {
    if (failure) {
      std::rethrow_exception(failure);
    }
  });
}

Awaitable<void> Task::wait(std::vector<pollfd> interests, os::Deadline deadline) {
  throw_if_cancelled();
  const std::function<void()> ready = [weak = std::weak_ptr(timer_)] {
    if (const auto timer = weak.lock()) {
      timer->cancel();
    }
  };
  std::vector<Watch> watches;
  watches.reserve(interests.size());
  for (const pollfd& interest : interests) {
    if (interest.fd >= 0) {
      watches.emplace_back(io_, interest, ready);
    }
  }
  timer_->expires_at(std::min(deadline, cancelled_at_));
  error_code woken;
  auto token = asio::redirect_error(asio::use_awaitable, woken);
  co_await timer_->async_wait(token);
  throw_if_cancelled();
}

Awaitable<void> Task::wait(pollfd interest, os::Deadline deadline) {
  return wait(std::vector{interest}, deadline);
}

void Task::wake() { timer_->cancel(); }

void Task::cancel() { cancel_at(os::Deadline::min()); }

void Task::cancel_at(os::Deadline when) {
  cancelled_at_ = std::min(cancelled_at_, when);
  wake();
}

void Task::throw_if_cancelled() const {
  if (os::Clock::now() >= cancelled_at_) {
    throw os::Error(ADV_ERR_CANCELLED, "the handshake was cancelled.");
  }
}

os::Error current_error() {
  try {
    throw;
  } catch (const os::Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ADV_ERR_NO_RESOURCES, "out of memory."};
  } catch (const boost::system::system_error& error) {
    return os::system_error("cannot set up the control thread", error.code().value());
  } catch (const std::exception& error) {
    return {ADV_ERR_SYSTEM, error.what()};
  }
}

}  // namespace adverb::bootstrap
