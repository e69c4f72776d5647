#pragma once

#include <sys/resource.h>

#include <adverb/adverb.hpp>
#include <future>
#include <stdexcept>
#include <vector>

namespace adverb::bench {

/// Raises the soft limit of open files to the hard one.
inline void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Many peers of one engine. To save memory, all are endpoints of one other engine.
struct Crowd {
  /// They connect at once, and each sends a number that the centre returns. Throws on failure.
  /// `outside` is only used on another thread.
  Crowd(const Engine& centre, const Listener& listener, const Engine& outside, std::size_t count) {
    auto asking = std::async(std::launch::async, [&] { ask(outside, listener.address(), count); });
    const auto finish = [&](auto request) {
      while (!request.test()) {
        centre.wait(std::chrono::milliseconds(100));
        if (asking.valid() && asking.wait_for(Timeout::zero()) == std::future_status::ready) {
          asking.get();
        }
      }
      return request.wait();
    };
    while (inner.size() < count) {
      inner.push_back(finish(listener.accept()));
    }
    for (const Endpoint& peer : inner) {
      std::size_t number = 0;
      finish(peer.recv(0, {&number, sizeof number}));
      finish(peer.send(0, {&number, sizeof number}));
    }
    if (asking.valid()) {
      asking.get();
    }
  }

  std::vector<Endpoint> inner;  ///< The centre's endpoints.
  std::vector<Endpoint> outer;

 private:
  void ask(const Engine& outside, const std::string& address, std::size_t count) {
    std::vector<EndpointRequest> dialling(count);
    for (EndpointRequest& request : dialling) {
      request = outside.connect(address);
    }
    for (std::size_t number = 0; number < count; ++number) {
      outer.push_back(dialling[number].wait());
      outer.back().send(0, {&number, sizeof number}).wait();
    }
    for (std::size_t number = 0; number < count; ++number) {
      std::size_t answer = count;
      outer[number].recv(0, {&answer, sizeof answer}).wait();
      if (answer != number) {
        throw std::runtime_error("a peer got another's message");
      }
    }
  }
};

}  // namespace adverb::bench
