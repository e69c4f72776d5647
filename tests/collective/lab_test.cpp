// Collectives over the real libibverbs: two ranks in each of two guests.

#include <cstdlib>

#include "tests/collective/results.hpp"

namespace adverb::test {
namespace {

// The ranks are dealt out in turn, and meet as under a launcher. Each is a process by then.
Group join_guests(const Engine& engine, int local_rank) {
  const int guest = std::stoi(std::getenv("LAB_GUEST"));
  setenv("RANK", std::to_string((2 * local_rank) + guest).c_str(), 1);
  setenv("WORLD_SIZE", "4", 1);
  setenv("MASTER_ADDR", std::getenv(guest == 0 ? "LAB_ADDRESS" : "LAB_PEER_ADDRESS"), 1);
  setenv("MASTER_PORT", "7470", 1);
  return Group(engine, {.timeout = std::chrono::minutes(4)});
}

void on_guests(const char* transport, const std::function<void(const Group&)>& script) {
  const auto configure = [&](Config& config, int) {
    config.set("TRANSPORT", transport).set("DEVICE", "rxe0").set("TIMEOUT", "2min");
  };
  run({.size = 2, .configure = configure, .join = join_guests}, [&](Rank& rank) {
    script(rank.group);
    rank.group.barrier().wait();
  });
}

TEST(InTheLab, FourRanksGiveWhatAPlainLoopDoes) {
  on_guests("verbs", [](const Group& group) {
    check_every_collective(group, {0, 7, 16'385});
    for (int step = 1; step < 4; ++step) {
      EXPECT_EQ(group.endpoint((group.rank() + step) % 4).path().device, "rxe0:1");
    }
  });
}

TEST(InTheLab, HostsReduceInSharedMemoryFirst) {
  on_guests("auto", [](const Group& group) {
    EXPECT_EQ(group.info().hosts, 2U);
    EXPECT_EQ(group.info().local_size, 2U);
    EXPECT_EQ(group.info().local_rank, group.rank() / 2);
    for (const auto& [count, algorithm] :
         {std::pair(5U, "host-doubling"), {140'001U, "host-ring"}}) {
      const Trial::Buffers buffers({4, ADV_ALLREDUCE, count}, group.rank());
      EXPECT_STREQ(adv_algorithm_name(group.run(buffers.call).wait().value), algorithm);
      EXPECT_TRUE(buffers.check());
    }
    EXPECT_EQ(group.endpoint(group.rank() ^ 2).path().transport, "shm");
    EXPECT_EQ(group.endpoint(group.rank() ^ 1).path().transport, "verbs");
  });
}

}  // namespace
}  // namespace adverb::test
