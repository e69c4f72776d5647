// The test plays the dialler of a resumable connection, record by record.

#include <thread>

#include "bootstrap/handshake.hpp"
#include "bootstrap/secret.hpp"
#include "bootstrap/tether.hpp"
#include "support.hpp"

namespace adverb::bootstrap::test {
namespace {

using namespace std::chrono_literals;

class ResumeDoor : public Bootstrap {
 protected:
  Wire connect(std::uint16_t own_door) {
    if (!listening_) {
      listening_ = service_->listen("127.0.0.1:0", settings_, accepted_);
    }
    Wire wire = begin_attempt(listening_->port(), true);
    theirs_ = swap_tickets(wire, own_door);
    endpoint_ = success(accepted_.take());
    endpoint_.connection->watch(news_);
    return wire;
  }

  static Wire name(std::uint16_t port, const Token& token) {
    Wire wire = get_in(port, kResumes);
    send_half(wire, Kind::kResume, token.name);
    return wire;
  }

  static Wire ask(std::uint16_t port, const Token& token, std::uint64_t generation) {
    Wire wire = name(port, token);
    EXPECT_EQ(expect(Kind::kKnown, next(wire)).get<Token::Half>(), kOwnToken.proof);
    link::Message body;
    body.put(token);
    body.put(generation);
    body.put_text("");
    body.put(std::uint8_t{0});
    body.put_text("a");
    body.put(std::uint32_t{1});
    wire.send(Kind::kRequest, body);
    return wire;
  }

  // Up to the dialler's ready.
  Wire begin_resume(std::uint16_t port, std::uint64_t generation) const {
    Wire wire = ask(port, theirs_.token, generation);
    offer_candidate(wire, true);
    EXPECT_EQ(next(wire).kind, Kind::kReady);
    return wire;
  }

  Wire resume(std::uint16_t port, std::uint64_t generation) const {
    Wire wire = begin_resume(port, generation);
    wire.send(Kind::kReady, {});
    EXPECT_EQ(relinked(news_.take()).generation, generation);
    return wire;
  }

  static Wire answer_knock(const RawServer& door) {
    Wire wire(door.accept());
    EXPECT_EQ(next(wire).kind, Kind::kHello);
    wire.send(Kind::kWelcome, introduce(profile(kDiallerId)));
    EXPECT_EQ(next(wire).kind, Kind::kChallenge);
    send_challenge(wire, 0);
    return wire;
  }

  const std::shared_ptr<Profile> settings_ = std::make_shared<Profile>(resuming(kListenerId));
  Ticket theirs_;
  Established endpoint_;
  Inbox<Outcome> news_;
};

TEST_F(ResumeDoor, EndpointsShareOneDoorOnLoopbackButNoToken) {
  const Wire control = connect(0);
  const Ticket first = theirs_;
  const Established kept = std::move(endpoint_);
  const Wire other = connect(0);
  EXPECT_EQ(join_ips(first.door.ips), "127.0.0.1");
  EXPECT_EQ(theirs_.door.port, first.door.port);
  EXPECT_NE(theirs_.token, first.token);
}

TEST_F(ResumeDoor, ListenerStandsInWhenTheRangeHasNoOtherPort) {
  listening_ = service_->listen("127.0.0.1:0", settings_, accepted_);
  settings_->ports = {listening_->port()};
  const Wire control = connect(0);
  EXPECT_EQ(theirs_.door.port, listening_->port());
  static_cast<void>(resume(theirs_.door.port, 1));
}

TEST_F(ResumeDoor, OwnListenerTakesResumesToo) {
  Wire control = connect(0);
  const Wire successor = resume(listening_->port(), 5);
  EXPECT_EQ(next(control).kind, Kind::kMoved);
  expect_undisturbed();
}

TEST_F(ResumeDoor, WrongTokensStraysAndNewPeersLearnNothingAndDisturbNobody) {
  Wire control = connect(0);
  const std::uint16_t door = theirs_.door.port;
  for (const std::size_t word : {0, 1}) {
    Token wrong = theirs_.token;
    wrong.name.at(word) ^= 1;
    Wire wire = name(door, wrong);
    const Record answer = next(wire);
    EXPECT_EQ(answer.kind, Kind::kUnknown);
    EXPECT_EQ(answer.body.bytes() + read_to_end(wire.descriptor()), "");
  }
  const os::Descriptor stray = raw_connect(door);
  raw_send(stray.get(), "GET / HTTP/1.1\r\n\r\n");
  EXPECT_EQ(read_to_end(stray.get()), "");
  EXPECT_TRUE(is_error(failure(dial(on_loopback(door))), ADV_ERR_ACCESS, "only resumes"));
  EXPECT_FALSE(control.receive());
  static_cast<void>(resume(door, 1));
}

TEST_F(ResumeDoor, TokenIsOfNoUseWithoutTheSecret) {
  Wire control = connect(0);
  // Only now, so that the test could learn the token.
  settings_->secret = std::make_shared<const Secret>("right");
  endpoint_.connection->watch(news_);
  Wire wire = name(theirs_.door.port, theirs_.token);
  EXPECT_EQ(read_to_end(wire.descriptor()), "");
  EXPECT_FALSE(control.receive());
  EXPECT_TRUE(news_.empty());
}

TEST_F(ResumeDoor, ReplayedResumeIsDropped) {
  const Wire first = connect(0);
  Wire control = resume(theirs_.door.port, 1);
  EXPECT_EQ(read_to_end(ask(theirs_.door.port, theirs_.token, 1).descriptor()), "");
  EXPECT_FALSE(control.receive());
  EXPECT_TRUE(news_.empty());
}

TEST_F(ResumeDoor, NewerAttemptCancelsTheOlderWithAReset) {
  const Wire control = connect(0);
  Wire older = begin_resume(theirs_.door.port, 1);
  const Wire newer = resume(theirs_.door.port, 2);
  EXPECT_EQ(thrown_by([&] { std::ignore = next(older); }).code(), ADV_ERR_UNREACHABLE);
  EXPECT_EQ(older.ended_by(), ECONNRESET);
}

TEST_F(ResumeDoor, SideThatAloneEndedAHandshakeKnocksUntilItsTokenIsUnknown) {
  const RawServer own_door;
  const Wire first = connect(own_door.port);
  Wire control = resume(theirs_.door.port, 3);
  reset(control);
  Wire knock = answer_knock(own_door);
  EXPECT_EQ(expect(Kind::kKnock, next(knock)).get<Token::Half>(), kOwnToken.name);
  send_half(knock, Kind::kKnown, theirs_.token.proof);
  link::Message body = expect(Kind::kRequest, next(knock));
  EXPECT_EQ(body.get<Token>(), kOwnToken);
  EXPECT_EQ(body.get<std::uint64_t>(), 3U);
  Wire again = answer_knock(own_door);
  EXPECT_EQ(next(again).kind, Kind::kKnock);
  again.send(Kind::kUnknown, {});
  EXPECT_TRUE(is_error(failure(news_.take()), ADV_ERR_PEER_LOST, "or died"));
}

TEST_F(ResumeDoor, RefusalAfterAResetIsDeathOnceTheDiallerHasHadTimeToRedial) {
  const ClosedPort own_door;
  Wire control = connect(own_door.port);
  const os::Deadline began = os::Clock::now();
  reset(control);
  EXPECT_TRUE(is_error(failure(news_.take()), ADV_ERR_PEER_LOST, "or died"));
  EXPECT_GE(os::Clock::now() - began, 400ms);
}

TEST_F(ResumeDoor, DiallerThatIsResumingNeedNotBeFoundAtItsDoor) {
  const RawServer own_door;
  Wire control = connect(own_door.port);
  reset(control);
  Wire knock(own_door.accept());
  Wire successor = begin_resume(listening_->port(), 1);
  std::this_thread::sleep_for(400ms);
  // Another engine counts as a refusal, and the test can choose its moment.
  knock.send(Kind::kWelcome, introduce(profile(kDiallerId + 1)));
  static_cast<void>(read_to_end(knock.descriptor()));
  successor.send(Kind::kReady, {});
  EXPECT_EQ(relinked(news_.take()).generation, 1U);
}

TEST_F(ResumeDoor, KnocksEndAtTheTimeOutWhileTheControlConnectionLives) {
  const RawServer own_door;
  Wire control = connect(own_door.port);
  // Shorter than the head start of the knock on the control connection.
  settings_->timeout = 20ms;
  endpoint_.connection->link_failed(0, {ADV_ERR_SYSTEM, "cable cut"});
  EXPECT_EQ(next(control).kind, Kind::kKnock);
  EXPECT_FALSE(own_door.is_dialled_within(200ms));
  EXPECT_TRUE(news_.empty());
  reset(control);
  EXPECT_TRUE(own_door.is_dialled_within(kPatience));
}

TEST_F(ResumeDoor, NameWithoutTheProofChangesNothing) {
  const Wire control = connect(0);
  Wire attempt = begin_resume(theirs_.door.port, 1);
  for (const std::size_t word : {0, 1}) {
    Token wrong = theirs_.token;
    wrong.proof.at(word) ^= 1;
    EXPECT_EQ(read_to_end(ask(theirs_.door.port, wrong, 9).descriptor()), "");
  }
  attempt.send(Kind::kReady, {});
  EXPECT_EQ(relinked(news_.take()).generation, 1U);
  static_cast<void>(resume(theirs_.door.port, 2));
}

TEST_F(ResumeDoor, PeerWithNoPathIsLostAtTheTimeOut) {
  Wire control = connect(0);
  settings_->timeout = 50ms;
  endpoint_.connection->watch(news_);
  reset(control);
  EXPECT_TRUE(is_error(failure(news_.take()), ADV_ERR_PEER_LOST, "no longer answers"));
}

TEST_F(ResumeDoor, OtherControlRecordIsAProtocolError) {
  Wire control = connect(0);
  control.send(Kind::kStep, {});
  EXPECT_TRUE(is_error(failure(news_.take()), ADV_ERR_PROTOCOL, "out of turn"));
}

}  // namespace
}  // namespace adverb::bootstrap::test
