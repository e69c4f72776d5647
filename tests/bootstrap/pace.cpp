#include "bootstrap/pace.hpp"

#include <gtest/gtest.h>

namespace adverb::bootstrap::test {
namespace {

using namespace std::chrono_literals;

class Pacing : public testing::Test {
 protected:
  // A link of that candidate works for `life`, and fails. Returns the wait before the next.
  os::Duration flap(os::Duration life, std::size_t candidate = 0) {
    pace_.on_link(now_, candidate);
    now_ += life;
    return pace_.on_failure(now_);
  }

  Pace pace_;
  os::Deadline now_{1h};
};

TEST_F(Pacing, HoldDownDoublesWithEachFlapUntilAQuietMinute) {
  for (const auto expected : {500, 1000, 2000, 4000, 8000, 16000, 30000, 30000}) {
    flap(35s);
    EXPECT_EQ(pace_.hold_down(), std::chrono::milliseconds(expected));
  }
  flap(60s);
  EXPECT_EQ(pace_.hold_down(), 500ms);
}

TEST_F(Pacing, FailedAttemptsBackOffUpToALimitAndStartAfresh) {
  flap(2s);
  for (const auto expected : {20, 40, 80, 160, 320, 640, 1000, 1000}) {
    EXPECT_EQ(pace_.on_failed_repair(), std::chrono::milliseconds(expected));
  }
  pace_.on_link(now_, 1);
  for (const auto expected : {500, 1000, 2000, 4000}) {
    EXPECT_EQ(pace_.on_failed_probe(), std::chrono::milliseconds(expected));
  }
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(pace_.on_failed_probe(), 8s);
  }
  EXPECT_EQ(pace_.on_failure(now_ + 2s), 0s);
  EXPECT_EQ(pace_.on_failed_repair(), 20ms);
}

TEST_F(Pacing, FlapsASecondApartAreRepairedAtOnceForEver) {
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(flap(1s), 0s);
    ASSERT_FALSE(pace_.shunned());
    ASSERT_FALSE(pace_.exhausted());
  }
}

TEST_F(Pacing, StormSlowsDownAndEnds) {
  os::Duration last{};
  for (unsigned i = 0; i < Pace::kStormLimit; ++i) {
    ASSERT_FALSE(pace_.exhausted());
    const os::Duration wait = flap(10ms, i % 2);
    EXPECT_TRUE(wait > last || wait == 500ms) << i;
    last = wait;
  }
  EXPECT_TRUE(pace_.exhausted());
}

TEST_F(Pacing, ThirdYoungFailureShunsItsTransportForOneAttempt) {
  flap(10ms, 1);
  flap(10ms, 1);
  EXPECT_FALSE(pace_.shunned());
  flap(10ms, 1);
  EXPECT_EQ(pace_.shunned(), 1U);
  static_cast<void>(pace_.on_failed_repair());
  EXPECT_FALSE(pace_.shunned());
}

TEST_F(Pacing, BadTransportDoesNotEndAConnectionWhoseFallbackHolds) {
  for (unsigned i = 0; i < 2 * Pace::kStormLimit; ++i) {
    flap(10ms, 0);
    ASSERT_FALSE(pace_.exhausted());
    ASSERT_EQ(pace_.shunned().has_value(), i >= 2);
    pace_.on_link(now_, 1);
    now_ += 2s;
  }
}

}  // namespace
}  // namespace adverb::bootstrap::test
