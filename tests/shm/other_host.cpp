#include <gtest/gtest.h>

#include "link/transport.hpp"
#include "tests/shm/factory.hpp"

namespace adverb::shm::test {
namespace {

/// A peer on another host, to which nothing may be said.
class Distant final : public link::Conversation {
 public:
  [[nodiscard]] const link::Meeting& meeting() const noexcept override { return meeting_; }
  link::Awaitable<link::Message> exchange(link::Message /*mine*/) override { throw spoken(); }
  link::Awaitable<bool> wait_readable(int /*fd*/, os::Duration /*timeout*/) override {
    throw spoken();
  }
  link::Awaitable<os::Descriptor> open_stream() override { throw spoken(); }

 private:
  static os::Error spoken() { return {ADV_ERR_PROTOCOL, "the transport went on"}; }

  link::Meeting meeting_{.same_host = false};
};

class Misled final : public link::Transport {
 public:
  explicit Misled(std::shared_ptr<os::Poller> poller)
      : real_(make_transport(std::move(poller), true)) {}

  link::Awaitable<std::unique_ptr<link::Link>> connect(link::Conversation& /*near*/) override {
    return real_->connect(distant_);
  }
  std::size_t poll() override { return real_->poll(); }
  bool arm() override { return real_->arm(); }

 private:
  std::shared_ptr<link::Transport> real_;
  Distant distant_;
};

struct MisledFactory final : link::test::Factory {
  std::shared_ptr<link::Transport> make_transport(int /*side*/, std::shared_ptr<os::Poller> poller,
                                                  boost::asio::io_context& /*control*/) override {
    return std::make_shared<Misled>(std::move(poller));
  }
};

TEST(Shm, PeerOnAnotherHostIsRefusedBeforeAnythingIsSent) {
  Harness harness(std::make_unique<MisledFactory>());
  try {
    std::ignore = harness.connect();
    FAIL() << "connected";
  } catch (const os::Error& error) {
    EXPECT_EQ(error.code(), ADV_ERR_NO_TRANSPORT);
    EXPECT_NE(error.message().find("on another host"), std::string::npos) << error.message();
  }
}

}  // namespace
}  // namespace adverb::shm::test
