// Senders that end, and paths that are slow or drop packets, through the public API.

#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>
#include <thread>

#include "tests/api/support.hpp"
#include "tests/link/peer_process.hpp"

namespace adverb::test {
namespace {

using namespace std::chrono_literals;

// A connection to it is resumable, as between two hosts.
constexpr const char* kBeyondLoopback = "10.9.0.1:0";
// Only a hang takes this long.
constexpr auto kPatience = 60s;
// Eager, and longer than a packet.
constexpr std::size_t kEager = 20'000;

Config tcp(const char* timeout) { return {{"TRANSPORT", "tcp"}, {"TIMEOUT", timeout}}; }

void shell(const std::string& command) {
  const std::string line = "PATH=$PATH:/usr/sbin:/sbin; " + command;
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are this file's own.
  ASSERT_EQ(std::system(line.c_str()), 0) << command;
}

void slow_down() { shell("tc qdisc add dev lo root tbf rate 1mbit burst 10000 limit 1000000"); }
void drop_long_packets() {
  shell("tc qdisc add dev lo root tbf rate 10gbit burst 1500 limit 1000000");
}
void mend_path() { shell("tc qdisc del dev lo root"); }

class OwnNetwork : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0) << "Run this as root, or under unshare --map-root-user.";
    shell("ip link set lo up mtu 9000 && ip address add 10.9.0.1/32 dev lo");
  }
};

// Two engines of this process.
struct Pair {
  explicit Pair(const Config& config, const char* address = kBeyondLoopback)
      : sender(std::in_place, config), receiver(config, Mode::kThreaded) {
    const Listener listener = receiver.listen(address);
    out = sender->connect(listener.address()).wait();
    in = listener.accept().wait();
    out.flush().wait();
  }

  std::optional<Engine> sender;
  Engine receiver;
  Endpoint out;
  Endpoint in;
};

Result send_numbered(const Endpoint& peer, std::size_t size, std::uint32_t number) {
  const Bytes message = pattern(size, number);
  return peer.send(kTag, message).try_wait(kPatience);
}

// Returns how many messages came, each of which must hold the pattern of its number.
std::uint32_t receive_all(const Endpoint& peer, std::size_t size) {
  Bytes buffer(size);
  std::uint32_t count = 0;
  for (; peer.recv(kTag, buffer).try_wait(kPatience); ++count) {
    EXPECT_TRUE(buffer == pattern(size, count)) << "message " << count;
  }
  return count;
}

// A count that a child process shares.
class SharedCount {
 public:
  SharedCount() = default;
  SharedCount(const SharedCount&) = delete;
  SharedCount& operator=(const SharedCount&) = delete;
  ~SharedCount() { munmap(count_, sizeof *count_); }
  std::atomic<std::uint32_t>& operator*() const { return *count_; }

 private:
  std::atomic<std::uint32_t>* count_ = static_cast<std::atomic<std::uint32_t>*>(
      mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

class EndedSends : public OwnNetwork, public testing::WithParamInterface<const char*> {
 protected:
  /// The peer answers a request with up to `most` messages, and is killed when those have ended or
  /// one has waited for `patience`.
  void start(std::uint32_t most, std::size_t size, std::chrono::milliseconds patience) {
    sender_.emplace(tcp("1h"), GetParam(), [&](Engine& /*engine*/, Endpoint& receiver) {
      receiver.recv(kTag, {}).wait();
      for (Bytes message; *sent_ < most; ++*sent_) {
        message = pattern(size, *sent_);
        Request send = receiver.send(kTag, message);
        if (!send.try_wait(patience)) {
          raise(SIGKILL);
        }
      }
      raise(SIGKILL);
    });
    peer_ = engine_.emplace(tcp("1h")).connect(sender_->address()).wait();
    engine_->progress();
    peer_.send(kTag, {}).wait();
  }
  void expect_all(std::size_t size) {
    const std::uint32_t received = receive_all(peer_, size);
    EXPECT_GT(*sent_, 0U);
    EXPECT_GE(received, *sent_);
    EXPECT_EQ(peer_.error().value().code(), Errc::peer_lost);
  }

  SharedCount sent_;
  std::optional<PeerProcess> sender_;
  std::optional<Engine> engine_;
  Endpoint peer_;
};
INSTANTIATE_TEST_SUITE_P(, EndedSends, testing::Values(kLoopback, kBeyondLoopback));

TEST_P(EndedSends, ReachAReceiverThatStartsAfterTheSendersDeath) {
  // With small frames a credit falls due while most of them are still in the sender's kernel.
  shell("echo 4096 8192 8192 >/proc/sys/net/ipv4/tcp_rmem");
  shell("echo 4096 1000000 4000000 >/proc/sys/net/ipv4/tcp_wmem");
  start(95, 4000, 200ms);
  sender_->await_exit();
  expect_all(4000);
}

TEST_P(EndedSends, ReachAReceiverThatLagsBehind) {
  for (const std::size_t size : {kEager, std::size_t{100'000}, kLarge}) {
    *sent_ = 0;
    start(static_cast<std::uint32_t>(8 * kLarge / size), size, kPatience);
    expect_all(size);
    peer_ = {};
    engine_.reset();
  }
}

TEST_P(EndedSends, ReachAReceiverThatRarelyMakesProgress) {
  // One attachment that takes several polls, all of it in the receiver's socket.
  Bytes large(std::size_t{4} << 20);
  shell("echo 4096 16000000 16000000 >/proc/sys/net/ipv4/tcp_rmem");
  sender_.emplace(tcp("1h"), GetParam(), [&](Engine& /*engine*/, Endpoint& receiver) {
    const Request unended = receiver.send(kTag + 1, large);
    receiver.recv(kTag, {}).wait();
    std::ignore = send_numbered(receiver, kEager, 0);
    raise(SIGKILL);
  });
  peer_ = engine_.emplace(tcp("1h")).connect(sender_->address()).wait();
  peer_.probe(kTag + 1).wait();
  Request receive = peer_.recv(kTag + 1, large);
  peer_.send(kTag, {}).wait();
  sender_->await_exit();
  // The receiver's own work: longer than a link may be silent, and then than a dead peer's grace.
  std::this_thread::sleep_for(2100ms);
  for (int polls = 0; polls < 4; ++polls) {
    engine_->progress();
    std::this_thread::sleep_for(300ms);
  }
  EXPECT_EQ(receive_all(peer_, kEager), 1U);
}

TEST_P(EndedSends, CrossAPathOnWhichAFrameTakesHalfASecond) {
  shell("echo 4096 1000000 4000000 >/proc/sys/net/ipv4/tcp_wmem");
  slow_down();
  start(3, 60'000, kPatience);
  expect_all(60'000);
}

using Destroying = OwnNetwork;

// Sends until the kernel holds more than the peer's socket has room for. Returns the count.
std::uint32_t fill_socket(const Endpoint& peer) {
  std::uint32_t count = 0;
  for (; count < 20; ++count) {
    EXPECT_TRUE(send_numbered(peer, kEager, count));
  }
  return count;
}

// The receiver reads nothing unless the test lets it.
struct IdlePair {
  explicit IdlePair(const char* timeout) {
    shell("echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_rmem");
    shell("echo 4096 2000000 4000000 >/proc/sys/net/ipv4/tcp_wmem");
    const Listener listener = receiver.emplace(tcp(timeout)).listen(kBeyondLoopback);
    out = sender.emplace(tcp(timeout)).connect(listener.address()).wait();
    in = listener.accept().wait();
    receiver->progress();
    in.send(kTag, {}).wait();
    out.recv(kTag, {}).wait();
  }

  std::optional<Engine> receiver;
  std::optional<Engine> sender;
  Endpoint out;
  Endpoint in;
};

TEST_F(Destroying, WaitsForALateReceiverThatAlsoSends) {
  for (const bool with_send_in_flight : {false, true}) {
    IdlePair pair("1h");
    const std::uint32_t sent = fill_socket(pair.out);
    const Bytes large(kLarge);
    const Request unended = with_send_in_flight ? pair.out.send(kTag + 1, large) : Request();
    const std::jthread destroyer([&] { pair.sender.reset(); });
    // The receiver's lateness. A socket that was closed by now would be reset by its message.
    std::this_thread::sleep_for(with_send_in_flight ? 300ms : 2300ms);
    std::ignore = send_numbered(pair.in, 8, 0);
    EXPECT_EQ(receive_all(pair.in, kEager), sent);
  }
}

TEST_F(Destroying, GivesUpOnAReceiverThatNeverReadsAndLeavesTheRestToTheKernel) {
  IdlePair pair("2s");
  const std::uint32_t sent = fill_socket(pair.out);
  pair.sender.reset();
  EXPECT_EQ(receive_all(pair.in, kEager), sent);
}

TEST_F(Destroying, DoesNotWaitForAMessageThatCanNoLongerArriveWhole) {
  IdlePair pair("1h");
  const Bytes large(16 * kLarge);
  Bytes buffer(large.size());
  Request send = pair.out.send(kTag, large);
  pair.in.probe(kTag).wait();
  Request receive = pair.in.recv(kTag, buffer);
  pair.receiver->progress();
  EXPECT_EQ(send.try_wait(100ms).status, Errc::timed_out);
  pair.sender.reset();
  EXPECT_EQ(receive.try_wait(kPatience).status, Errc::peer_lost);
}

// Resets this process's connections that have bytes stuck in them. Returns their number.
int reset_stuck_connections() {
  int count = 0;
  for (const auto& [fd, target] : open_descriptors()) {
    int queued = 0;
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    if (target.starts_with("socket:") && ioctl(fd, SIOCOUTQ, &queued) == 0 && queued > 1500) {
      count += connect(fd, &nowhere, sizeof nowhere) == 0 ? 1 : 0;
    }
  }
  return count;
}

TEST_F(Destroying, BetweenTwoLinksDeliversWhatTheFirstOneLost) {
  for (const bool whole_engine : {false, true}) {
    Pair pair(tcp("1h"));
    drop_long_packets();
    ASSERT_TRUE(send_numbered(pair.out, kEager, 0));
    ASSERT_EQ(reset_stuck_connections(), 1);
    mend_path();
    pair.sender->progress();
    if (whole_engine) {
      pair.sender.reset();
    } else {
      pair.out = {};
      while (!pair.in.error()) {
        pair.sender->progress();
      }
    }
    EXPECT_EQ(receive_all(pair.in, kEager), 1U);
  }
}

TEST_F(Destroying, DeliversWhatAResetLosesJustBeforeOrAfter) {
  for (const bool reset_first : {true, false}) {
    Pair pair(tcp("1h"));
    drop_long_packets();
    ASSERT_TRUE(send_numbered(pair.out, kEager, 0));
    if (!reset_first) {
      pair.out = {};
    }
    ASSERT_EQ(reset_stuck_connections(), 1);
    mend_path();
    pair.sender.reset();
    EXPECT_EQ(receive_all(pair.in, kEager), 1U) << "reset first: " << reset_first;
  }
}

class StalledPath : public OwnNetwork, public testing::WithParamInterface<const char*> {
 protected:
  static Config config() {
    return {{"TRANSPORT", "tcp"}, {"TIMEOUT", "2s"}, {"FAILOVER", GetParam()}};
  }
};
INSTANTIATE_TEST_SUITE_P(, StalledPath, testing::Values("on", "off"));

TEST_P(StalledPath, FailsBothSidesThoughShortPacketsPass) {
  Pair pair(config());
  drop_long_packets();
  Bytes buffer(kLarge);
  Request receive = pair.in.recv(kTag, buffer);
  const Result result = send_numbered(pair.out, kLarge, 0);
  EXPECT_EQ(result.status, Errc::peer_lost);
  EXPECT_NE(result.error.find("MTU"), std::string::npos) << result.error;
  EXPECT_EQ(receive.try_wait(kPatience).status, Errc::peer_lost);
}

TEST_P(StalledPath, FailsWithBytesUnderWayInBothDirections) {
  Pair pair(config());
  drop_long_packets();
  Bytes buffer(kEager);
  pair.in.send(kTag, buffer).wait();
  pair.out.send(kTag, buffer).wait();
  EXPECT_EQ(pair.out.recv(kTag, buffer).try_wait(kPatience).status, Errc::peer_lost);
  EXPECT_EQ(pair.in.recv(kTag, buffer).try_wait(kPatience).status, Errc::peer_lost);
}

TEST_F(OwnNetwork, StalledPathIsLeftForAnotherWhicheverSideSends) {
  shell(
      "tc qdisc add dev lo root handle 1: htb && "
      "tc class add dev lo parent 1: classid 1:1 htb rate 10gbit quantum 60000 && "
      "tc qdisc add dev lo parent 1:1 tbf rate 10gbit burst 1500 limit 1000000 && "
      "tc filter add dev lo parent 1: protocol ip u32 match ip dst 10.9.0.1/32 flowid 1:1");
  for (const bool dialler_sends : {true, false}) {
    Pair pair(tcp("4s"));
    Bytes buffer(kLarge);
    const Bytes message = pattern(kLarge, 0);
    Request there = dialler_sends ? pair.in.recv(kTag, buffer) : pair.in.send(kTag, message);
    Request here = dialler_sends ? pair.out.send(kTag, message) : pair.out.recv(kTag, buffer);
    EXPECT_TRUE(here.try_wait(kPatience));
    EXPECT_TRUE(there.try_wait(kPatience));
    EXPECT_TRUE(buffer == message);
    EXPECT_EQ(pair.out.path().description.find("10.9.0.1"), std::string::npos);
  }
}

TEST_F(OwnNetwork, PeerThatDoesNotReadIsNoStall) {
  IdlePair pair("2s");
  const std::uint32_t sent = fill_socket(pair.out);
  Request closing = pair.out.close();
  EXPECT_EQ(closing.try_wait(3s).status, Errc::timed_out);
  EXPECT_FALSE(pair.sender->next_event());
  const std::jthread closer([&] { EXPECT_TRUE(closing.try_wait(kPatience)); });
  EXPECT_EQ(receive_all(pair.in, kEager), sent);
  pair.in = {};
}

}  // namespace
}  // namespace adverb::test
