#include <atomic>

#include "bootstrap/handshake.hpp"
#include "bootstrap/secret.hpp"
#include "tests/bootstrap/support.hpp"

namespace adverb::bootstrap::test {
namespace {

class Secrets : public Bootstrap {
 protected:
  // A transport is where addresses, keys and memory would be shared.
  Profile knowing(std::uint64_t id, const char* secret) {
    Profile made = profile(id, {fake("a", {.reached = [this] { ++attempts_; }})});
    if (secret != nullptr) {
      made.secret = std::make_shared<const Secret>(secret);
    }
    return made;
  }

  void expect_denied(const char* listeners, const char* diallers, std::string_view words) {
    listen(knowing(kListenerId, listeners));
    EXPECT_TRUE(is_error(failure(dial(knowing(kDiallerId, diallers))), ADV_ERR_ACCESS, words));
    EXPECT_EQ(attempts_, 0);
    // The listener goes on, and has reported nothing.
    const Established dialled = success(dial(knowing(kDiallerId, listeners)));
    EXPECT_EQ(success(accepted_.take()).peer_id, kDiallerId);
  }

  // Dials `server`, and plays the listener up to the dialler's challenge, which it returns.
  std::pair<Wire, Record> pose_as_listener(const RawServer& server) {
    start_dialling(on_loopback(server.port), knowing(kDiallerId, "right"));
    Wire wire(server.accept());
    EXPECT_EQ(next(wire).kind, Kind::kHello);
    wire.send(Kind::kWelcome, introduce(profile(kListenerId)));
    Record challenge = next(wire);
    return {std::move(wire), std::move(challenge)};
  }

  std::atomic<int> attempts_ = 0;
};

TEST_F(Secrets, AnotherSecretIsDenied) { expect_denied("right", "wrong", "is not the listener's"); }

TEST_F(Secrets, DiallerWithoutOneIsDenied) {
  expect_denied("right", nullptr, "the dialler has none");
}

TEST_F(Secrets, ListenerWithoutOneIsNotTrusted) {
  expect_denied(nullptr, "right", "the listener has none");
}

TEST_F(Secrets, ProofSentBackToItsMakerFails) {
  const RawServer server;
  auto [wire, challenge] = pose_as_listener(server);
  wire.send(Kind::kChallenge, challenge.body);
  wire.send(Kind::kProof, next(wire).body);
  EXPECT_TRUE(is_error(failure(dialled_.take()), ADV_ERR_ACCESS, "does not know the secret"));
  EXPECT_EQ(attempts_, 0);
}

TEST_F(Secrets, ProofWorksOnceAndItsReplayFails) {
  listen(knowing(kListenerId, "right"));
  const RawServer server;
  auto [dialler, challenge] = pose_as_listener(server);
  std::optional<Record> proof;
  for (const Kind expected : {Kind::kProof, Kind::kDenied}) {
    Wire listener(raw_connect(listening_->port()));
    listener.send(Kind::kHello, introduce(profile(kDiallerId)));
    EXPECT_EQ(next(listener).kind, Kind::kWelcome);
    listener.send(Kind::kChallenge, challenge.body);
    const Record theirs = next(listener);
    if (!proof) {
      dialler.send(Kind::kChallenge, theirs.body);
      proof = next(dialler);
    }
    listener.send(Kind::kProof, proof->body);
    EXPECT_EQ(next(listener).kind, expected);
  }
}

// Peers of other builds must compute the same: HMAC-SHA-512-256 under the SHA-256 of the secret.
TEST(Secret, ProofIsThePublishedFunction) {
  const Secret::Proof proof = Secret("secret").prove("statement");
  const Secret::Proof expected{0xfd, 0x78, 0x20, 0xd0, 0x01, 0xeb, 0x75, 0x81, 0x77, 0x92, 0x1e,
                               0xb5, 0x5f, 0xf0, 0xc8, 0x53, 0x59, 0x4c, 0x5c, 0xe1, 0x33, 0x10,
                               0xd0, 0xeb, 0x98, 0xfc, 0x55, 0x36, 0x4c, 0xba, 0x91, 0x52};
  EXPECT_EQ(proof, expected);
}

}  // namespace
}  // namespace adverb::bootstrap::test
