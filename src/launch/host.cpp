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

// The host part of the address to listen on, which is empty for every interface.
std::string host_to_listen_on(const Meeting& meeting) {
  const auto is_loopback = [](const NamedHost& host) {
    const auto ip = os::SocketAddress::parse(host.name);
    return host.name == "localhost" || (ip && ip->is_loopback());
  };
  if (std::ranges::all_of(meeting.hosts, is_loopback)) {
    return meeting.hosts.front().name;
  }
  if (!meeting.narrow) {
    return "";
  }
  // A name that is loopback's here, or a NAT gateway's, does not tell where the others will come.
  const std::vector<os::InterfaceAddress> own = os::interface_addresses();
  const auto is_own = [&](const os::SocketAddress& ip) {
    return !ip.is_loopback() &&
           std::ranges::any_of(own, [&](const auto& each) { return each.address.same_ip(ip); });
  };
  const auto found = std::ranges::find_if(
      meeting.hosts, [&](const NamedHost& host) { return std::ranges::any_of(host.ips, is_own); });
  return found != meeting.hosts.end() ? found->name : "";
}

void open_meeting(const Meeting& meeting, Courier& courier) {
  if (meeting.store != nullptr) {
    // Whoever reaches the store can read it. The ranks of one host are admitted as the same user,
    // so they need no token there.
    const engine::Listener& listener = courier.listen(meeting.plan.one_host ? "127.0.0.1:0" : ":0");
    meeting.store->set(
        meeting.key, meeting.plan.one_host ? std::to_string(listener.port()) : listener.address());
    return;
  }
  const std::string host = host_to_listen_on(meeting);
  for (const std::uint16_t port : meeting.ports) {
    try {
      courier.listen(host_and_port(host, port));
      return;
    } catch (const os::Error& error) {
      if (error.code() != ADV_ERR_ADDRESS_IN_USE) {
        throw;
      }
    }
  }
  throw os::Error(
      ADV_ERR_ADDRESS_IN_USE,
      meeting.plan.port == 0
          ? fmt::format("all {} ports at which this job can meet, {} among them, are in "
                        "use on rank 0's host. Start it again, widen ADVERB_PORTS if "
                        "that is set, or use srun --mpi=pmi2.",
                        meeting.ports.size(), meeting.ports.front())
          : fmt::format("MASTER_PORT {} is in use, by another program or a second "
                        "rank 0. Choose a free port, and give each process its own "
                        "RANK.",
                        meeting.plan.port));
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
      conclude(write_verdict(error), greeted_, os::Deadline::min());
      throw;
    }
    std::set<Courier::Peer> guests;
    for (const auto& [peer, rank] : ranks_) {
      guests.insert(peer);
    }
    // A stopped guest is not dead, and a long list only moves once that guest runs again.
    conclude(write_verdict(roll_.addresses()), guests, meeting_.deadline);
    return roll_.addresses();
  }

 private:
  void call_roll() {
    // With the ids of all who have come, since rank 0 may have been started outside a scheduler.
    JobIds ids = meeting_.own.ids;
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
        courier_.send(news->peer, std::make_shared<std::string>(write_greeting(ids)));
      } else if (const auto hello = read_hello(*news->text)) {
        if (const std::string differs = difference(hello->ids, ids); !differs.empty()) {
          greeted_.erase(news->peer);
          courier_.send(news->peer,
                        std::make_shared<std::string>(write_verdict(other_job(differs))));
          continue;
        }
        ids.insert(hello->ids.begin(), hello->ids.end());
        roll_.enter(*hello);
        ranks_[news->peer] = hello->rank;
        // Whoever gives up first should learn why.
        deadline = std::min(deadline, os::deadline_after(hello->patience));
      }
    }
  }

  // A guest hangs up once it has the verdict. Past `until`, only such progress prolongs the wait.
  void conclude(std::string verdict, std::set<Courier::Peer> guests, os::Deadline until) {
    // First, so that a guest's next meeting cannot be taken for this one.
    courier_.stop_listening();
    const auto text = std::make_shared<std::string>(std::move(verdict));
    for (Courier::Peer peer : guests) {
      courier_.send(peer, text);
    }
    for (os::Deadline deadline = std::max(until, os::deadline_after(kGrace)); !guests.empty();) {
      const auto news = courier_.next(deadline);
      if (!news) {
        return;
      }
      if (news->error && guests.erase(news->peer) != 0) {
        deadline = std::max(until, os::deadline_after(kGrace));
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
