// The ways to learn that an operation has ended.
#include <set>
#include <thread>

#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

void send_each_size_after_sync(Side& side) {
  side.sync();
  send_each_size(side);
}

CASE(Queue, ReportsEachPendingOperationOnce) {
  run_both([](Side& side) {
    const std::vector<std::size_t> sizes = side.sizes();
    std::vector<Incoming> incoming;
    std::vector<Outgoing> outgoing;
    // Each operation's user data points to the size that its result must have.
    std::vector<std::size_t> marks(4 * sizes.size());
    std::set<void*> pending;
    const auto post = [&](auto& operations, std::size_t index) {
      marks[index] = sizes[index / 2 % sizes.size()];
      const Options options{.queue = true, .user_data = &marks[index]};
      if (operations.emplace_back(side.peer, 1, marks[index], options).request.detach()) {
        pending.insert(options.user_data);
      }
    };
    for (std::size_t index = 0; index < marks.size(); index += 2) {
      post(incoming, index);
      post(outgoing, index + 1);
    }
    ASSERT_FALSE(pending.empty());
    std::array<adv_result, 3> results{};
    while (!pending.empty()) {
      side.engine.wait();
      for (const adv_result& result : side.engine.poll(results)) {
        ASSERT_EQ(pending.erase(result.user_data), 1U);
        EXPECT_EQ(result.status, ADV_OK);
        EXPECT_EQ(result.size, *static_cast<std::size_t*>(result.user_data));
      }
    }
    side.sync_idle();
    EXPECT_TRUE(side.engine.poll(results).empty());
    for (Incoming& message : incoming) {
      EXPECT_TRUE(has_pattern(message.buffer.view(), 1));
    }
  });
}

CASE(Queue, CarriesErrorsWithTheirText) {
  run(
      [](Side& side) {
        side.sync();
        send(side.peer, 1, 8);
      },
      [](Side& side) {
        ASSERT_TRUE(side.peer.recv(1, {}, {.queue = true}).detach());
        side.sync_idle();
        std::array<adv_result, 1> results{};
        side.progress_until([&] { return !side.engine.poll(results).empty(); });
        EXPECT_EQ(results[0].status, ADV_ERR_TRUNCATED);
        EXPECT_EQ(results[0].size, 8U);
        EXPECT_NE(results[0].error, nullptr);
      });
}

using Handler = std::function<void(const Result&)>;

Options calling(Handler& handler) {
  return {.callback =
              [](const adv_result* result) {
                (*static_cast<Handler*>(result->user_data))(Result(*result));
              },
          .user_data = &handler};
}

CASE(Callback, MayPostTheNextOperation) {
  const std::size_t rounds = scaled(300, 30);
  run(
      [=](Side& side) {
        side.sync();
        for (Tag tag = 0; tag < rounds; ++tag) {
          exchange(side.peer, tag, 8);
        }
      },
      [=](Side& side) {
        std::vector<Bytes> buffers(rounds, Bytes(8));
        Tag next = 0;
        Handler echo = [&](const Result& result) {
          EXPECT_EQ(result.tag, next++);
          // The next message is sent only after this echo, so its receive stays pending.
          if (next < rounds) {
            EXPECT_TRUE(side.peer.recv(next, buffers[next], calling(echo)).detach());
          }
          side.peer.send(result.tag, buffers[result.tag]).detach();
        };
        side.peer.recv(0, buffers[0], calling(echo)).detach();
        side.sync();
        side.progress_until([&] { return next == rounds; });
        side.peer.flush().wait();
      });
}

CASE(Callback, MayNotWaitOrProgress) {
  run_both([](Side& side) {
    Request other = side.peer.recv(2, {});
    int calls = 0;
    Handler handler = [&](const Result& /*result*/) {
      ++calls;
      EXPECT_EQ(other.try_wait().status, Errc::invalid_argument);
      EXPECT_EQ(adv_engine_progress(side.engine.handle()), ADV_ERR_INVALID_ARGUMENT);
      EXPECT_EQ(adv_engine_wait(side.engine.handle(), -1), ADV_ERR_INVALID_ARGUMENT);
    };
    side.peer.recv(1, {}, calling(handler)).detach();
    side.sync_idle();
    side.peer.send(1, {}).wait();
    side.progress_until([&] { return calls > 0; });
    side.sync();
    side.peer.send(2, {}).wait();
    other.wait();
    EXPECT_EQ(calls, 1);
  });
}

CASE(Callback, MayDestroyItsEndpointAndHearsOfEveryEndOnce) {
  run(
      [](Side& side) {
        std::map<Errc, int> ends;
        Handler handler = [&](const Result& result) {
          ++ends[result.status];
          side.peer = {};
        };
        for (Tag tag = 1; tag <= 3; ++tag) {
          side.peer.recv(tag, {}, calling(handler)).detach();
        }
        side.sync();
        side.progress_until([&] { return ends[Errc::closed] >= 2; });
        side.sync();
        EXPECT_EQ(ends, (std::map<Errc, int>{{Errc::ok, 1}, {Errc::closed, 2}}));
      },
      [](Side& side) {
        side.sync();
        side.peer.send(1, {}).wait();
        EXPECT_TRUE(ends_with(side.peer.recv(1, {}), Errc::closed));
        side.sync();
      });
}

/// Leaves the engine armed, with its descriptor not readable.
void fall_asleep(const Engine& engine) {
  while (engine.progress() || !engine.arm() || readable(engine.descriptor(), 0)) {
  }
}

/// Waits as an event loop does. A lost wake-up hangs it.
void wait_by_poll(const Engine& engine, Request& request) {
  while (!request.test()) {
    if (engine.arm()) {
      EXPECT_TRUE(readable(engine.descriptor(), -1));
    }
  }
}

CASE(Descriptor, WakesAnEventLoopForEveryProtocol) {
  run_both([](Side& side) {
    const std::vector<std::size_t> sizes = side.sizes();
    for (Tag tag = 0; tag < scaled(150, 15); ++tag) {
      const std::size_t size = sizes[tag % sizes.size()];
      Outgoing outgoing(side.peer, tag, size);
      Incoming incoming(side.peer, tag, size);
      wait_by_poll(side.engine, incoming.request);
      wait_by_poll(side.engine, outgoing.request);
      incoming.check();
    }
  });
}

CASE(Descriptor, BecomesReadableForAMessageAndForADeath) {
  run(
      [](Side& side) {
        for (const Errc expected : {Errc::ok, Errc::peer_lost}) {
          Incoming incoming(side.peer, 1, 8);
          fall_asleep(side.engine);
          side.sync_idle();
          EXPECT_TRUE(readable(side.engine.descriptor(), -1));
          wait_by_poll(side.engine, incoming.request);
          EXPECT_TRUE(ends_with(incoming.request, expected));
        }
      },
      [](Side& side) {
        side.sync();
        send(side.peer, 1, 8);
        side.sync();
        side.die();
      });
}

CASE(Wake, EndsTheCurrentOrTheNextWait) {
  run_both([](Side& side) {
    while (side.engine.wait(std::chrono::milliseconds(1))) {
    }
    side.engine.wake();
    EXPECT_TRUE(side.engine.wait());
    for (std::size_t round = 0; round < scaled(50, 5); ++round) {
      const std::jthread waker([&] { side.engine.wake(); });
      EXPECT_TRUE(side.engine.wait());
    }
    fall_asleep(side.engine);
    const std::jthread waker([&] { side.engine.wake(); });
    EXPECT_TRUE(readable(side.engine.descriptor(), -1));
  });
}

const Setup kThreaded{.mode = Mode::kThreaded};

CASE(Threaded, EngineProgressesByItself) {
  run(
      kThreaded,
      [](Side& side) {
        send_each_size_after_sync(side);
        side.peer.flush().wait();
        side.sync();
      },
      [](Side& side) {
        std::atomic<std::size_t> ended = 0;
        Handler handler = [&](const Result& result) {
          EXPECT_TRUE(result);
          ++ended;
        };
        std::vector<Incoming> incoming;
        for (const std::size_t size : side.sizes()) {
          incoming.emplace_back(side.peer, size, size, calling(handler));
        }
        side.sync_idle();
        side.sync_idle();
        while (ended < incoming.size()) {
          std::this_thread::yield();
        }
        for (Incoming& message : incoming) {
          message.check();
        }
      });
}

CASE(Threaded, SeveralThreadsShareAnEndpoint) {
  run_both(kThreaded, [](Side& side) {
    const std::vector<std::size_t> sizes = side.sizes();
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (Tag caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&, caller] {
        for (std::size_t round = 0; round < scaled(45, 6); ++round) {
          const Incoming dropped(side.peer, caller, 8, {.channel = 1});
          EXPECT_NO_THROW(exchange(side.peer, caller, sizes[(caller + round) % sizes.size()]));
        }
      });
    }
  });
}

CASE(Threaded, OneThreadCanEndWhatAnotherWaitsFor) {
  run_both(kThreaded, [](Side& side) {
    Incoming incoming(side.peer, 1, 8);
    std::jthread waiter([&] { EXPECT_TRUE(ends_with(incoming.request, Errc::closed)); });
    exchange(side.peer, 2, side.large());
    side.sync();
    side.peer = {};
  });
}

}  // namespace
}  // namespace adverb::conformance
