// What nobody can receive or name any more is freed, and nothing else is.

#include <malloc.h>

#include <random>

#include "tests/collective/pair.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// NOLINTNEXTLINE(readability-identifier-naming): the sanitizers' name.
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace adverb::test {
namespace {

std::int64_t heap_bytes() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

// Of the heap, over `rounds` rounds that follow `warm_up` others.
std::int64_t growth(int warm_up, int rounds, const std::function<void(int)>& round) {
  std::int64_t before = 0;
  for (int index = 0; index < warm_up + rounds; ++index) {
    before = index == warm_up ? heap_bytes() : before;
    round(index);
  }
  return heap_bytes() - before;
}

TEST(Leftovers, MessagesForADestroyedGroupAreDeclinedWheneverTheyArrive) {
  const Pair pair;
  const std::vector<char> data(1 << 20);
  const auto round = [&](int index) {
    const std::string name = index % 2 == 0 ? "" : "step " + std::to_string(index);
    const Group sender = pair.group(0, name);
    Group receiver = pair.group(1, name);
    if (index % 3 == 0) {
      pair.finish(sender.send(1, 0, std::span(data).first(100)));
      pair.finish(sender.endpoint(1).flush());
    }
    receiver = {};
    for (const std::size_t size : {0, 8, 60'000, 1 << 20}) {
      pair.finish(sender.send(1, 0, std::span(data).first(size)));
    }
    pair.finish(sender.endpoint(1).flush());
  };
  EXPECT_LT(growth(100, 300, round), 1 << 20);
}

TEST(Leftovers, AGroupIsKnownToBeDestroyedLongAfterwards) {
  const Pair pair;
  const Group first = pair.group(0, "epoch 0");
  for (int epoch = 0; epoch < 20'000; ++epoch) {
    std::ignore = pair.group(1, "epoch " + std::to_string(epoch));
  }
  const std::vector<char> data(1 << 20);
  pair.finish(first.send(1, 0, data));
}

TEST(Leftovers, NamesOfDestroyedGroupsTakeNoMemory) {
  const Pair pair;
  const auto numbered = [&](int index) {
    const std::string name = "batch " + std::to_string(index) + " of many";
    std::array value{index};
    const Group sender = pair.group(0, name);
    pair.finish(sender.send(1, 0, value));
    pair.finish(pair.group(1, name).recv(0, 0, value));
  };
  EXPECT_LT(growth(2'000, 10'000, numbered), 10'000 * 8);

  std::mt19937_64 random(1);
  const auto irregular = [&](int) { std::ignore = pair.group(0, std::to_string(random())); };
  // The ledger has equally many names left to pack at the start and the end.
  EXPECT_LT(growth(16'384, 16'384, irregular), 16'384 * 8);
}

TEST(Leftovers, AReusedNameGivesAnotherGroup) {
  const Pair pair;
  const std::array<std::string, 6> names{"a1", "a2", "a01", "a3", "a2", "a1"};
  for (int index = 0; index < std::ssize(names); ++index) {
    pair.send(pair.group(0, names[index]), 1, 0, index);
  }
  // The receiver makes them in another order, which keeps only that of each name.
  for (const int index : {3, 2, 1, 4, 0, 5}) {
    std::array value{-1};
    pair.finish(pair.group(1, names[index]).recv(0, 0, value));
    EXPECT_EQ(value[0], index);
  }
}

TEST(Leftovers, NamesThatDifferInTheHighBitsOfANumberAreOtherGroups) {
  const Pair pair;
  const auto name = [](std::uint64_t shard) { return "shard " + std::to_string(shard << 40); };
  for (const int shard : {1, 2}) {
    pair.send(pair.group(0, name(shard)), 1, 0, shard);
  }
  for (const int shard : {2, 1}) {
    std::array value{-1};
    pair.finish(pair.group(1, name(shard)).recv(0, 0, value));
    ASSERT_EQ(value[0], shard);
  }
}

TEST(Leftovers, ANameIsCountedHoweverManyOthersFollow) {
  const Pair pair;
  // Each is used once, a few times, or more often than a byte can count.
  const std::array<std::pair<std::string, int>, 4> uses{
      {{"once", 1}, {"part 1", 3}, {"part 2", 3}, {"often", 300}}};
  std::mt19937_64 random(1);
  int sent = 0;
  for (int round = 0; round < 3; ++round) {
    for (const auto& [name, count] : uses) {
      for (int use = 0; use < count; ++use) {
        pair.send(pair.group(0, name), 1, 0, ++sent);
        std::array value{-1};
        pair.finish(pair.group(1, name).recv(0, 0, value));
        ASSERT_EQ(value[0], sent);
      }
    }
    for (int other = 0; other < 17'000; ++other) {
      std::ignore = pair.group(0, std::to_string(random()));
    }
  }
}

TEST(Leftovers, ADestroyedGroupDeclinesMessagesWhileItsOwnArePending) {
  const std::vector<char> data(1 << 20);
  for (const bool connected : {false, true}) {
    const Pair pair;
    std::array groups{pair.group(0), pair.group(1)};
    if (connected) {
      pair.send(groups[0], 1, 0, 0);
      pair.send(groups[1], 0, 0, 0);
    }
    std::array value{-1};
    Request receive = groups[0].recv(1, 2, value);
    std::array sends{groups[0].send(1, 1, data), groups[1].send(0, 1, data)};
    groups[0] = {};
    pair.finish(std::move(sends[1]));

    sends[1] = groups[1].send(0, 1, data);
    pair.send(groups[1], 0, 2, 7);
    groups[1] = {};
    for (Request& send : sends) {
      pair.finish(std::move(send));
    }
    pair.finish(std::move(receive));
    EXPECT_EQ(value[0], 7);
  }
}

TEST(Leftovers, AnExitedRanksMessagesWaitForTheirGroup) {
  Pair pair;
  const Group world = pair.group(1, "world");
  pair.send(pair.group(0, "later"), 1, 0, 7);
  pair.send(pair.group(0, "world"), 1, 0, 6);
  std::array value{0};
  pair.finish(world.recv(0, 0, value));
  pair.engines[0] = Engine();
  EXPECT_TRUE(fails(world.recv(0, 0, value), Errc::peer_lost));

  EXPECT_TRUE(fails(pair.group(1, "other").recv(0, 0, value), Errc::peer_lost));
  pair.group(1, "later").recv(0, 0, value).wait();
  EXPECT_EQ(value[0], 7);
}

TEST(Leftovers, ThoseOfDeadRanksGoWithTheirGroups) {
  Pair pair;
  const std::vector<char> data(50'000);
  const auto round = [&](int index) {
    Group receiver = pair.group(1);
    pair.finish(pair.group(0).send(1, 0, data));
    if (index % 2 == 0) {
      receiver = {};
    }
    pair.replace_engine(0);
    pair.engines[1].progress();
    if (index % 2 != 0) {
      EXPECT_TRUE(fails(receiver.recv(0, 1, std::span<char>()), Errc::peer_lost));
    }
  };
  constexpr int kRounds = 100;
  EXPECT_LT(growth(10, kRounds, round), kRounds * std::ssize(data) / 4);
}

TEST(Leftovers, FailuresOfGroupsThatARankNeverMakesTakeBoundedMemory) {
  const Pair pair;
  const Group world = pair.group(0, "world");
  pair.send(world, 1, 0, 0);
  const auto round = [&](int) {
    const Group group = pair.group(0);
    Request barrier = group.barrier();
    barrier.cancel();
    pair.serve(barrier);
    EXPECT_TRUE(fails(std::move(barrier), Errc::cancelled));
    pair.finish(world.endpoint(1).flush());
  };
  EXPECT_LT(growth(2'048, 4'096, round), 4'096 * 32);
}

}  // namespace
}  // namespace adverb::test
