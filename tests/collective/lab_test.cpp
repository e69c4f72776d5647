// Collectives over the real libibverbs, on Soft-RoCE.

#include "tests/collective/results.hpp"

namespace adverb::test {
namespace {

TEST(InTheLab, FourRanksGiveWhatAPlainLoopDoes) {
  const auto configure = [](Config& config, int) {
    config.set("TRANSPORT", "verbs").set("DEVICE", "rxe0").set("TIMEOUT", "2min");
  };
  run({.size = 4, .configure = configure}, [](Rank& rank) {
    check_every_collective(rank.group, {0, 7, 16'385});
    const Trial::Buffers buffers({4, ADV_ALLREDUCE, 140'001}, rank.me);
    EXPECT_STREQ(adv_algorithm_name(rank.group.run(buffers.call).wait().value), "ring");
    EXPECT_TRUE(buffers.check());
    EXPECT_EQ(rank.group.endpoint((rank.me + 1) % 4).path().device, "rxe0:1");
  });
}

}  // namespace
}  // namespace adverb::test
