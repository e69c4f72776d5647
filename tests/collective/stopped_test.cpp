// A stopped rank is not dead and holds nobody else up, and no message is lost in silence.

#include <csignal>
#include <fstream>
#include <thread>

#include "tests/collective/pair.hpp"

namespace adverb::test {
namespace {

using namespace std::chrono_literals;

// The last rank stops, and rank 0 runs `meanwhile` and resumes it.
void while_stopped(const Rank& rank, const std::function<void()>& meanwhile) {
  if (rank.me == rank.size - 1) {
    rank.board.set("pid", std::to_string(getpid()));
    raise(SIGSTOP);
  } else if (rank.me == 0) {
    const std::string pid = rank.board.get("pid");
    for (std::string status; status.find(") T ") == std::string::npos;) {
      std::this_thread::yield();
      std::getline(std::ifstream("/proc/" + pid + "/stat"), status);
    }
    EXPECT_NO_THROW(meanwhile());
    kill(std::stoi(pid), SIGCONT);
  }
}

TEST(Stopped, RankIsNotDeadBeforeItsFirstConnection) {
  const auto configure = [](Config& config, int) { config.set("TIMEOUT", "2s"); };
  run({.size = 2, .configure = configure}, [](Rank& rank) {
    Request barrier;
    while_stopped(rank, [&] {
      barrier = rank.group.barrier();
      EXPECT_EQ(barrier.try_wait(4s).status, Errc::timed_out);
    });
    (rank.me == 0 ? std::move(barrier) : rank.group.barrier()).wait();
  });
}

TEST(Stopped, RankHoldsUpNoTimeOutCancelOrDestroy) {
  const auto configure = [](Config& config, int) { config.set("TIMEOUT", "1h"); };
  for (const bool connected : {false, true}) {
    run({.size = 2, .configure = configure}, [&](Rank& rank) {
      if (connected) {
        rank.group.barrier().wait();
      }
      while_stopped(rank, [&] {
        std::vector<float> values(300'000);
        const std::array ranks{0, 1};
        const auto deadline = std::chrono::steady_clock::now() + 1min;
        // One wait of two seconds for each would take four minutes.
        for (int group = 0; group < 120; ++group) {
          std::ignore = rank.group.subset(ranks).barrier();
        }
        EXPECT_LT(std::chrono::steady_clock::now(), deadline);
        const Group hasty = rank.group.subset(ranks, {.timeout = 100ms});
        EXPECT_TRUE(fails(hasty.allreduce(values, Reduction::sum), Errc::stalled));
        std::ignore = rank.group.subset(ranks).recv(1, 0, values);
        std::ignore = rank.group.subset(ranks).send(1, 0, values);
        rank.group = {};
        rank.engine = Engine();
      });
    });
  }
}

TEST(Stopped, RankHoldsUpNoReceiveFromAnyRank) {
  run({.size = 3}, [](Rank& rank) {
    std::array<int, 4> values{};
    const auto recv = [&](int from, Tag tag, int place) {
      return rank.group.recv(from, tag, std::span(&values.at(place), 1));
    };
    const auto send = [&](Tag tag, int value) {
      rank.group.send(0, tag, std::span(&value, 1)).wait();
    };
    std::array<Request, 2> of_stopped;
    while_stopped(rank, [&] {
      of_stopped[0] = recv(2, 0, 0);
      EXPECT_EQ(recv(kAnyRank, 0, 1).wait(1min).value, 1);
      of_stopped[1] = recv(kAnyRank, 0, 2);
    });
    if (rank.me == 0) {
      of_stopped[0].wait();
      of_stopped[1].wait();
      recv(1, 5, 3).wait();
      EXPECT_EQ(values, (std::array{20, 10, 21, 15}));
    } else if (rank.me == 1) {
      send(5, 15);
      send(0, 10);
    } else {
      send(0, 20);
      send(0, 21);
    }
    rank.group.barrier().wait();
  });
}

TEST(Stopped, RankLeavesUndoneReceivesInOrder) {
  for (const bool still_awaited : {true, false}) {
    const Pair pair;
    const Engine idle;
    const std::array addresses{pair.addresses[0], pair.addresses[1], Group::address(idle)};
    const Group receiver(pair.engines[0], addresses);
    const Group sender(pair.engines[1], addresses);
    std::array<int, 4> values{};
    const auto recv = [&](int from, Tag tag, int place) {
      return receiver.recv(from, tag, std::span(&values.at(place), 1),
                           {.ignore = 1, .undoable = true});
    };
    Request of_idle = recv(2, 0, 0);
    Request last = recv(kAnyRank, 1, 0);
    for (int value = 0; value < 4; ++value) {
      pair.send(sender, 0, 2 + (value % 2), value);
    }
    pair.send(sender, 0, 1, 0);
    pair.finish(std::move(last));
    if (!still_awaited) {
      of_idle.cancel();
    }

    std::array undone{recv(1, 2, 0), recv(1, 2, 1), recv(1, 2, 2)};
    for (const int place : {0, 2, 1}) {
      undone.at(place).undo();
    }
    for (int place = 0; place < 4; ++place) {
      pair.finish(recv(place % 2 == 0 ? 1 : kAnyRank, 2, place));
    }
    EXPECT_EQ(values, (std::array{0, 1, 2, 3}));
  }
}

TEST(DroppedSends, ArriveIfTheyAreShortThoughGroupAndEngineGoNext) {
  constexpr int kMessages = 200;
  for (const bool connected : {false, true}) {
    run({.size = 2}, [&](Rank& rank) {
      if (connected) {
        rank.group.barrier().wait();
      }
      std::vector<int> values(15'000);
      for (int index = 0; index < kMessages; ++index) {
        const std::span message = std::span(values).first(index % 4 == 0 ? values.size() : 1);
        if (rank.me == 0) {
          std::ranges::fill(message, index);
          std::ignore = rank.group.send(1, 0, message);
        } else {
          rank.group.recv(0, 0, message).wait();
          ASSERT_EQ(message.back(), index);
        }
      }
    });
  }
}

TEST(DroppedSends, ArriveThoughTheReceiverIsOverItsBudget) {
  constexpr int kMessages = 400;  // 24 MB.
  run({.size = 2}, [](Rank& rank) {
    Group other = rank.group.subset(std::array{0, 1});
    std::vector<int> values(15'000);
    if (rank.me == 0) {
      other.send(1, 0, values).wait();
      for (int index = 0; index < kMessages; ++index) {
        values.back() = index;
        std::ignore = rank.group.send(1, 0, values);
      }
      rank.group.barrier().wait();
      // The notice that this sends is the engine's last.
      other = {};
      rank.board.set("leaving");
    } else {
      rank.group.barrier().wait();
      rank.board.get("leaving");
      for (int index = 0; index < kMessages; ++index) {
        rank.group.recv(0, 0, values).wait();
        ASSERT_EQ(values.back(), index);
      }
    }
  });
}

TEST(DroppedSends, ArriveThoughTheReceiverMakesNoProgressUntilTheSenderIsGone) {
  for (const bool receives_first : {false, true}) {
    for (const bool lower_sends : {false, true}) {
      Pair pair;
      // An address starts with its engine's id, and the lower id chooses the connection.
      const int sender = (pair.addresses[0] < pair.addresses[1]) == lower_sends ? 0 : 1;
      const Group group = pair.group(1 - sender);
      std::array value{0};
      Request receive = receives_first ? group.recv(sender, 0, value) : Request();
      const std::array sent{7};
      std::ignore = pair.group(sender).send(1 - sender, 0, sent);
      pair.engines.at(sender) = Engine();
      (receives_first ? std::move(receive) : group.recv(sender, 0, value)).wait();
      EXPECT_EQ(value[0], 7);
    }
  }
}

TEST(DroppedSends, FailTheNextFlushIfTheyAreCancelled) {
  const Pair pair;
  const Group sender = pair.group(0);
  const std::vector<char> data(1 << 20);
  std::ignore = sender.send(1, 0, data);
  pair.send(sender, 1, 1, 1);
  Request flush = sender.endpoint(1).flush();
  pair.serve(flush);
  EXPECT_TRUE(fails(std::move(flush), Errc::cancelled, {"destroyed"}));
}

}  // namespace
}  // namespace adverb::test
