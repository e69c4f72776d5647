// Link::send_short, up to the limits of the queues. The model fails a test that passes one.
#include <cstring>

#include "tests/verbs/rig.hpp"

namespace adverb::link::test {
namespace {

using Words = std::array<std::uint64_t, 3>;

Bytes frame_of(std::size_t number) {
  return pattern(sizeof(Words) + (number % (kShortBody + 1)), number);
}

void send_short(End& end) {
  const Bytes frame = frame_of(end.sent++);
  const auto body = std::span(frame).subspan(sizeof(Words));
  Words words{};
  std::memcpy(words.data(), frame.data(), sizeof words);
  EXPECT_EQ(end.link->send_short(words[0], words[1], words[2], body.data(), body.size()), ADV_OK);
}

// Sends without polling for as long as the link offers to. Returns how many it took.
std::size_t fill_with_short(End& end) {
  constexpr std::size_t kBeyondAnyQueue = 200;
  std::size_t count = 0;
  for (; end.link->takes_short() && count < kBeyondAnyQueue; ++count) {
    send_short(end);
  }
  return count;
}

void expect_all(Rig& rig, const Pair& pair) {
  rig.until("the frames", [&] { return pair.b.frames.size() == pair.a.sent; });
  for (std::size_t number = 0; number < pair.a.sent; ++number) {
    ASSERT_EQ(pair.b.frames[number], frame_of(number));
  }
  rig.until("draining", [&] { return pair.a.link->drained(); });
}

TEST(ShortFrames, GoInlineUntilTheSendQueueIsFullAndAgainAfterwards) {
  constexpr std::size_t kDepth = 64;
  for (model::Profile profile : {model::infiniband(), model::roce(), model::iwarp()}) {
    profile.srq = true;
    Rig rig(profile);
    const Pair pair = rig.open();
    for (int round = 0; round < 3; ++round) {
      rig.flush(pair.a);
      const std::uint64_t before = rig.fabric.counters(0).inline_sends;
      rig.fabric.pause(1);
      const std::size_t taken = fill_with_short(pair.a);
      // iWARP keeps a slot for a receipt.
      EXPECT_EQ(taken, profile.kind == model::Kind::iwarp ? kDepth - 1 : kDepth);
      EXPECT_FALSE(pair.a.try_queue(frame_of(0)));
      EXPECT_FALSE(pair.a.link->drained());
      rig.fabric.resume(1);
      expect_all(rig, pair);
      EXPECT_EQ(rig.fabric.counters(0).inline_sends - before, taken);
    }
  }
}

TEST(ShortFrames, LinksThatAllOfferedOneDoNotOverrunTheirCompletionQueue) {
  model::Profile profile = model::infiniband();
  profile.max_cqe = 160;
  Rig rig(profile);
  std::vector<Pair> pairs;
  while (pairs.size() < 8) {
    pairs.push_back(rig.open());
    rig.flush(pairs.back().a);
  }
  std::size_t taken = 0;
  for (const Pair& pair : pairs) {
    ASSERT_TRUE(pair.a.link->takes_short());
    taken += fill_with_short(pair.a);
  }
  EXPECT_LE(taken, (profile.max_cqe / 4) + pairs.size());
  for (const Pair& pair : pairs) {
    expect_all(rig, pair);
  }
}

TEST(ShortFrames, AreOfferedOnlyIfTheLongestFitsInline) {
  for (const std::uint32_t max_inline : {0U, 48U, 64U}) {
    model::Profile profile = model::infiniband();
    profile.max_inline = max_inline;
    Rig rig(profile);
    const Pair pair = rig.open();
    rig.flush(pair.a);
    EXPECT_EQ(fill_with_short(pair.a) != 0, max_inline >= sizeof(Words) + kShortBody) << max_inline;
    expect_all(rig, pair);
  }
}

TEST(ShortFrames, RefusedOneBreaksTheLink) {
  Rig rig;
  const Pair pair = rig.open();
  rig.flush(pair.a);
  rig.fabric.fail_next("ibv_post_send", ENOMEM);
  EXPECT_EQ(fill_with_short(pair.a), 1U);
  EXPECT_FALSE(pair.a.link->drained());
  EXPECT_NE(Rig::failure_of(pair.a).message().find("cannot post a send"), std::string::npos);
}

}  // namespace
}  // namespace adverb::link::test
