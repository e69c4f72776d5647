// How a data connection notices a silent path.

#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "support.hpp"

namespace adverb::bootstrap::test {
namespace {

constexpr int kNoNamespace = 77;

int option(const Established& side, int level, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  EXPECT_EQ(getsockopt(link_of(side).stream.get(), level, name, &value, &size), 0);
  return value;
}

std::array<Established, 2> connect_at(Service& service, const std::string& host, bool failover) {
  const auto settings = std::make_shared<Profile>(profile(1, {fake("a", {.opens_stream = true})}));
  settings->failover = failover;
  const Inbox<Outcome> made;
  const auto listening = service.listen(host + ":0", settings, made);
  const auto dial = service.connect(host + ":" + std::to_string(listening->port()), settings, made);
  return {success(made.take()), success(made.take())};
}

// A network of this process's own, whose only interface has the address `host`.
bool isolate(const std::string& host) {
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
    return false;
  }
  const auto fd = os::Descriptor::try_open([] { return socket(AF_INET, SOCK_DGRAM, 0); });
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", sizeof "lo");
  const sockaddr_storage address = ip(host).storage();
  std::memcpy(&request.ifr_addr, &address, sizeof request.ifr_addr);
  const bool addressed = ioctl(fd.get(), SIOCSIFADDR, &request) == 0;
  request.ifr_flags = IFF_UP;
  return addressed && ioctl(fd.get(), SIOCSIFFLAGS, &request) == 0;
}

void expect_probes(const std::string& host, bool failover) {
  Service service(os::Log{});
  for (const Established& side : connect_at(service, host, failover)) {
    EXPECT_EQ(option(side, SOL_SOCKET, SO_KEEPALIVE), 1);
    const std::chrono::seconds total(option(side, IPPROTO_TCP, TCP_KEEPIDLE) +
                                     option(side, IPPROTO_TCP, TCP_KEEPINTVL) *
                                         option(side, IPPROTO_TCP, TCP_KEEPCNT));
    EXPECT_EQ(total, profile(1).timeout / (failover ? 2 : 1));
    EXPECT_EQ(option(side, IPPROTO_TCP, TCP_USER_TIMEOUT), 0);
  }
}

TEST(Streams, BeyondLoopbackBothEndsProbeButPutNoLimitOnASlowReader) {
  const pid_t child = fork();
  if (child == 0) {
    const std::string host = "192.0.2.1";
    if (!isolate(host)) {
      _exit(kNoNamespace);
    }
    EXPECT_NO_THROW(expect_probes(host, true));
    EXPECT_NO_THROW(expect_probes(host, false));
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kNoNamespace) {
    GTEST_SKIP() << "this process cannot make a network namespace";
  }
  EXPECT_EQ(status, 0);
}

TEST(Streams, OnLoopbackNobodyProbes) {
  Service service(os::Log{});
  for (const Established& side : connect_at(service, "127.0.0.1", true)) {
    EXPECT_EQ(option(side, SOL_SOCKET, SO_KEEPALIVE), 0);
  }
}

}  // namespace
}  // namespace adverb::bootstrap::test
