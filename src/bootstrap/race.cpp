#include "bootstrap/race.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "bootstrap/socket.hpp"

namespace adverb::bootstrap {
namespace {

// The head start of each path, as in RFC 8305: far above any round trip inside a cluster.
constexpr os::Duration kStagger = std::chrono::milliseconds(250);
constexpr os::Duration kResumeStagger = std::chrono::milliseconds(50);

// By closing, or by what it said. A path that falls silent may still lead to a stopped peer.
bool ended_by_far_end(const Wire& wire) { return !wire.ended_by() || wire.hung_up(); }

}  // namespace

Race::Race(const std::vector<Path>& paths, Record hello, Sought sought, bool resuming)
    : hello_(std::move(hello)), sought_(sought), resuming_(resuming) {
  for (const Path& path : paths) {
    runners_.push_back({.path = path});
  }
}

Awaitable<std::optional<Race::Winner>> Race::run(Task& task, os::Deadline until,
                                                 os::Deadline deadline) {
  if (!stagger_) {
    // However many paths there are, the last one still gets half of the time.
    const auto shares = static_cast<os::Duration::rep>(2 * runners_.size() + 1);
    stagger_ =
        std::min(resuming_ ? kResumeStagger : kStagger, (deadline - os::Clock::now()) / shares);
  }
  for (;;) {
    if (std::optional<Winner> winner = advance(*stagger_)) {
      runners_.clear();
      co_return winner;
    }
    std::vector<pollfd> interests;
    for (const Runner& runner : runners_) {
      if (runner.wire) {
        interests.push_back(runner.wire->interest());
      }
    }
    if (interests.empty() || os::Clock::now() >= until) {
      co_return std::nullopt;
    }
    const os::Deadline wake = started_ < runners_.size() ? std::min(next_start_, until) : until;
    co_await task.wait(std::move(interests), wake);
  }
}

bool Race::Runner::connected() const {
  return wire && os::SocketAddress::remote_end(wire->descriptor()).family() != AF_UNSPEC;
}

bool Race::all_failed() const {
  return std::ranges::all_of(runners_, [](const Runner& one) { return one.error.has_value(); });
}

bool Race::connected() const { return std::ranges::any_of(runners_, &Runner::connected); }

void Race::keep_alive(os::Duration timeout) const {
  for (const Runner& runner : runners_) {
    if (runner.connected()) {
      bootstrap::keep_alive(runner.wire->descriptor(), timeout);
    }
  }
}

std::optional<Race::Winner> Race::advance(os::Duration stagger) {
  for (std::size_t i = 0; i < runners_.size(); ++i) {
    if (i == started_) {
      if (i > 0 && !runners_[i - 1].error && os::Clock::now() < next_start_) {
        break;
      }
      ++started_;
      next_start_ = os::Clock::now() + stagger;
    }
    Runner& runner = runners_[i];
    try {
      if (std::optional<Winner> winner = runner.error ? std::nullopt : advance(runner)) {
        winner->path = i;
        return winner;
      }
    } catch (const os::Error& error) {
      runner.vacant |= runner.wire ? runner.wire->ended_by() == ECONNREFUSED
                                   : error.message().starts_with(os::errno_text(ECONNREFUSED));
      runner.hung_up = runner.wire && ended_by_far_end(*runner.wire);
      runner.wire.reset();
      runner.error = error;
    }
  }
  return std::nullopt;
}

std::optional<Race::Winner> Race::advance(Runner& runner) {
  if (!runner.wire) {
    runner.wire.emplace(start_connecting(runner.path));
    if (resuming_) {
      hasten(runner.wire->descriptor());
    }
    runner.wire->send(hello_.kind, hello_.body);
  }
  std::optional<Record> answer = runner.wire->receive();
  if (!answer) {
    return std::nullopt;
  }
  link::Message welcome = expect(Kind::kWelcome, std::move(*answer));
  const auto peer = welcome.get<Identity>();
  const bool same_service = welcome.get<std::uint64_t>() == sought_.service;
  if ((sought_.engine_id && peer.engine_id != *sought_.engine_id) ||
      (sought_.proof && !same_half(welcome.get<Token::Half>(), *sought_.proof))) {
    runner.vacant = true;
    throw os::Error(ADV_ERR_UNREACHABLE,
                    "another engine listens there. Get the address from the peer again.");
  }
  if (!same_service) {
    runner.vacant = true;
    throw os::Error(ADV_ERR_UNREACHABLE, "another program or job has this port. Check the port.");
  }
  return Winner{.wire = std::move(*runner.wire), .peer = peer, .welcome = std::move(welcome)};
}

// Loopback alone proves nothing beside other paths: the peer may be in another container.
bool Race::was_refused() const {
  const auto refused = [](const Runner& one) { return one.vacant && !one.path.to.is_loopback(); };
  return std::ranges::any_of(runners_, refused) ||
         (!runners_.empty() && std::ranges::all_of(runners_, &Runner::vacant));
}

bool Race::was_hung_up_on() const { return std::ranges::any_of(runners_, &Runner::hung_up); }

bool Race::found_nobody(const os::SocketAddress& place) const {
  const auto vacant_there = [&](const Runner& runner) {
    return runner.vacant && runner.path.to.same_ip(place) && runner.path.to.port() == place.port();
  };
  return std::ranges::any_of(runners_, vacant_there) ||
         (!runners_.empty() && std::ranges::all_of(runners_, &Runner::vacant));
}

bool Race::keep_connected(std::set<std::string>& hung_up, bool redial) {
  for (const Runner& runner : runners_) {
    if (runner.hung_up) {
      hung_up.insert(runner.path.to.text());
    }
  }
  const auto connected = [&](const Runner& runner) {
    return runner.connected() && !hung_up.contains(runner.path.to.text());
  };
  const auto others = std::ranges::stable_partition(runners_, connected);
  started_ = runners_.size() - others.size();
  for (Runner& runner : others) {
    runner = {.path = runner.path};
  }
  if (!redial) {
    runners_.resize(started_);
  }
  return started_ > 0;
}

os::Error Race::failure(const os::Error& late) const {
  adv_status code = ADV_ERR_UNREACHABLE;
  std::string text;
  for (const Runner& runner : runners_) {
    const os::Error& error = runner.error ? *runner.error : late;
    if (code == ADV_ERR_UNREACHABLE) {
      code = error.code();
    }
    text +=
        fmt::format("{}{}: {}", text.empty() ? "" : " ", runner.path.to.text(), error.message());
  }
  return {code, runners_.empty() ? "the peer has no address to dial." : text};
}

}  // namespace adverb::bootstrap
