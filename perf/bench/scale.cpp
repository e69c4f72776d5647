// scale peers|receives COUNT PAIRS prints a line for each of some alternating pairs: the 8-byte
// latency in microseconds of an engine that has COUNT idle peers or pending receives, and of one
// that has none.
// scale connect COUNT prints the milliseconds that COUNT peers take to connect and be answered.

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <string>

#include "crowd.hpp"

namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kLoopback = "127.0.0.1:0";
// Short, so that both halves of a pair find the machine in one state.
constexpr std::chrono::milliseconds kTurn{100};
// Timed together, so that reading the clock does not count.
constexpr int kBatch = 16;
// Messages count their tags up from 0, so that each meets other pending receives in the hash table.
constexpr adverb::Tag kFirstIdleTag = adverb::Tag{1} << 40;

struct Subject {
  // The median half round trip.
  double latency() const {
    auto echo = std::async(std::launch::async, [&] {
      std::uint64_t more = 1;
      for (adverb::Tag tag = 0; more != 0; ++tag) {
        far.recv(tag, {&more, sizeof more}).wait();
        far.send(tag, {&more, sizeof more}).wait();
      }
    });
    adverb::Tag tag = 0;
    const auto round_trip = [&](std::uint64_t more) {
      near.send(tag, {&more, sizeof more}).wait();
      near.recv(tag++, {&more, sizeof more}).wait();
    };
    std::vector<double> times;
    for (const auto end = Clock::now() + kTurn; Clock::now() < end;) {
      const auto start = Clock::now();
      for (int i = 0; i < kBatch; ++i) {
        round_trip(1);
      }
      times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    round_trip(0);
    echo.get();
    std::ranges::sort(times);
    return times[times.size() / 2] / (2 * kBatch);
  }

  adverb::Engine centre{adverb::Config()};
  adverb::Engine partner{adverb::Config()};
  adverb::Listener listener = centre.listen(kLoopback);
  adverb::Endpoint far = partner.connect(listener.address()).wait();
  adverb::Endpoint near = listener.accept().wait();
};

void compare(const Subject& loaded, int pairs) {
  const Subject bare;
  loaded.latency();
  bare.latency();
  for (int pair = 0; pair < pairs; ++pair) {
    const double early = pair % 2 == 0 ? loaded.latency() : 0;
    const double without = bare.latency();
    std::cout << (pair % 2 == 0 ? early : loaded.latency()) << ' ' << without << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string work = words.empty() ? "" : words[0];
  if (words.size() != (work == "peers" || work == "receives" ? 3 : 2) ||
      (words.size() == 2 && work != "connect")) {
    throw std::invalid_argument("usage: scale peers|receives COUNT PAIRS, or scale connect COUNT");
  }
  const std::size_t count = std::stoul(words[1]);
  adverb::bench::allow_all_descriptors();
  const Subject subject;
  const adverb::Engine outside;
  if (work == "peers") {
    const adverb::bench::Crowd crowd(subject.centre, subject.listener, outside, count);
    compare(subject, std::stoi(words[2]));
  } else if (work == "receives") {
    std::vector<adverb::Request> pending;
    while (pending.size() < count) {
      pending.push_back(subject.near.recv(kFirstIdleTag + pending.size(), {}));
    }
    compare(subject, std::stoi(words[2]));
  } else {
    // What an engine sets up once would flatter the larger crowd.
    const adverb::bench::Crowd first(subject.centre, subject.listener, outside, 1);
    const auto start = Clock::now();
    const adverb::bench::Crowd crowd(subject.centre, subject.listener, outside, count);
    std::cout << std::chrono::duration<double, std::milli>(Clock::now() - start).count() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "scale: " << error.what() << '\n';
  return 1;
}
