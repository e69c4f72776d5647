#include "bootstrap/resolver.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>

#include "bootstrap/task.hpp"
#include "os/text.hpp"
#include "os/thread.hpp"

namespace adverb::bootstrap {
namespace {

// A few slow names do not hold up the rest, and a thousand peers do not start a thousand threads.
constexpr int kMaxThreads = 8;

}  // namespace

Addresses resolve(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  errno = 0;
  const int status = getaddrinfo(name.c_str(), nullptr, &hints, &found);
  const int number = errno;
  if (status != 0) {
    const std::string action = fmt::format("cannot resolve the name \"{}\"", os::printable(name));
    // Without a free descriptor, glibc may report the name as unknown.
    if (status == EAI_SYSTEM || number == EMFILE) {
      throw os::system_error(action, number);
    }
    throw os::Error(ADV_ERR_UNREACHABLE, fmt::format("{}: {}. Check it, or give an IP address.",
                                                     action, gai_strerror(status)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Addresses ips;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const os::SocketAddress ip(entry->ai_addr);
    if (std::ranges::none_of(ips, [&](const auto& known) { return known.same_ip(ip); })) {
      ips.push_back(ip);
    }
  }
  return ips;
}

std::shared_ptr<Resolver::Query> Resolver::ask(std::string name) {
  auto query = std::make_shared<Query>();
  query->name = std::move(name);
  const std::lock_guard lock(mutex_);
  queue_.push_back(query);
  if (threads_ < kMaxThreads) {
    os::start_thread("adverb-resolve", [self = shared_from_this()] {
      while (const std::shared_ptr<Query> job = self->next()) {
        try {
          job->ips = resolve(job->name);
        } catch (const std::exception&) {
          job->error = current_error();
        }
        job->answered = true;
        job->doorbell.ring();
      }
    }).detach();
    ++threads_;
  }
  return query;
}

std::shared_ptr<Resolver::Query> Resolver::next() {
  const std::lock_guard lock(mutex_);
  while (!queue_.empty()) {
    std::shared_ptr<Query> query = queue_.front().lock();
    queue_.pop_front();
    if (query) {
      return query;
    }
  }
  --threads_;
  return nullptr;
}

}  // namespace adverb::bootstrap
