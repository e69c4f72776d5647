// Paths, counters and the log. A fallback is never secret.
#include <glob.h>

#include <mutex>

#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

testing::AssertionResult mentions(const std::string& text, const std::string& word) {
  return testing::AssertionResult(text.find(word) != std::string::npos) << '"' << text << '"';
}

bool on_tcp_without_a_card() {
  glob_t found{};
  const bool none = glob("/sys/class/infiniband/*", 0, nullptr, &found) == GLOB_NOMATCH;
  globfree(&found);
  return none && target().transport == "tcp";
}

CASE(Path, DescribesTheLink) {
  run_both([](Side& side) {
    const Path path = side.peer.path();
    EXPECT_TRUE(path.description.starts_with(target().transport)) << path;
    EXPECT_FALSE(path.device.empty());
    EXPECT_TRUE(mentions(path.description, path.device));
    EXPECT_TRUE(mentions(path.device, side.config().get("DEVICE")) || !target().verbs()) << path;
    EXPECT_TRUE(mentions(path.peer, target().lab() ? "10.77.0." : "127.0.0.1:"));
    if (!target().zero_copy) {
      EXPECT_TRUE(mentions(path.description + path.why, "CROSS_MEMORY"));
    }
  });
}

CASE_IF(Path, DemandingVerbsWithoutADeviceIsAnError, on_tcp_without_a_card()) {
  run_both([](Side& side) {
    checked(setenv("ADVERB_TRANSPORT", "verbs", 1), "setenv");
    const Engine engine{Config()};
    const Listener listener = engine.listen(Side::host() + ":0");
    EndpointRequest accepting = listener.accept();
    for (const Result& result :
         {engine.connect(listener.address()).try_wait(), accepting.try_wait()}) {
      EXPECT_EQ(result.status, Errc::no_transport);
      EXPECT_TRUE(mentions(result.error, "verbs"));
    }
    exchange(side.peer, 1, 8);
  });
}

CASE_IF(Path, AutoFallsBackAndSaysWhyEachBetterLinkWasRefused, on_tcp_without_a_card()) {
  run_both([](Side& side) {
    // Side 0 permits only TCP, which is all that keeps one host from using shared memory.
    const Engine engine(Config{{"TRANSPORT", side.index() == 0 ? "tcp" : "auto"}});
    const Endpoint peer = side.connect(engine);
    if (side.index() == 1) {
      EXPECT_TRUE(mentions(peer.path().why, "shm"));
      EXPECT_TRUE(mentions(peer.path().why, "verbs"));
    }
    exchange(peer, 1, 8);
    side.sync();
  });
}

CASE_IF(Path, AutoChoosesTheBestLink, target().transport == "shm" || !target().one_host()) {
  run_both({.settings = {{"TRANSPORT", "auto"}}}, [](Side& side) { exchange(side.peer, 1, 8); });
}

CASE(Counters, CountMessagesAndBytesByProtocol) {
  run_both([](Side& side) {
    const std::string way = side.index() == 0 ? "sent" : "received";
    std::map<std::string, std::uint64_t> expected;
    for (int round = 0; round < 2; ++round) {
      (side.index() == 0 ? send_each_size : receive_each_size)(side);
      for (const std::size_t size : side.sizes()) {
        expected[way + "_messages." + side.protocol_for(size)] += 1;
        expected[way + "_bytes." + side.protocol_for(size)] += size;
      }
    }
    std::map<std::string, std::uint64_t> counted = side.peer.counters();
    EXPECT_GE(counted.at("frames_" + way), 6U);
    if (target().zero_copy) {
      EXPECT_EQ(counted.at("fallbacks"), 0U);
    }
    std::erase_if(counted, [](const auto& entry) {
      return entry.second == 0 || entry.first.find('.') == std::string::npos;
    });
    EXPECT_EQ(counted, expected);
  });
}

/// What an engine logs at `level` while it connects, works and ends.
std::multimap<int, std::string> logged(Side& side, int level) {
  struct Journal {
    std::mutex mutex;
    std::multimap<int, std::string> lines;
  } journal;
  Config config = side.config();
  config.set_log(
      level,
      [](void* user_data, std::int32_t severity, const char* message) {
        auto& into = *static_cast<Journal*>(user_data);
        const std::scoped_lock lock(into.mutex);
        into.lines.emplace(severity, message);
      },
      &journal);
  {
    const Engine engine(config);
    const Endpoint peer = side.connect(engine);
    exchange(peer, 1, 8);
    side.sync();
  }
  return journal.lines;
}

CASE(Log, CallbackHearsOfConnectionsAtItsLevelOnly) {
  run_both([](Side& side) {
    std::string text;
    for (const auto& [level, line] : logged(side, ADV_LOG_INFO)) {
      EXPECT_GE(level, ADV_LOG_ERROR);
      EXPECT_LE(level, ADV_LOG_INFO);
      text += line;
    }
    EXPECT_TRUE(mentions(text, side.peer.path().description));
    EXPECT_EQ(logged(side, ADV_LOG_ERROR), (std::multimap<int, std::string>{}));
  });
}

}  // namespace
}  // namespace adverb::conformance
