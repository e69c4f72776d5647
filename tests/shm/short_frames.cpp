// Link::send_short, at the places where the ring has no room for it.

#include <gtest/gtest.h>

#include <cstring>

#include "shm/lane.hpp"
#include "tests/shm/factory.hpp"

namespace adverb::shm::test {
namespace {

constexpr std::size_t kLines = kRingBytes / kLine;
// The lines that a new link has used for its greeting.
constexpr std::size_t kGreeting = 1;

class ShortFrames : public testing::Test {
 protected:
  // By the short cut if the link offers it, as a session does. False if there is no room at all.
  bool send() {
    std::array<std::uint64_t, 3> words{};
    const std::size_t size = from_.sent % (link::kShortBody + 1);
    const Bytes frame = pattern(sizeof words + size, from_.sent);
    if (!from_.link->takes_short()) {
      return send_in_full(frame);
    }
    std::memcpy(words.data(), frame.data(), sizeof words);
    EXPECT_EQ(
        from_.link->send_short(words[0], words[1], words[2], frame.data() + sizeof words, size),
        ADV_OK);
    ++from_.sent;
    ++short_cuts_;
    expected_.push_back(frame);
    return true;
  }

  bool send_in_full(const Bytes& frame) {
    const bool sent = from_.try_queue(frame) && from_.link->flush();
    if (sent) {
      expected_.push_back(frame);
    }
    return sent;
  }

  // Without a flush, which a short frame must not need.
  void receive() {
    while (to_.side.poll() != 0) {
    }
    ASSERT_EQ(to_.frames.size(), expected_.size());
    ASSERT_TRUE(std::exchange(to_.frames, {}) == std::exchange(expected_, {}));
  }

  Harness harness_{factory()};
  Pair pair_ = harness_.open();
  End& from_ = pair_.a;
  End& to_ = pair_.b;
  std::vector<Bytes> expected_;
  std::size_t short_cuts_ = 0;
};

TEST_F(ShortFrames, ArriveInOrderAcrossTheEndsOfLaps) {
  constexpr std::size_t kLaps = 3;
  for (const std::size_t at_once : {1, 100}) {
    const std::size_t before = short_cuts_;
    for (std::size_t count = 1; count <= kLaps * kLines; ++count) {
      ASSERT_TRUE(send());
      if (count % at_once == 0) {
        ASSERT_NO_FATAL_FAILURE(receive());
      }
    }
    receive();
    EXPECT_LE(short_cuts_ - before, kLaps * (kLines - 1));
    EXPECT_GE(short_cuts_ - before, kLaps * (kLines - 8));
  }
}

TEST_F(ShortFrames, FillTheRingWithoutOverwritingAndGoOnOnceItIsRead) {
  // The ring is then full in the middle of a lap.
  for (std::size_t count = kGreeting; count < kLines / 2; ++count) {
    ASSERT_TRUE(send());
  }
  receive();
  for (int round = 0; round < 2; ++round) {
    const std::size_t before = short_cuts_;
    while (expected_.size() <= kLines && send()) {
    }
    EXPECT_EQ(expected_.size(), kLines);
    EXPECT_GE(short_cuts_ - before, kLines - 8);
    EXPECT_FALSE(from_.link->takes_short());
    const std::size_t readies = from_.readies;
    receive();
    from_.side.sleep_until("on_ready", [&] { return from_.readies > readies; });
  }
}

TEST_F(ShortFrames, PayloadOfTheLastLapDoesNotPassForOne) {
  // Each line of this frame starts as a frame in that place would in the next lap.
  constexpr std::size_t kForged = 100;
  Bytes forgery(kForged * kLine);
  for (std::size_t place = kLine; place < forgery.size(); place += kLine) {
    const std::uint64_t header = (kRingBytes + (kGreeting * kLine) + place + 1) << 32 | 24;
    std::memcpy(&forgery[place - kHeaderBytes], &header, sizeof header);
  }
  ASSERT_TRUE(send_in_full(forgery));
  for (std::size_t count = 0; count < kLines; ++count) {
    ASSERT_TRUE(send());
    ASSERT_NO_FATAL_FAILURE(receive());
  }
}

TEST_F(ShortFrames, WakeASleepingPeer) {
  ASSERT_TRUE(send());
  to_.side.settle();
  ASSERT_TRUE(from_.link->takes_short() && send());
  EXPECT_TRUE(to_.side.poller_ready());
  to_.side.sleep_until("the frame", [&] { return to_.frames == expected_; });
}

}  // namespace
}  // namespace adverb::shm::test
