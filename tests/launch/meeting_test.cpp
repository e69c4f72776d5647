// One side of a meeting at rank 0, against another that goes at a chosen moment.

#include <gtest/gtest.h>

#include <future>

#include "launch/courier.hpp"
#include "launch/parties.hpp"
#include "launch/words.hpp"
#include "os/network.hpp"

namespace adverb::launch {
namespace {

const JobIds kOwnJob{{"JOB_ID", "own"}};
const JobIds kAnotherJob{{"JOB_ID", "another"}};

class Meetings : public testing::Test {
 protected:
  // A socket that is only bound keeps other tests from being given the port.
  Meetings()
      : reserved_(os::Descriptor::open(
            "socket", [] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); })) {
    const int on = 1;
    const sockaddr_in any_port{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(setsockopt(reserved_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    EXPECT_EQ(bind(reserved_.get(), reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port),
              0);
    plan_.port = os::SocketAddress::local_end(reserved_.get()).port();
  }

  [[nodiscard]] std::string place() const { return host_and_port("127.0.0.1", plan_.port); }

  std::future<std::string> start(decltype(&host_meeting) side, std::uint32_t rank) {
    return std::async(std::launch::async, [=, this]() -> std::string {
      try {
        return side({.context = context_,
                     .plan = plan_,
                     .hosts = {{"127.0.0.1"}},
                     .ports = {plan_.port},
                     .own = {rank, 3, {}, "own", kOwnJob},
                     .deadline = deadline_})
            .back();
      } catch (const os::Error& error) {
        EXPECT_EQ(error.code(), ADV_ERR_PEER_LOST);
        return error.message().substr(0, error.message().find(':'));
      }
    });
  }

  Courier::News next() {
    auto news = other_->next(deadline_);
    if (!news) {
      throw std::runtime_error("the other side is silent");
    }
    return *news;
  }
  void say(Courier::Peer peer, std::string text) {
    other_->send(peer, std::make_shared<std::string>(std::move(text)));
  }

  os::Descriptor reserved_;
  std::shared_ptr<engine::Context> context_ = engine::Context::shared();
  std::unique_ptr<Courier> other_ = std::make_unique<Courier>(context_, kLongestHello);
  Plan plan_;
  os::Deadline deadline_ = os::deadline_after(std::chrono::minutes(2));
};

TEST_F(Meetings, GuestPassesOverAnotherJobAndReportsAHostThatGoes) {
  other_->listen(place());
  auto guest = start(visit_meeting, 1);
  say(next().peer, write_greeting(kAnotherJob));
  Courier::News news = next();
  for (; news.error; news = next()) {
  }
  ASSERT_FALSE(news.text);
  say(news.peer, write_greeting(kOwnJob));
  for (news = next(); news.error; news = next()) {
  }
  ASSERT_TRUE(news.text);
  EXPECT_EQ(read_hello(*news.text).value_or(Hello()).address, "own");
  other_.reset();
  EXPECT_EQ(guest.get(), "rank 0 has gone before all had come");
}

TEST_F(Meetings, HostIgnoresNonsenseAndReportsAGuestThatGoes) {
  auto host = start(host_meeting, 0);
  Courier::News news;
  while (news.peer == nullptr) {
    other_->connect(place());
    news = next();
  }
  ASSERT_TRUE(next().text);
  say(news.peer, "nonsense");
  say(news.peer, write_hello({1, 3, os::Duration(-1), "a", kAnotherJob}));
  EXPECT_NE(next().text->find(R"(JOB_ID is "another" here and "own" there)"), std::string::npos);
  say(news.peer, write_hello({2, 3, os::Duration(-1), "a", kOwnJob}));
  other_.reset();
  EXPECT_EQ(host.get(), "rank 2 has gone before all had come");
}

}  // namespace
}  // namespace adverb::launch
