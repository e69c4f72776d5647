// One direction is enough for a pair. The two hosts are network namespaces of this program's own.

#include <fcntl.h>
#include <sched.h>

#include <csignal>
#include <thread>

#include "bootstrap/address.hpp"
#include "tests/collective/results.hpp"

namespace adverb::test {
namespace {

using namespace std::chrono_literals;

enum class Firewall { kNoRoute, kRefuses, kDrops };

// Longer than any rank waits for a dial back that nobody has promised.
constexpr auto kVeryLate = 7s;

class Host {
 public:
  Host() {
    const std::jthread thread([&] {
      if (unshare(CLONE_NEWNET) == 0) {
        namespace_ = open("/proc/thread-self/ns/net", O_RDONLY);
      }
    });
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() { close(namespace_); }

  /// For this thread, and those that it starts.
  void enter() const { ASSERT_EQ(setns(namespace_, CLONE_NEWNET), 0); }
  void shell(const std::string& commands) const {
    const std::jthread thread([&] {
      ASSERT_EQ(setns(namespace_, CLONE_NEWNET), 0);
      // NOLINTNEXTLINE(bugprone-command-processor): the commands are this test's own.
      EXPECT_EQ(std::system(("set -e; " + commands).c_str()), 0) << commands;
    });
  }
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(namespace_); }

 private:
  int namespace_ = -1;
};

class OneWay : public testing::TestWithParam<Firewall> {
 protected:
  OneWay() {
    const std::string up = "; ip link set eth0 addrgenmode none up; ip link set lo up";
    open_.shell("ip link add eth0 type veth peer name eth0 netns " + hidden_.path() +
                "; ip addr add 10.1.0.1/24 dev eth0" + up);
    hidden_.shell("ip addr add 10.1.0.2/24 dev eth0" + up);
    // Table 100 is for the firewall's packets. No interface has the gateway's MAC address.
    constexpr std::array kRoutes{"unreachable default", "local default dev lo",
                                 "default via 10.1.0.9"};
    open_.shell(std::string("ip neigh add 10.1.0.9 lladdr 02:00:00:00:00:09 dev eth0; ") +
                "ip route add table 100 " + kRoutes.at(static_cast<std::size_t>(GetParam())));
  }

  /// The odd ranks are on a host that the others cannot dial.
  void run_behind_firewall(Job job, const std::function<void(Rank&)>& script) const {
    Board addresses;
    job.configure = [&](Config& config, int rank) {
      (rank % 2 == 0 ? open_ : hidden_).enter();
      config.set("TRANSPORT", "tcp").set("TIMEOUT", "3s");
    };
    job.join = [&](const Engine& engine, int rank) {
      if (rank % 2 != 0) {
        const auto port = bootstrap::parse_connect_address(Group::address(engine)).port;
        open_.shell("ip rule add to 10.1.0.2 ipproto tcp lookup 100 dport " + std::to_string(port));
      }
      return Group(engine, addresses, rank, job.size);
    };
    run(job, script);
  }

 private:
  Host open_;
  Host hidden_;
};
INSTANTIATE_TEST_SUITE_P(Firewalls, OneWay,
                         testing::Values(Firewall::kNoRoute, Firewall::kRefuses, Firewall::kDrops));

// The first eight ranks connect at once. Ranks 16 and 9 are three hops apart.
constexpr int kRelayedSize = 17;

void send_to_late_receiver(const Rank& rank, int sender, int receiver) {
  std::array value{rank.me};
  if (rank.me == sender) {
    Request send = rank.group.send(receiver, 0, value);
    rank.board.set("posted");
    send.wait();
  } else if (rank.me == receiver) {
    rank.board.get("posted");
    std::this_thread::sleep_for(kVeryLate);
    EXPECT_EQ(rank.group.recv(kAnyRank, 0, value).wait(1min).value, sender);
    EXPECT_EQ(value[0], sender);
    rank.board.set("received");
  }
  rank.serve_until("received");
}

TEST_P(OneWay, IsEnoughForAPairWhoseDiallerComesLateAndNamesNoRank) {
  run_behind_firewall({.size = 2}, [](Rank& rank) {
    send_to_late_receiver(rank, 0, 1);
    check_every_collective(rank.group, {3});
  });
}

TEST_P(OneWay, IsEnoughForRanksThatOthersMustIntroduce) {
  run_behind_firewall({.size = kRelayedSize}, [](Rank& rank) {
    if (rank.me == 16) {
      EXPECT_FALSE(rank.group.endpoint(9));
    }
    send_to_late_receiver(rank, 16, 9);
    std::array value{1};
    rank.group.allreduce(value, Reduction::sum).wait();
    EXPECT_EQ(value[0], kRelayedSize);
  });
}

TEST_P(OneWay, StillLetsADeadRankBeReported) {
  for (const auto& [size, survivor, victim] : {std::tuple(2, 0, 1), {kRelayedSize, 16, 9}}) {
    run_behind_firewall({.size = size, .victim = victim}, [&](Rank& rank) {
      if (rank.me == victim) {
        raise(SIGKILL);
      } else if (rank.me == survivor) {
        std::array<int, 1> value{};
        EXPECT_TRUE(fails(rank.group.recv(victim, 0, value), Errc::peer_lost,
                          {"rank " + std::to_string(victim)}));
        rank.board.set("reported");
      }
      rank.serve_until("reported");
    });
  }
}

}  // namespace
}  // namespace adverb::test
