#include "bootstrap/later.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <memory>

namespace adverb::bootstrap {

void call_after(boost::asio::io_context& io, os::Duration delay, std::function<void()> job) {
  const auto timer = std::make_shared<boost::asio::steady_timer>(io, delay);
  timer->async_wait([timer, job = std::move(job)](boost::system::error_code) { job(); });
}

}  // namespace adverb::bootstrap
