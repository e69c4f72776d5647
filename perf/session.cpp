#include "perf/session.hpp"

#include <fmt/core.h>

#include <chrono>

#include "perf/interrupt.hpp"
#include "perf/meeting.hpp"
#include "perf/terms.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

using namespace std::chrono_literals;

// A measuring peer sends its terms as soon as it is connected; another program may never.
constexpr auto kTermsWait = 30s;
// Parting is a courtesy, and must not hold up the exit for long.
constexpr auto kPartingWait = 10s;
constexpr auto kHurriedWait = 2s;
constexpr const char* kInterrupted = "interrupted.";

}  // namespace

Session::Session(const Engine& engine, Endpoint peer, Side side, std::atomic<std::uint64_t>& count)
    : engine_(engine), side_(side), count_(count) {
  connections_.push_back(std::move(peer));
  reason_request_ = connections_.front().recv(kReasonTag, reason_);
}

void Session::agree(const std::string& terms) {
  Text text{};
  Request sent = peer().send(kTalkTag, terms);
  Request received = peer().recv(kTalkTag, text);
  const Result result = received.try_wait(kTermsWait);
  if (result.status == Errc::timed_out) {
    throw std::runtime_error(
        fmt::format("{} uses Adverb but runs no test. Check the port (-p).", peer().path().peer));
  }
  const bool too_long = result.status == Errc::truncated;
  const std::string_view theirs(text.data(), too_long ? 0 : received.wait().size);
  const auto difference =
      side_ == Side::kServer ? disagreement(terms, theirs) : disagreement(theirs, terms);
  if (difference) {
    // The peer needs these terms to say the same.
    (void)peer().flush().try_wait(kPartingWait);
    throw std::runtime_error(*difference);
  }
  sent.wait();
}

Result Session::await(Request request) {
  // A wait with a time-out would read the clock as it spins, and the server works in here.
  while (!request.test()) {
    heed();
    engine_.wait();
  }
  return request.wait();
}

Endpoint Session::await_connection(EndpointRequest request, std::uint64_t total) {
  while (!request.test()) {
    heed();
    if (const auto error = peer().error()) {
      throw Error(*error);
    }
    engine_.wait();
  }
  if (const Result result = request.try_wait(); !result) {
    fail(fmt::format("-q: cannot make connection {} of {}: {}", connections_.size() + 1, total,
                     result.error));
  }
  return request.wait();
}

void Session::dial_more(const std::string& address, std::uint64_t total) {
  const std::string transport = peer().path().transport;
  while (connections_.size() < total) {
    Endpoint next = await_connection(engine_.connect(address), total);
    if (const Path path = next.path(); path.transport != transport) {
      fail(fmt::format("-q: connection {} of {} fell back to {}. Lower -q.\n{}",
                       connections_.size() + 1, total, path.transport, path.why));
    }
    connections_.push_back(std::move(next));
    // One at a time, so that both sides have them in one order.
    hear<std::uint64_t>();
  }
}

void Session::accept_more(const Listener& listener, std::uint64_t total) {
  while (connections_.size() < total) {
    // Another client is dropped.
    if (Endpoint next = await_connection(listener.accept(), total);
        next.peer_id() == peer().peer_id()) {
      connections_.push_back(std::move(next));
      tell<std::uint64_t>(connections_.size());
    }
  }
}

void Session::heed() {
  if (interrupted()) {
    fail(kInterrupted);
  }
}

void Session::fail(const std::string& reason) {
  const Request sent = peer().send(kReasonTag, std::string_view(reason).substr(0, reason_.size()));
  (void)peer().flush().try_wait(interrupted() ? kHurriedWait : kPartingWait);
  throw std::runtime_error(reason);
}

void Session::explain(const Error& error) {
  const char* name = name_of(other(side_));
  if (const Result told = reason_request_.try_wait(0s)) {
    const std::string_view reason(reason_.data(), told.size);
    if (reason == kInterrupted) {
      throw PeerInterrupted(fmt::format("the {} was interrupted.", name));
    }
    throw std::runtime_error(fmt::format("the {} gave up: {}", name, printable(reason)));
  }
  if (error.code() == Errc::closed || error.code() == Errc::peer_lost) {
    throw PeerGone(fmt::format("lost the {} before the test was over: {}", name, error.what()));
  }
  fail(error.what());
}

void Session::finish() {
  std::vector<Request> closing;
  closing.reserve(connections_.size());
  for (const Endpoint& connection : connections_) {
    closing.push_back(connection.close());
  }
  const auto deadline = std::chrono::steady_clock::now() + kPartingWait;
  for (Request& request : closing) {
    (void)request.try_wait(deadline - std::chrono::steady_clock::now());
  }
}

}  // namespace adverb::perf
