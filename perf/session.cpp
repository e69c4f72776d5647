#include "perf/session.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "perf/terms.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

using namespace std::chrono_literals;

// Scripts start the server in the background and the client right after it.
constexpr auto kServerStart = 2s;
constexpr auto kRetryPause = 100ms;
// A measuring peer sends its terms as soon as it is connected; another program may never.
constexpr auto kTermsWait = 30s;
// Parting is a courtesy, and must not hold up the exit for long.
constexpr auto kPartingWait = 10s;

std::string address_of(const std::string& host, std::uint16_t port) {
  const bool bracketed = host.starts_with('[');
  const auto colons = std::ranges::count(host, ':');
  const bool has_port = bracketed ? !host.ends_with(']') : colons == 1;
  if (has_port) {
    return host;
  }
  return fmt::format("{}:{}", !bracketed && colons > 1 ? "[" + host + "]" : host, port);
}

}  // namespace

Config make_config(const Options& options) {
  try {
    Config config;
    for (const auto& [name, value] : options.settings) {
      config.set(name, value);
    }
    if (options.device_port) {
      const std::string device = config.get("DEVICE");
      config.set("DEVICE", device.substr(0, device.find(':')) + ":" + *options.device_port);
    }
    return config;
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

Endpoint reach_server(const Engine& engine, const std::string& host, std::uint16_t port) {
  const auto deadline = std::chrono::steady_clock::now() + kServerStart;
  while (true) {
    try {
      return engine.connect(address_of(host, port)).wait();
    } catch (const Error& error) {
      if (error.code() != Errc::unreachable) {
        throw;
      }
      if (std::chrono::steady_clock::now() >= deadline) {
        throw PeerGone(fmt::format("{}\nStart the server first: the same command without HOST.",
                                   error.what()));
      }
    }
    std::this_thread::sleep_for(kRetryPause);
  }
}

Session::Session(const Engine& engine, Endpoint peer, Side side)
    : engine_(engine),
      peer_(std::move(peer)),
      side_(side),
      reason_request_(peer_.recv(kReasonTag, reason_)) {}

void Session::agree(const std::string& terms) {
  Text text{};
  Request sent = peer_.send(kTalkTag, terms);
  Request received = peer_.recv(kTalkTag, text);
  const Result result = received.try_wait(kTermsWait);
  if (result.status == Errc::timed_out) {
    throw std::runtime_error(
        fmt::format("{} uses Adverb but runs no test. Check the port (-p).", peer_.path().peer));
  }
  const bool too_long = result.status == Errc::truncated;
  const std::string_view theirs(text.data(), too_long ? 0 : received.wait().size);
  const auto difference =
      side_ == Side::kServer ? disagreement(terms, theirs) : disagreement(theirs, terms);
  if (difference) {
    // The peer needs these terms to say the same.
    (void)peer_.flush().try_wait(kPartingWait);
    throw std::runtime_error(*difference);
  }
  sent.wait();
}

void Session::fail(const std::string& reason) {
  const Request sent = peer_.send(kReasonTag, std::string_view(reason).substr(0, reason_.size()));
  (void)peer_.flush().try_wait(kPartingWait);
  throw std::runtime_error(reason);
}

void Session::explain(const Error& error) {
  const char* peer = name_of(other(side_));
  if (const Result told = reason_request_.try_wait(0s)) {
    throw std::runtime_error(
        fmt::format("the {} gave up: {}", peer, printable({reason_.data(), told.size})));
  }
  if (error.code() == Errc::closed || error.code() == Errc::peer_lost) {
    throw PeerGone(fmt::format("lost the {} before the test was over: {}", peer, error.what()));
  }
  fail(error.what());
}

void Session::finish() { (void)peer_.close().try_wait(kPartingWait); }

}  // namespace adverb::perf
