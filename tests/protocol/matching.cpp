// The index of unmatched messages, against a plain walk.

#include <gtest/gtest.h>

#include "tests/protocol/world.hpp"

namespace adverb::simulation {
namespace {

using protocol::Inbox;
using protocol::Unmatched;

void match_at_random(std::uint64_t seed) {
  Dice dice(seed);
  protocol::Matcher matcher(seed);
  std::array<Inbox, 2> inboxes{Inbox(nullptr), Inbox(nullptr)};
  std::vector<Unmatched*> oldest_first;
  // More masks than there can be views, or few enough for each to keep its own.
  const std::uint64_t masks = dice.among({2, 40});
  for (int step = 0; step < 5000; ++step) {
    Inbox& inbox = inboxes.at(dice.below(inboxes.size()));
    const std::uint64_t channel = dice.below(3);
    const std::uint64_t tag = dice.below(256);
    if (dice.percent(step / 500 % 2 == 0 ? 70 : 5)) {
      oldest_first.push_back(&matcher.hold(inbox, channel, tag, 0));
      continue;
    }
    const std::uint64_t ignore = dice.below(masks) * 7;
    const protocol::Selector wanted{dice.percent(50) ? &inbox : nullptr, channel, tag & ~ignore,
                                    ignore};
    const auto expected = std::ranges::find_if(oldest_first, [&](const Unmatched* message) {
      return (wanted.source == nullptr || wanted.source == message->inbox) &&
             message->channel == channel && (message->tag & ~ignore) == wanted.tag;
    });
    Unmatched* const found = matcher.find_message(wanted);
    ASSERT_EQ(found, expected != oldest_first.end() ? *expected : nullptr) << "seed " << seed;
    if (found != nullptr && dice.percent(5)) {
      matcher.claim(*found);
      matcher.restore(*found);
    } else if (found != nullptr) {
      matcher.drop(*found);
      oldest_first.erase(expected);
    }
  }
  for (Unmatched* const message : oldest_first) {
    matcher.drop(*message);
  }
}

TEST(Matching, ReceiveFindsTheOldestMessageThatItSelects) {
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    match_at_random(seed);
  }
}

}  // namespace
}  // namespace adverb::simulation
