#include "bootstrap/race.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "bootstrap/socket.hpp"
#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

// The head start of each path, as in RFC 8305: far above any round trip inside a cluster.
constexpr os::Duration kStagger = std::chrono::milliseconds(250);
constexpr os::Duration kResumeStagger = std::chrono::milliseconds(50);

// By closing, or by what it said. A path that falls silent may still lead to a stopped peer.
bool ended_by_far_end(const Wire& wire) {
  const int number = wire.ended_by().value_or(0);
  return number == 0 || number == ECONNRESET || number == EPIPE;
}

}  // namespace

Race::Race(const std::vector<Path>& paths, Record hello, std::optional<std::uint64_t> engine_id,
           bool resuming)
    : hello_(std::move(hello)), engine_id_(engine_id), resuming_(resuming) {
  for (const Path& path : paths) {
    runners_.push_back({.path = path});
  }
}

Awaitable<Race::Winner> Race::run(Task& task, os::Deadline deadline, os::Error late) {
  // However many paths there are, the last one still gets half of the time.
  const auto shares = static_cast<os::Duration::rep>(2 * runners_.size() + 1);
  const os::Duration stagger =
      std::min(resuming_ ? kResumeStagger : kStagger, (deadline - os::Clock::now()) / shares);
  for (;;) {
    if (std::optional<Winner> winner = advance(stagger)) {
      runners_.clear();
      co_return std::move(*winner);
    }
    std::vector<pollfd> interests;
    for (const Runner& runner : runners_) {
      if (runner.wire) {
        interests.push_back(runner.wire->interest());
      }
    }
    if (interests.empty() || os::Clock::now() >= deadline) {
      throw failure(late);
    }
    const os::Deadline until =
        started_ < runners_.size() ? std::min(next_start_, deadline) : deadline;
    co_await task.wait(std::move(interests), until);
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
  if (answer->kind == Kind::kTurnedAway) {
    throw os::Error(ADV_ERR_UNREACHABLE, "on the peer: " + os::printable(answer->body.get_text()));
  }
  const auto peer = expect(Kind::kWelcome, std::move(*answer)).get<Identity>();
  if (engine_id_ && peer.engine_id != *engine_id_) {
    runner.vacant = true;
    throw os::Error(ADV_ERR_UNREACHABLE,
                    "another engine listens there. Get the address from the peer again.");
  }
  return Winner{.wire = std::move(*runner.wire), .peer = peer};
}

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
    return runner.wire && !hung_up.contains(runner.path.to.text()) &&
           os::SocketAddress::remote_end(runner.wire->descriptor()).family() != AF_UNSPEC;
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
