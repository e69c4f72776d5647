#include <future>
#include <random>

#include "tests/link/suite.hpp"

namespace adverb::link::test {
namespace {

// Polls only `awake`, as if `asleep` were blocked on its poller.
void await_wake_up(const Side& asleep, Side& awake) {
  spin_until("the poller to become ready", [&] {
    awake.poll();
    return asleep.poller_ready();
  });
}

TEST_P(LinkContract, FrameWakesAnArmedSideEachTime) {
  const auto [a, b] = harness_.open();
  for (int round = 0; round < 5; ++round) {
    b.side.settle();
    ASSERT_TRUE(a.try_queue(pattern(8, round)) && a.link->flush());
    await_wake_up(b.side, a.side);
    harness_.deliver(a, b);
    EXPECT_EQ(b.frames.back(), pattern(8, round));
  }
}

TEST_P(LinkContract, FrameThatCameBeforeArmingIsNotSleptOn) {
  const auto [a, b] = harness_.open();
  harness_.send(a, b, pattern(8, 0));
  harness_.deliver(a, b);
  ASSERT_TRUE(a.try_queue(pattern(8, 1)) && a.link->flush());
  if (b.side.arm()) {
    await_wake_up(b.side, a.side);
  }
  harness_.deliver(a, b);
  EXPECT_EQ(b.frames.back(), pattern(8, 1));
}

TEST_P(LinkContract, ArmingOutlastsLaterPollsAndSends) {
  const auto [a, b] = harness_.open();
  b.side.settle();
  harness_.send(b, a, pattern(8, 0));
  harness_.deliver(b, a);
  for (int round = 0; round < 3; ++round) {
    harness_.send(a, b, pattern(8, round));
    harness_.deliver(a, b);
  }
  ASSERT_TRUE(a.try_queue(pattern(8, 9)) && a.link->flush());
  await_wake_up(b.side, a.side);
}

TEST_P(LinkContract, LongIdleLinkStillDelivers) {
  // Enough for a transport to stop looking at the link.
  constexpr int kIdlePolls = 20'000;
  const auto [busy_a, busy_b] = harness_.open();
  const auto [a, b] = harness_.open();
  for (int count = 0; count < kIdlePolls; ++count) {
    b.side.poll();
  }
  harness_.send(busy_a, busy_b, pattern(8, 0));
  harness_.send(a, b, pattern(8, 1));
  harness_.deliver(a, b);
  harness_.deliver(busy_a, busy_b);
  EXPECT_EQ(b.frames.back(), pattern(8, 1));
}

TEST_P(LinkContract, RoomWakesADeniedSender) {
  const auto [a, b] = harness_.open();
  const bool denied = flood(a);
  auto reader = std::async(std::launch::async, [&end = b, count = a.sent] {
    end.side.sleep_until("frames", [&] { return end.frames.size() == count; });
  });
  const auto await_ready = [&end = a] {
    end.side.sleep_until("on_ready", [&, before = end.readies] { return end.readies > before; });
  };
  if (denied) {
    await_ready();
  }
  while (!a.link->flush()) {
    await_ready();
  }
  reader.get();
  EXPECT_EQ(b.frames.size(), a.sent);
}

TEST_P(LinkContract, RandomlyTimedRoundTripsLoseNoWakeUp) {
  constexpr std::size_t kRounds = 500;
  const auto play = [](End& end, std::size_t serve) {
    std::mt19937_64 random(serve);
    for (std::size_t round = 0; round < kRounds; ++round) {
      end.side.sleep_until("the ball", [&] { return end.frames.size() + serve > round; });
      // About as long as the peer takes to arm and fall asleep.
      const auto pause = os::deadline_after(std::chrono::nanoseconds(random() % 10'000));
      while (os::Clock::now() < pause) {
      }
      ASSERT_TRUE(end.try_queue(pattern(8, round)) && end.link->flush());
    }
    end.side.sleep_until("the last ball", [&] { return end.frames.size() == kRounds; });
  };
  const auto [a, b] = harness_.open();
  auto other = std::async(std::launch::async, play, std::ref(b), 0);
  play(a, 1);
  other.get();
  EXPECT_EQ(a.frames, b.frames);
}

}  // namespace
}  // namespace adverb::link::test
