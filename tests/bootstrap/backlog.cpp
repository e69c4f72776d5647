// Peers that send and end without ever being accepted, through the public API.

#include <gtest/gtest.h>

#include <adverb/adverb.hpp>

namespace adverb::test {
namespace {

constexpr Tag kTag = 7;
// Well past the limit, which is checked after every 1,024 arrivals.
constexpr std::uint32_t kTooMany = 8000;

TEST(Backlog, DeadPeersWithMessagesFillAListenerUntilThoseAreReceived) {
  const Engine server(Config{{"TRANSPORT", "shm"}, {"TIMEOUT", "4s"}}, Mode::kThreaded);
  const Engine client(Config{{"TRANSPORT", "shm"}});
  const Listener listener = server.listen("127.0.0.1:0");
  const auto visit = [&](std::uint32_t number) {
    const Endpoint peer = client.connect(listener.address()).wait();
    peer.send(kTag, std::span(&number, 1)).wait();
    peer.close().wait();
  };
  std::uint32_t sent = 0;
  try {
    for (; sent < kTooMany; ++sent) {
      visit(sent);
    }
    FAIL() << "the listener never filled up";
  } catch (const Error& error) {
    ASSERT_NE(std::string(error.what()).find("without being accepted"), std::string::npos)
        << error.what();
  }
  std::uint32_t number = 0;
  for (std::uint32_t expected = 0; expected < sent; ++expected) {
    server.recv_any(kTag, std::span(&number, 1)).wait();
    ASSERT_EQ(number, expected);
  }
  visit(sent);
  server.recv_any(kTag, std::span(&number, 1)).wait();
  EXPECT_EQ(number, sent);
}

}  // namespace
}  // namespace adverb::test
