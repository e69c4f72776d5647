// The part of a tether that dials: repairs, probes and knocks, and the answers to them.

#include <fmt/core.h>

#include <algorithm>

#include "bootstrap/admission.hpp"
#include "bootstrap/dialler.hpp"
#include "bootstrap/registry.hpp"
#include "bootstrap/socket.hpp"
#include "bootstrap/tether.hpp"
#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

using namespace std::chrono_literals;

// The kernel would send its second SYN only now, and ever more rarely after that.
constexpr os::Duration kRound = 1s;
// Where a refusal would mean death, silent paths must not hold the news back for long.
constexpr os::Duration kShortRound = 500ms;
constexpr os::Duration kLastRound = 250ms;
constexpr os::Duration kKnockEvery = 500ms;
// A timer that is later shows that this process was stopped.
constexpr os::Duration kLate = 500ms;
constexpr std::size_t kMaxFailureBytes = 2048;

}  // namespace

void Tether::stir() {
  if (task_) {
    task_->wake();
  } else {
    task_.emplace(io_);
    Task::start(io_, mend(KeepAlive(shared_from_this())));
  }
}

bool Tether::wants_link() const noexcept {
  return !ended_ && (outage_ || (active_ && grade_.worse_than(best_)));
}

Awaitable<void> Tether::mend(KeepAlive<Tether> /*self*/) {
  while (wants_link()) {
    const os::Deadline began = os::Clock::now();
    try {
      co_await step(task_.emplace(io_));
    } catch (const std::exception&) {
      on_failed_attempt(current_error(), began);
    }
    probing_ = false;
  }
}

void Tether::on_task_ended() noexcept {
  task_.reset();
  // Only a lack of memory makes `mend` end early.
  if (wants_link()) {
    end_with(os::Error::out_of_memory());
  }
}

Awaitable<void> Tether::step(Task& task) {
  if (active_ && outage_ && !std::exchange(outage_->paced, true)) {
    // Most of the time-out is left for the attempts.
    due_ = outage_->began + std::min(pace_.on_failure(outage_->began), profile_->timeout / 20);
    if (pace_.exhausted()) {
      end(ADV_ERR_PEER_LOST, fmt::format("is given up: {} links in a row failed within a second. "
                                         "Check the network and the devices.",
                                         Pace::kStormLimit));
      co_return;
    }
  }
  if (const os::Deadline due = due_; os::Clock::now() < due) {
    const pollfd nothing{.fd = -1};
    co_await task.wait(nothing, due);
    spare_if_late(due);
  } else if (active_) {
    co_await relink(task);
  } else {
    co_await knock(task);
  }
}

void Tether::on_failed_attempt(const os::Error& error, os::Deadline began) {
  if (ended_ || error.code() == ADV_ERR_CANCELLED) {
    return;
  }
  registry_.log().write(ADV_LOG_DEBUG,
                        fmt::format("{}: no new link: {}", first_remote_.text(), error.message()));
  if (probing_ || !outage_) {
    if (!outage_) {
      due_ = os::deadline_after(pace_.on_failed_probe());
    }
    return;
  }
  obstacle_ = error.message();
  if (error.code() == ADV_ERR_NO_TRANSPORT) {
    refusals_ = std::exchange(obstacle_, {});
  }
  const bool skipped = active_ && pace_.shunned();
  due_ = std::min(began + (active_ ? pace_.on_failed_repair() : kKnockEvery), deadline());
  if (began < outage_->redial_due) {
    due_ = std::min(due_, outage_->redial_due);
  }
  if (os::Clock::now() >= deadline() && !skipped) {
    end(ADV_ERR_PEER_LOST,
        fmt::format("no longer answers on any permitted path, after {:g} s. Check its host and the "
                    "network, or raise ADVERB_TIMEOUT.",
                    std::chrono::duration<double>(profile_->timeout).count()));
  }
}

os::Deadline Tether::deadline() const {
  // While the dialler can be heard, it is the one to give up.
  if (!outage_ || (!active_ && (control_ || !visitor_.expired()))) {
    return os::kNever;
  }
  return std::max(outage_->deadline, spared_until_);
}

// A side that is stopped has not used its time.
void Tether::spare() { spared_until_ = os::deadline_after(profile_->timeout / 2); }

void Tether::spare_if_late(os::Deadline planned) {
  if (os::Clock::now() - planned > kLate) {
    spare();
  }
}

std::vector<Path> Tether::paths() const {
  std::vector<Path> paths;
  if (theirs_) {
    paths = door_paths(theirs_->door, first_remote_, peer_.host_id == host_id(),
                       os::interface_addresses());
  }
  if (active_ && !(outage_ && outage_->listener_disowned)) {
    // A firewall may let nothing else through.
    paths.push_back({.to = first_remote_});
  }
  if (active_ && outage_ && outage_->stalled) {
    const auto elsewhere = [&](const Path& path) { return !path.to.same_ip(stream_remote_); };
    std::ranges::stable_partition(paths, elsewhere);
  }
  return paths;
}

bool Tether::is_gone(const Race& race) {
  if (!outage_ || !outage_->witness || !theirs_ ||
      !race.found_nobody(outage_->witness->with_port(theirs_->door.port))) {
    return false;
  }
  outage_->door_refused = true;
  return visitor_.expired() && os::Clock::now() >= outage_->redial_due;
}

Awaitable<Race::Winner> Tether::reach(Task& task) {
  const Race::Sought sought{.engine_id = peer_.engine_id, .service = profile_->service};
  Race race(paths(), {.kind = Kind::kHello, .body = introduce(*profile_)}, sought, true);
  const os::Deadline time_out = outage_ ? outage_->deadline : os::deadline_after(profile_->timeout);
  for (;;) {
    const os::Deadline now = os::Clock::now();
    const os::Duration round = outage_ && outage_->witness ? kShortRound : kRound;
    const os::Deadline until = std::clamp(deadline(), now + kLastRound, now + round);
    if (std::optional<Race::Winner> winner = co_await race.run(task, until, until)) {
      co_return std::move(*winner);
    }
    task.throw_if_cancelled();
    spare_if_late(until);
    const os::Error error = race.failure({ADV_ERR_UNREACHABLE, "no answer."});
    const bool gone = is_gone(race);
    // The peer chose the addresses, and must not have them dialled for ever.
    if (!race.keep_connected(hung_up_, !control_ || os::Clock::now() < time_out)) {
      if (gone) {
        end_as_closed();
      }
      throw os::Error(error);
    }
    // The peer's kernel answers. Its connections are kept, since new ones would fill its backlog.
    spare();
  }
}

link::Message Tether::call_body(std::uint64_t generation) const {
  link::Message body;
  body.put(theirs_ ? theirs_->token : Token{});
  body.put(generation);
  body.put_text(std::string_view(failure_).substr(0, kMaxFailureBytes));
  body.put(static_cast<std::uint8_t>(outage_ && outage_->stalled));
  return body;
}

// Anyone may have answered, so it gets only the name until it has proved itself.
Awaitable<void> Tether::call(Handshake& handshake, Kind kind, link::Message body) {
  const Ticket theirs = theirs_.value_or(Ticket{});
  const os::SocketAddress remote(reinterpret_cast<const sockaddr*>(&handshake.meeting().remote));
  handshake.begin_resuming();
  co_await seek_readmission(handshake);
  link::Message name;
  name.put(theirs.token.name);
  handshake.wire().send(kind, name);
  Record answer = co_await handshake.next();
  if (answer.kind == Kind::kUnknown ||
      !same_half(expect(Kind::kKnown, answer).get<Token::Half>(), token_.proof)) {
    // The door stays open as long as the endpoint, while a listener's port may change hands.
    const bool at_door = theirs.door.port == 0 || remote.port() == theirs.door.port;
    if (at_door && answer.kind == Kind::kUnknown) {
      end_as_closed();
    } else if (!at_door && outage_) {
      outage_->listener_disowned = true;
    }
    throw os::Error(ADV_ERR_ACCESS, remote.text() + ": whoever listens there is not the peer.");
  }
  if (outage_) {
    outage_->witness = remote;
  }
  handshake.wire().send(Kind::kRequest, body);
}

Awaitable<link::Message> Tether::hear_request(Handshake& handshake) {
  link::Message known;
  known.put(theirs_ ? theirs_->token.proof : Token::Half{});
  handshake.wire().send(Kind::kKnown, known);
  Record record = co_await handshake.next();
  link::Message request = expect(Kind::kRequest, std::move(record));
  if (!same_half(request.get<Token>().proof, token_.proof) || ended_) {
    throw os::Error(ADV_ERR_ACCESS, "no endpoint has its token.");
  }
  co_return request;
}

Profile Tether::narrowed_profile() const {
  Profile profile = *profile_;
  const auto rule_out = [&](std::size_t index, const char* why) {
    Candidate& candidate = profile.candidates[index];
    if (std::exchange(candidate.transport, nullptr)) {
      candidate.why_not = why;
    }
  };
  if (probing_) {
    const std::size_t better = grade_.candidate + (grade_.candidate == best_.candidate ? 1 : 0);
    for (std::size_t i = better; i < profile.candidates.size(); ++i) {
      rule_out(i, "it is no better than the present link");
    }
  } else if (const std::optional<std::size_t> shunned = pace_.shunned()) {
    const auto permitted = [](const Candidate& one) { return one.transport != nullptr; };
    if (std::ranges::count_if(profile.candidates, permitted) > 1) {
      rule_out(*shunned, "its last links failed within a second");
    }
  }
  return profile;
}

Awaitable<void> Tether::relink(Task& task) {
  probing_ = !outage_;
  const Profile profile = narrowed_profile();
  const Handshake::Demand demand{.transport = profile.candidates[grade_.candidate].name,
                                 .least_rails = probing_ ? grade_.rails + 1 : 1};
  Race::Winner winner = co_await reach(task);
  Countdown countdown(profile.timeout);
  const os::Deadline until = countdown.deadline();
  DiallerHandshake handshake(task, std::move(winner), profile, countdown);
  const std::uint64_t generation = ++last_attempt_;
  link::Message body = call_body(generation);
  body.put_text(demand.transport);
  body.put(static_cast<std::uint32_t>(demand.least_rails));
  try {
    co_await call(handshake, Kind::kResume, std::move(body));
    Relinked made = co_await handshake.agree_again(demand);
    made.generation = generation;
    stream_remote_ = handshake.stream_remote();
    adopt(std::move(made), std::move(handshake.wire()));
  } catch (const os::Error&) {
    if (os::Clock::now() >= until) {
      spare();
    }
    throw;
  }
}

Awaitable<void> Tether::knock(Task& task) {
  due_ = os::deadline_after(kKnockEvery);
  if (control_ && outage_ && os::Clock::now() >= outage_->deadline) {
    // A control connection that has lasted so long has carried the knock.
    due_ = os::kNever;
  } else if (visitor_.expired()) {
    Race::Winner winner = co_await reach(task);
    Countdown countdown(profile_->timeout);
    const os::Deadline until = countdown.deadline();
    DiallerHandshake handshake(task, std::move(winner), *profile_, countdown);
    link::Message body = call_body(generation_);
    try {
      co_await call(handshake, Kind::kKnock, std::move(body));
    } catch (const os::Error&) {
      if (os::Clock::now() >= until) {
        spare();
      }
      throw;
    }
    // A reset could lose the request.
    reset_on_close(handshake.wire().descriptor(), false);
    spare();
  }
}

Awaitable<void> Tether::receive(Task& task, Handshake& handshake, Kind call) {
  if (!theirs_ || active_ != (call == Kind::kKnock)) {
    throw os::Error(ADV_ERR_PROTOCOL, "it came out of turn.");
  }
  link::Message request = co_await hear_request(handshake);
  if (active_) {
    on_knock(request);
    co_return;
  }
  on_confirmed();
  const auto generation = request.get<std::uint64_t>();
  const std::string failure = request.get_text();
  static_cast<void>(request.get<std::uint8_t>());  // Only the dialler acts on a stall.
  Handshake::Demand demand{.transport = request.get_text()};
  demand.least_rails = request.get<std::uint32_t>();
  if (generation <= last_attempt_) {
    throw os::Error(ADV_ERR_PROTOCOL, "a later attempt has overtaken it.");
  }
  last_attempt_ = generation;
  if (const auto older = visitor_.lock()) {
    older->cancel();
  }
  // It owns nothing, and tells only whether this coroutine still lives.
  const std::shared_ptr<Task> visit(&task, [](Task* /*unowned*/) {});
  visitor_ = visit;
  if (outage_ && outage_->door_refused) {
    // So that was a firewall, and it will refuse between the dialler's attempts too.
    outage_->witness.reset();
  }
  if (failure_.empty() && !failure.empty()) {
    failure_ = "on the peer: " + os::printable(failure);
  }
  handshake.begin_resuming();
  try {
    Relinked made = co_await handshake.agree_again(demand);
    made.generation = generation;
    adopt(std::move(made), std::move(handshake.wire()));
  } catch (const os::Error& error) {
    spare();
    if (!failure.empty() && error.code() == ADV_ERR_NO_TRANSPORT) {
      refusals_ = error.message();
    }
    throw;
  }
}

}  // namespace adverb::bootstrap
