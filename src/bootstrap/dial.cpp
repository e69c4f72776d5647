// One connect: the name's lookup, and then attempts, each of them a race and a handshake.

#include "bootstrap/dial.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "bootstrap/admission.hpp"
#include "bootstrap/dialler.hpp"
#include "bootstrap/later.hpp"

namespace adverb::bootstrap {
namespace {

// A keepalive probe goes out after one idle second, and gets half a second for its answer. Each
// later attempt waits twice as long, so that a congested path is not left again and again.
constexpr os::Duration kFirstCutAfter = std::chrono::milliseconds(1500);

class Dial {
 public:
  Dial(boost::asio::io_context& io, Registry& registry, std::shared_ptr<Resolver> resolver,
       Address address, std::shared_ptr<const Profile> profile, std::function<void(Outcome)> done,
       Patience patience)
      : task_(io),
        registry_(registry),
        resolver_(std::move(resolver)),
        address_(std::move(address)),
        profile_(std::move(profile)),
        done_(std::move(done)),
        countdown_(profile_->timeout, patience) {}
  Dial(const Dial&) = delete;
  Dial& operator=(const Dial&) = delete;
  // Only a failed allocation ends the coroutine without an outcome. So short a text takes none.
  ~Dial() {
    try {
      report(os::Error(ADV_ERR_NO_RESOURCES, "out of memory."));
    } catch (const std::exception&) {
    }
  }

  static Awaitable<void> run(std::shared_ptr<Dial> dial) {
    Outcome outcome;
    try {
      outcome = co_await dial->establish();
    } catch (const std::exception&) {
      const os::Error error = current_error();
      outcome = os::Error(error.code(), "cannot connect: " + dial->subject_ + error.message());
    }
    // Asio leaves its timerfd armed for a cancelled timer, which would wake an idle process for the
    // countdown's next check. A timer that is due at once has it set anew.
    call_after(dial->task_.io(), {}, [] {});
    dial->report(std::move(outcome));
  }

  void cancel() {
    done_ = nullptr;
    task_.cancel();
  }

 private:
  void report(Outcome outcome) {
    if (done_) {
      std::exchange(done_, nullptr)(std::move(outcome));
    }
  }

  Awaitable<Established> establish() {
    task_.throw_if_cancelled();
    if (!profile_->interface.empty()) {
      static_cast<void>(select_interfaces(os::interface_addresses(), profile_->interface));
    }
    if (!address_.name.empty()) {
      subject_ = fmt::format("{}:{}: ", address_.name, address_.port);
      co_await look_up();
    }
    plan_paths();
    for (;;) {
      if (std::optional<Established> established = co_await attempt()) {
        co_return std::move(*established);
      }
    }
  }

  Awaitable<void> look_up() {
    const std::shared_ptr<Resolver::Query> query = resolver_->ask(address_.name);
    const pollfd interest{.fd = query->doorbell.descriptor(), .events = POLLIN};
    Countdown lookup(lookup_time(profile_->timeout));
    while (!query->answered) {
      if (countdown_.expired(false) || lookup.expired(false)) {
        throw no_name_server(address_.name);
      }
      const os::Deadline until = std::min(countdown_.next_check(), lookup.next_check());
      co_await task_.wait(interest, until);
    }
    if (query->error) {
      throw os::Error(*query->error);
    }
    address_.ips = query->ips;
  }

  void plan_paths() {
    if (!address_.identity) {
      for (const os::SocketAddress& ip : address_.ips) {
        paths_.push_back({.to = ip.with_port(address_.port)});
      }
      return;
    }
    paths_ =
        control_paths(address_, address_.identity->host_id == host_id(), os::interface_addresses());
    if (paths_.empty()) {
      throw os::Error(ADV_ERR_UNREACHABLE,
                      fmt::format("the listener is on another host, and none of its addresses ({}) "
                                  "leads there. Let it listen on one that this host can reach.",
                                  join_ips(address_.ips)));
    }
  }

  // Returns nothing if another attempt should follow.
  Awaitable<std::optional<Established>> attempt() {
    if (address_.name.empty()) {
      subject_.clear();
    }
    std::optional<Race::Winner> winner = co_await race();
    if (!winner) {
      co_return std::nullopt;
    }
    const std::size_t path = winner->path;
    if (subject_.empty()) {
      subject_ = paths_[path].to.text() + ": ";
    }
    DiallerHandshake handshake(task_, std::move(*winner), *profile_, countdown_);
    if (paths_.size() > 1) {
      handshake.watch_for_cut(cut_after_);
    }
    try {
      co_await seek_admission(handshake, address_.token);
      co_return co_await handshake.agree(registry_, profile_, std::nullopt);
    } catch (const os::Error& error) {
      if (!prepare_retry(error, handshake.wire(), path)) {
        throw handshake.wire().hung_up() ? as_gone(error) : error;
      }
    }
    co_return std::nullopt;
  }

  Awaitable<std::optional<Race::Winner>> race() {
    Race::Sought sought{.service = profile_->service};
    if (address_.identity) {
      sought.engine_id = address_.identity->engine_id;
    }
    Record hello{.kind = Kind::kHello, .body = introduce(*profile_)};
    Race race(paths_, std::move(hello), sought);
    do {
      if (countdown_.is_patient()) {
        race.keep_alive(profile_->timeout);
      }
      std::optional<Race::Winner> winner =
          co_await race.run(task_, countdown_.next_check(), countdown_.deadline());
      if (winner) {
        co_return winner;
      }
    } while (!race.all_failed() && !countdown_.expired(race.connected()));
    const os::Error error = race.failure(no_answer(*profile_));
    if (race.all_failed() && !race.was_refused() && may_be_due_to_a_stop(error)) {
      co_return std::nullopt;
    }
    // A listener that dies resets the connections in its backlog, and only the next one is refused.
    if (race.all_failed() && race.was_hung_up_on() && countdown_.is_patient() &&
        !std::exchange(redialled_, true)) {
      countdown_.extend();
      co_return std::nullopt;
    }
    throw race.was_refused() ? as_gone(error) : error;
  }

  // After a handshake over `paths_[path]` has failed. False if the connect has failed with it.
  bool prepare_retry(const os::Error& error, const Wire& wire, std::size_t path) {
    if (may_be_due_to_a_stop(error)) {
      return true;
    }
    if (error.code() != ADV_ERR_UNREACHABLE || !wire.ended_by() || paths_.size() == 1) {
      return false;
    }
    const auto used = paths_.begin() + static_cast<std::ptrdiff_t>(path);
    if (wire.hung_up()) {
      paths_.erase(used);
    } else {
      // The silent path may come back, and may be the only one that leads to the peer.
      std::rotate(used, used + 1, paths_.end());
      cut_after_ = 2 * std::min(cut_after_, profile_->timeout);
    }
    countdown_.extend();
    return true;
  }

  // A listener drops a caller that is stopped before it is admitted, and a transport gives up on a
  // peer that is stopped during its attempt.
  bool may_be_due_to_a_stop(const os::Error& error) {
    return (error.code() == ADV_ERR_UNREACHABLE || error.code() == ADV_ERR_NO_TRANSPORT) &&
           countdown_.restart_after_stop();
  }

  [[nodiscard]] os::Error as_gone(const os::Error& error) const {
    const bool tells = countdown_.is_patient() && error.code() == ADV_ERR_UNREACHABLE;
    return {tells ? ADV_ERR_PEER_LOST : error.code(), error.message()};
  }

  Task task_;
  Registry& registry_;
  const std::shared_ptr<Resolver> resolver_;
  Address address_;
  const std::shared_ptr<const Profile> profile_;
  std::function<void(Outcome)> done_;  // Null once it is called, or the dial is cancelled.
  Countdown countdown_;
  std::vector<Path> paths_;
  os::Duration cut_after_ = kFirstCutAfter;
  bool redialled_ = false;
  std::string subject_;  // Follows the progress, so that an error names the peer exactly once.
};

class DiallingHandle final : public Activity {
 public:
  DiallingHandle(boost::asio::io_context& io, const std::weak_ptr<Dial>& weak)
      : cancelling_(io, [weak] {
          if (const auto dial = weak.lock()) {
            dial->cancel();
          }
        }) {}

 private:
  PostOnDestroy cancelling_;
};

}  // namespace

std::unique_ptr<Activity> start_dial(boost::asio::io_context& io, Registry& registry,
                                     std::shared_ptr<Resolver> resolver, const std::string& address,
                                     std::shared_ptr<const Profile> profile,
                                     std::function<void(Outcome)> done, Patience patience) {
  Address parsed = parse_connect_address(address);
  if (parsed.name.empty() && parsed.ips.empty()) {
    parsed.ips = split_ips("127.0.0.1,::1").value();
  }
  auto dial = std::make_shared<Dial>(io, registry, std::move(resolver), std::move(parsed),
                                     std::move(profile), std::move(done), patience);
  auto handle = std::make_unique<DiallingHandle>(io, dial);
  Task::start(io, Dial::run(std::move(dial)));
  return handle;
}

}  // namespace adverb::bootstrap
