#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "launch/courier.hpp"
#include "launch/parties.hpp"
#include "launch/words.hpp"
#include "os/network.hpp"

namespace adverb::launch {
namespace {

void open_meeting(const Meeting& meeting, Courier& courier) {
  const Plan& plan = meeting.plan;
  if (meeting.store != nullptr) {
    meeting.store->set(meeting.key, courier.listen(":0"));
    return;
  }
  // Any other name may be loopback's here, and a card's on the other hosts.
  const auto ip = os::SocketAddress::parse(plan.host);
  const bool local = plan.host == "localhost" || (ip && ip->is_loopback());
  std::string taken;
  for (const std::uint16_t port : plan.ports) {
    try {
      courier.listen(host_and_port(local ? plan.host : "", port));
      return;
    } catch (const os::Error& error) {
      if (error.code() != ADV_ERR_ADDRESS_IN_USE) {
        throw;
      }
      taken += fmt::format("{}{}", taken.empty() ? "" : ", ", port);
    }
  }
  throw os::Error(ADV_ERR_ADDRESS_IN_USE,
                  plan.launcher == Launcher::kSlurm
                      ? fmt::format("the ports of this job step ({}) are all in use on rank 0's "
                                    "host. Start it again, or use srun --mpi=pmi2.",
                                    taken)
                      : fmt::format("MASTER_PORT {} is in use, by another program or a second "
                                    "rank 0. Choose a free port, and give each process its own "
                                    "RANK.",
                                    taken));
}

class Host {
 public:
  explicit Host(const Meeting& meeting)
      : meeting_(meeting), courier_(meeting.context, kLongestHello), roll_(meeting.own.size) {}

  std::vector<std::string> run() {
    open_meeting(meeting_, courier_);
    try {
      call_roll();
    } catch (const os::Error& error) {
      conclude(write_verdict(error), greeted_, kGrace);
      throw;
    }
    std::set<Courier::Peer> guests;
    for (const auto& [peer, rank] : ranks_) {
      guests.insert(peer);
    }
    conclude(write_verdict(roll_.addresses()), guests, meeting_.context->settings().timeout);
    return roll_.addresses();
  }

 private:
  void call_roll() {
    const auto welcome = std::make_shared<std::string>(greeting(meeting_.plan.token));
    os::Deadline deadline = meeting_.deadline;
    roll_.enter(meeting_.own);
    while (!roll_.complete()) {
      const auto news = courier_.next(deadline);
      if (!news) {
        throw roll_.stalled();
      }
      if (news->error) {
        greeted_.erase(news->peer);
        if (const auto found = ranks_.find(news->peer); found != ranks_.end()) {
          throw os::Error(ADV_ERR_PEER_LOST, fmt::format("rank {} has gone before all had come: {}",
                                                         found->second, news->error->what()));
        }
      } else if (!news->text) {
        greeted_.insert(news->peer);
        courier_.send(news->peer, welcome);
      } else if (const auto hello = read_hello(meeting_.plan.token, *news->text)) {
        roll_.enter(*hello);
        ranks_[news->peer] = hello->rank;
        // Whoever gives up first should learn why.
        deadline = std::min(deadline, os::deadline_after(hello->patience));
      }
    }
  }

  // A guest hangs up once it has the verdict.
  void conclude(std::string verdict, std::set<Courier::Peer> guests, os::Duration patience) {
    // First, so that a guest's next meeting cannot be taken for this one.
    courier_.stop_listening();
    const auto text = std::make_shared<std::string>(std::move(verdict));
    for (Courier::Peer peer : guests) {
      courier_.send(peer, text);
    }
    for (os::Deadline deadline = os::deadline_after(patience); !guests.empty();) {
      const auto news = courier_.next(deadline);
      if (!news) {
        return;
      }
      if (news->error && guests.erase(news->peer) != 0) {
        deadline = os::deadline_after(patience);
      }
    }
  }

  const Meeting& meeting_;
  Courier courier_;
  Roll roll_;
  std::set<Courier::Peer> greeted_;
  std::map<Courier::Peer, std::uint32_t> ranks_;
};

}  // namespace

std::vector<std::string> host_meeting(const Meeting& meeting) { return Host(meeting).run(); }

}  // namespace adverb::launch
