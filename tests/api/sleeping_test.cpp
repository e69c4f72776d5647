// An idle engine sleeps, and a sleeping one wakes.
//
// WAKE_ROUNDS is the number of sleep-and-wake rounds, shared among the tests, and WAKE_SEED seeds
// their timing.

#include <poll.h>
#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <random>
#include <thread>

#include "tests/api/support.hpp"

namespace adverb::test {
namespace {

using namespace std::chrono_literals;

struct Way {
  std::string transport;
  Mode mode;
  bool by_descriptor;

  friend std::ostream& operator<<(std::ostream& out, const Way& way) {
    return out << way.transport << (way.mode == Mode::kThreaded ? "_threaded" : "_polled")
               << (way.by_descriptor ? "_descriptor" : "_wait");
  }
};

std::vector<Way> ways() {
  std::vector<Way> all;
  for (const std::string& transport : transports()) {
    for (const Mode mode : {Mode::kPolled, Mode::kThreaded}) {
      all.push_back({transport, mode, false});
      all.push_back({transport, mode, true});
    }
  }
  return all;
}

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

bool readable(const Engine& engine, int timeout_ms) {
  pollfd entry{.fd = engine.descriptor(), .events = POLLIN};
  return poll(&entry, 1, timeout_ms) == 1;
}

// The kernel's sleeps are too coarse to aim at a race.
void spin_for(std::chrono::nanoseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) {
  }
}

// A number that one thread raises and another waits for.
class Mark {
 public:
  void raise_to(std::uint64_t value) {
    const std::scoped_lock lock(mutex_);
    value_ = value;
    raised_.notify_all();
  }
  void await(std::uint64_t value) {
    std::unique_lock lock(mutex_);
    raised_.wait(lock, [&] { return value_ >= value; });
  }
  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  std::mutex mutex_;
  std::condition_variable raised_;
  std::atomic<std::uint64_t> value_ = 0;
};

// Both threads draw the same rounds from the same seed.
struct Round {
  Round(std::mt19937_64& random, bool sleeper_spins) {
    constexpr std::uint64_t kJitter = 60'000;  // Nanoseconds: more than a thread takes to wake.
    by_message = random() % 3 != 0;
    size = random() % 64 == 0 ? kLarge : sizeof(std::uint64_t);
    before_sleeping = std::chrono::nanoseconds(random() % kJitter);
    before_waking = std::chrono::nanoseconds(random() % kJitter);
    // A wait spins for up to a millisecond, so that is when it falls asleep.
    if (random() % (sleeper_spins ? 2 : 16) == 0) {
      before_waking += 900us + std::chrono::microseconds(random() % 200);
    }
  }

  bool by_message;
  std::size_t size;
  std::chrono::nanoseconds before_sleeping;
  std::chrono::nanoseconds before_waking;
};

class Sleeping : public testing::TestWithParam<Way> {
 protected:
  // With no time-out, which would hide a lost wake-up.
  template <class Done>
  void sleep_until(Done done) {
    while (!done()) {
      if (!GetParam().by_descriptor) {
        engine_.wait();
        continue;
      }
      if (engine_.arm()) {
        readable(engine_, -1);
      }
      if (GetParam().mode == Mode::kPolled) {
        engine_.progress();
      }
    }
  }

  // The sleeper learns of the end by a callback, so that it makes no progress just by looking.
  void receive(MutableBuffer data) {
    received_ = false;
    const auto note = [](const adv_result* result) {
      EXPECT_EQ(result->status, ADV_OK);
      *static_cast<std::atomic<bool>*>(result->user_data) = true;
    };
    if (connection_.near.recv(kTag, data, {.callback = note, .user_data = &received_}).detach()) {
      sleep_until([&] { return received_.load(); });
    }
  }

  Engine engine_ = make_engine(GetParam().transport, GetParam().mode);
  Engine far_engine_ = make_engine(GetParam().transport);
  Connection connection_{engine_, far_engine_};
  std::atomic<bool> received_ = false;
};
INSTANTIATE_TEST_SUITE_P(, Sleeping, testing::ValuesIn(ways()), testing::PrintToStringParamName());

TEST_P(Sleeping, AnIdleEngineIsNeverWoken) {
  const Bytes out = pattern(kLarge, 0);
  Bytes in(kLarge);
  std::jthread sleeper([&] {
    pthread_setname_np(pthread_self(), "adverb-sleeper");
    receive(in);
    receive({});
  });
  connection_.far.send(kTag, out).wait();
  // Two control threads and the sleeper, at least.
  const std::string before = activity(await_sleeping_threads(3));
  // The time to watch: it would catch a tick of one second.
  std::this_thread::sleep_for(1200ms);
  EXPECT_EQ(activity(adverb_threads()), before);
  connection_.far.send(kTag, {}).wait();
}

TEST_P(Sleeping, NoWakeUpIsLost) {
  const std::uint64_t total = from_environment("WAKE_ROUNDS", in_lab() ? 800 : 20'000);
  const std::uint64_t rounds = (total + ways().size() - 1) / ways().size();
  const std::uint64_t seed = from_environment("WAKE_SEED", 1);
  const auto play = [&](auto part) {
    return std::async(std::launch::async, [=] {
      std::mt19937_64 random(seed);
      std::vector<std::uint64_t> buffer(kLarge / sizeof(std::uint64_t));
      for (std::uint64_t number = 1; number <= rounds; ++number) {
        part(number, Round(random, !GetParam().by_descriptor), buffer.data());
      }
    });
  };
  Mark begun;
  std::atomic<std::uint64_t> woken = 0;

  auto sleeper = play([&](std::uint64_t number, const Round& round, std::uint64_t* buffer) {
    begun.raise_to(number);
    spin_for(round.before_sleeping);
    if (round.by_message) {
      receive({buffer, round.size});
      EXPECT_EQ(*buffer, number);
    } else {
      sleep_until([&] { return woken == number; });
    }
  });
  auto waker = play([&](std::uint64_t number, const Round& round, std::uint64_t* buffer) {
    begun.await(number);
    spin_for(round.before_waking);
    if (round.by_message) {
      *buffer = number;
      connection_.far.send(kTag, {buffer, round.size}).wait();
    } else {
      woken = number;
      engine_.wake();
    }
  });

  for (std::future<void>* side : {&waker, &sleeper}) {
    for (std::uint64_t seen = 0; side->wait_for(30s) != std::future_status::ready;) {
      if (std::exchange(seen, begun.value()) == seen) {
        ADD_FAILURE() << "round " << seen << " of seed " << seed << " never ended";
        std::abort();  // Nothing would end the threads.
      }
    }
    side->get();
  }
}

class Armed : public OnEachTransport {
 protected:
  void fall_asleep() {
    do {
      engine_.progress();
    } while (!engine_.arm() || readable(engine_, 0));
  }

  Engine engine_ = engine();
  Engine far_engine_ = engine();
  Connection connection_{engine_, far_engine_};
};
ON_EACH_TRANSPORT(Armed);

TEST_P(Armed, ACallThatEndsARequestMakesTheDescriptorReadable) {
  Request request = connection_.near.recv(kTag, {}, {.queue = true});
  fall_asleep();
  request.cancel();
  EXPECT_TRUE(readable(engine_, 0));
}

TEST_P(Armed, StaysArmedThroughACallThatLeavesNoWork) {
  Request request = connection_.near.recv(kTag, {});
  // The few frames that follow connecting may still come in between.
  int attempts_left = 20;
  do {
    ASSERT_GT(attempts_left--, 0);
    fall_asleep();
    EXPECT_FALSE(request.test());
  } while (readable(engine_, 100));
  connection_.far.send(kTag, {}).wait();
  EXPECT_TRUE(readable(engine_, 60'000));
}

}  // namespace
}  // namespace adverb::test
