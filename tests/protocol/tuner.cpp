// The tuner alone, on a clock of the test's own.

#include "protocol/tuner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

namespace adverb::protocol {
namespace {

constexpr std::uint64_t kLeast = 20'000;
constexpr std::uint64_t kSize = 100'000;
// The powers of two around it.
constexpr std::uint64_t kBelow = 1 << 16;
constexpr std::uint64_t kAbove = 1 << 17;
// Messages that cover the first trial, and the next after a change.
constexpr int kOneTrial = 500;
constexpr int kNextTrial = 5000;

// Moves one message after another. A rendezvous takes a nanosecond for each byte.
class Sender {
 public:
  explicit Sender(std::size_t window) : window_(window) {}

  /// Copying takes `copy_cost` times as long. Returns the threshold afterwards.
  std::uint64_t send(int count, std::uint64_t size, double copy_cost) {
    for (; count != 0; --count) {
      const bool copies = tuner.copies(size);
      copied += copies ? 1 : 0;
      ++last_id_;
      tuner.times(size) ? tuner.begin(last_id_, now_) : tuner.count(size);
      const double time = static_cast<double>(size) * (copies ? copy_cost : 1);
      busy_until_ = std::max(busy_until_, now_) + os::Duration(static_cast<long>(time));
      in_flight_.push_back({last_id_, size, busy_until_});
      if (in_flight_.size() == window_) {
        end_oldest();
      }
    }
    return tuner.threshold();
  }

  void stall() { busy_until_ += std::chrono::seconds(1); }

  Tuner tuner{kLeast};
  int copied = 0;

 private:
  struct Message {
    std::uint64_t id;
    std::uint64_t size;
    os::Deadline end;
  };

  void end_oldest() {
    const Message message = in_flight_.front();
    in_flight_.pop_front();
    now_ = message.end;
    if (tuner.times(message.size)) {
      tuner.end(message.id, message.size, now_);
    }
  }

  std::size_t window_;
  std::deque<Message> in_flight_;
  std::uint64_t last_id_ = 0;
  os::Deadline now_;
  os::Deadline busy_until_;
};

// The parameter is the number of messages in flight.
class Tuning : public testing::TestWithParam<std::size_t> {
 protected:
  Sender sender_{GetParam()};
};
INSTANTIATE_TEST_SUITE_P(, Tuning, testing::Values(1, 128), testing::PrintToStringParamName());

TEST_P(Tuning, ThresholdRisesWhereCopyingIsFasterAndFallsWhenThatChanges) {
  EXPECT_EQ(sender_.send(kOneTrial, kSize, 0.5), kAbove);
  EXPECT_TRUE(sender_.tuner.copies(kSize));
  EXPECT_FALSE(sender_.tuner.copies(kAbove));
  EXPECT_EQ(sender_.send(kNextTrial, kSize, 2), kBelow);
  EXPECT_FALSE(sender_.tuner.copies(kSize));
  EXPECT_EQ(sender_.send(kNextTrial, kSize, 0.5), kAbove);
}

TEST_P(Tuning, ThresholdNeverFallsBelowItsStart) {
  EXPECT_EQ(sender_.send(kOneTrial, kLeast, 0.5), 1U << 15);
  EXPECT_EQ(sender_.send(kNextTrial, kLeast, 10), kLeast);
  EXPECT_EQ(sender_.send(10 * kNextTrial, kLeast, 10), kLeast);
}

TEST_P(Tuning, GainWithinTheMarginChangesNothingEitherWay) {
  EXPECT_EQ(sender_.send(10 * kNextTrial, kSize, 0.95), kLeast);
  EXPECT_GT(sender_.copied, 0) << "there was no trial";
  Sender raised(GetParam());
  ASSERT_EQ(raised.send(kOneTrial, kSize, 0.9), kAbove);
  EXPECT_EQ(raised.send(10 * kNextTrial, kSize, 1.05), kAbove);
}

TEST_P(Tuning, OneStallDecidesNothingWhereverItFalls) {
  for (int before = 0; before < kOneTrial; before += 3) {
    for (const double copy_cost : {0.8, 1.2}) {
      Sender sender(GetParam());
      sender.send(before, kSize, copy_cost);
      sender.stall();
      ASSERT_EQ(sender.send(kOneTrial - before, kSize, copy_cost), copy_cost < 1 ? kAbove : kLeast)
          << "after " << before;
    }
  }
}

TEST_P(Tuning, TrialsThatChangeNothingBecomeRare) {
  constexpr int kCount = 200'000;
  EXPECT_EQ(sender_.send(kCount, kSize, 2), kLeast);
  EXPECT_LT(sender_.copied, kCount / 200);
}

TEST_P(Tuning, TrialWhoseSizeIsNoLongerSentIsGivenUpForAnother) {
  sender_.send(40, kSize, 0.5);
  ASSERT_TRUE(sender_.tuner.times(kSize));
  EXPECT_EQ(sender_.send(kNextTrial, 4 * kSize, 0.5), 4 * kAbove);
  EXPECT_FALSE(sender_.tuner.times(kSize));
}

TEST_P(Tuning, InterruptedTrialDecidesNothingAndIsMadeAgain) {
  while (sender_.copied == 0) {
    sender_.send(1, kSize, 0.5);
  }
  sender_.tuner.interrupt();
  EXPECT_EQ(sender_.send(kOneTrial, kSize, 0.5), kLeast);
  EXPECT_EQ(sender_.send(kNextTrial, kSize, 0.5), kAbove);
}

TEST(Tuner, EndsATrialEarlyOnlyIfEveryCopyAloneCostsAsMuchAsARendezvous) {
  for (const int cheap : {-1, 0, 4}) {
    Sender sender(1);
    while (!sender.tuner.times_copies(kSize)) {
      sender.send(1, kSize, 1);
    }
    for (int copy = 0; sender.tuner.times_copies(kSize); ++copy) {
      ASSERT_LT(copy, 5);
      sender.tuner.note_copy(kSize, os::Duration(copy == cheap ? kSize / 2 : kSize));
    }
    EXPECT_EQ(sender.send(kOneTrial, kSize, 0.5), cheap < 0 ? kLeast : kAbove) << cheap;
  }
}

}  // namespace
}  // namespace adverb::protocol
