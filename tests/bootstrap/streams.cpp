// How a data connection notices a silent path.

#include <netinet/tcp.h>

#include <cstdlib>

#include "support.hpp"

namespace adverb::bootstrap::test {
namespace {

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

TEST(LabStreams, BeyondLoopbackBothEndsProbeButPutNoLimitOnASlowReader) {
  const char* const host = std::getenv("LAB_ADDRESS");
  if (host == nullptr) {
    GTEST_SKIP() << "this needs the lab's network";
  }
  expect_probes(host, true);
  expect_probes(host, false);
}

TEST(Streams, OnLoopbackNobodyProbes) {
  Service service(os::Log{});
  for (const Established& side : connect_at(service, "127.0.0.1", true)) {
    EXPECT_EQ(option(side, SOL_SOCKET, SO_KEEPALIVE), 0);
  }
}

}  // namespace
}  // namespace adverb::bootstrap::test
