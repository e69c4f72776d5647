#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <thread>

#include "launch/courier.hpp"
#include "launch/exchange.hpp"
#include "launch/parties.hpp"
#include "launch/words.hpp"

namespace adverb::launch {
namespace {

// Between rounds, and for a greeting from a port that a silent stranger may have. Both double.
constexpr os::Duration kFirstPause = std::chrono::milliseconds(5);
constexpr os::Duration kLongestPause = std::chrono::milliseconds(500);
constexpr os::Duration kFirstPatience = std::chrono::seconds(1);

class Guest {
 public:
  explicit Guest(const Meeting& meeting) : meeting_(meeting) {}

  std::vector<std::string> run() {
    for (os::Duration pause = kFirstPause; time_left() > os::Duration::zero();
         pause = std::min(pause * 2, kLongestPause)) {
      for (const std::string& place : places()) {
        Courier courier(meeting_.context, kLongestHello * meeting_.own.size);
        if (Courier::Peer host = knock(courier, place)) {
          return attend(courier, host);
        }
      }
      std::this_thread::sleep_for(std::min(pause, time_left()));
    }
    std::string tried;
    for (const auto& [place, why] : failures_) {
      tried += fmt::format("{}{}", tried.empty() ? " (" : "; ", why);
    }
    throw os::Error(ADV_ERR_STALLED, fmt::format("rank 0 has not come within the time-out{}{}. {}",
                                                 tried, tried.empty() ? "" : ")", kCheckEveryRank));
  }

 private:
  [[nodiscard]] os::Duration time_left() const {
    return std::max(meeting_.deadline - os::Clock::now(), os::Duration::zero());
  }

  std::vector<std::string> places() {
    std::vector<std::string> found;
    if (meeting_.store == nullptr) {
      for (const std::uint16_t port : meeting_.plan.ports) {
        found.push_back(host_and_port(meeting_.plan.host, port));
      }
      return found;
    }
    try {
      found.push_back(meeting_.store->get(meeting_.key));
    } catch (const os::Error& error) {
      if (error.code() != ADV_ERR_STALLED) {
        throw;
      }
    }
    return found;
  }

  // Null unless this job's rank 0 is there.
  Courier::Peer knock(Courier& courier, const std::string& place) {
    const bool only_place = meeting_.plan.ports.size() == 1;
    const os::Deadline deadline = std::min(meeting_.deadline, os::deadline_after(patience_));
    courier.connect(place);
    auto news = courier.next(deadline);
    if (news && !news->error) {
      news = courier.next(deadline);
    }
    const std::string shown = meeting_.store != nullptr ? "its listener" : place;
    if (!news) {
      patience_ = std::min<os::Duration>(patience_ * 2, meeting_.context->settings().timeout);
      failures_.try_emplace(shown, shown + " gives no answer");
    } else if (news->error) {
      if (only_place && news->error->code() == ADV_ERR_ACCESS) {
        throw os::Error(*news->error);
      }
      failures_[shown] = news->error->message();
    } else if (*news->text != greeting(meeting_.plan.token)) {
      failures_[shown] = shown + " is another job's, or another version's";
    } else {
      return news->peer;
    }
    return nullptr;
  }

  std::vector<std::string> attend(Courier& courier, Courier::Peer host) const {
    const bool waits_for_ever = meeting_.deadline > os::kNever - kGrace;
    Hello hello = meeting_.own;
    hello.patience = waits_for_ever ? os::Duration(-1) : time_left();
    courier.send(host, std::make_shared<std::string>(write_hello(meeting_.plan.token, hello)));
    const auto news = courier.next(waits_for_ever ? os::kNever : meeting_.deadline + kGrace);
    if (!news) {
      throw os::Error(ADV_ERR_STALLED,
                      "rank 0 has come, but has stopped answering. Check that it still runs.");
    }
    if (news->error) {
      throw os::Error(ADV_ERR_PEER_LOST,
                      "rank 0 has gone before all had come: " + news->error->message());
    }
    return read_verdict(*news->text, hello);
  }

  const Meeting& meeting_;
  os::Duration patience_ = kFirstPatience;
  std::map<std::string, std::string> failures_;  // The latest at each place.
};

}  // namespace

std::vector<std::string> visit_meeting(const Meeting& meeting) { return Guest(meeting).run(); }

}  // namespace adverb::launch
