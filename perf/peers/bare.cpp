// bare flag|direct|ring|socket latency|stream BYTES COUNT measures a mechanism with no library
// around it. It prints the median half round trip in microseconds, or the messages a second.

#include <chrono>
#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "mechanisms.hpp"

namespace adverb::bench {
namespace {

using Clock = std::chrono::steady_clock;

// As in a region: aligned for huge pages, and advised to use them. Each side touches its own.
Buffers allocate(std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  const std::size_t stride = (size + 127) / 128 * 128;
  const std::size_t needed = (2 * stride + kHugePage - 1) / kHugePage * kHugePage;
  std::size_t room = needed + kHugePage;
  void* memory = map(room, MAP_PRIVATE);
  auto* const first = static_cast<std::byte*>(std::align(kHugePage, needed, memory, room));
  madvise(first, needed, MADV_HUGEPAGE);
  return {.out = {first, size}, .in = {first + stride, size}};
}

template <class Way>
double ping_pong(Way& way, int side, std::uint64_t count) {
  std::vector<Clock::duration> trips(count);
  auto last = Clock::now();
  for (Clock::duration& trip : trips) {
    if (side == kServer) {
      way.receive();
      way.send();
      continue;
    }
    way.send();
    way.receive();
    const auto now = Clock::now();
    trip = now - std::exchange(last, now);
  }
  std::ranges::sort(trips);
  return std::chrono::duration<double, std::micro>(trips[count / 2]).count() / 2;
}

// The clock stops when the server has them all.
template <class Way>
double stream(Way& way, int side, std::uint64_t count, Counter& arrived) {
  const auto start = Clock::now();
  for (std::uint64_t number = 0; number < count; ++number) {
    side == kServer ? way.receive() : way.send();
  }
  side == kServer ? arrived.set(1) : static_cast<void>(arrived.await(1));
  return static_cast<double>(count) / std::chrono::duration<double>(Clock::now() - start).count();
}

template <class Way>
int measure(Way way, const Buffers& buffers, bool latency, std::uint64_t count) {
  struct Marks {
    std::array<Counter, 2> ready;
    std::array<Counter, 2> arrived;  // For the warm-up and the measurement.
  };
  auto& marks = shared<Marks>();
  return on_two_sides([&](int side) {
    // The runs' length is a prime, so that a misplaced chunk shows.
    for (std::size_t at = 0; at < buffers.out.size(); at += 251) {
      std::memset(&buffers.out[at], static_cast<int>(1 + (at % 255)),
                  std::min<std::size_t>(251, buffers.out.size() - at));
    }
    std::memset(buffers.in.data(), 0, buffers.in.size());
    way.start(side);
    marks.ready[side].set(1);
    marks.ready[1 - side].await(1);

    const auto run = [&](std::uint64_t times, Counter& arrived) {
      return latency ? ping_pong(way, side, times) : stream(way, side, times, arrived);
    };
    run(1 + (count / 8), marks.arrived[0]);
    const double figure = run(count, marks.arrived[1]);

    // The peer may still be reading this side's memory.
    marks.ready[side].set(2);
    marks.ready[1 - side].await(2);
    if (side == kClient) {
      std::cout << figure << '\n';
    } else if (std::memcmp(buffers.in.data(), buffers.out.data(), buffers.in.size()) != 0) {
      throw std::runtime_error("the data did not arrive whole");
    }
  });
}

int run(const std::vector<std::string>& words) {
  if (words.size() == 4 && (words[1] == "latency" || words[1] == "stream")) {
    const bool latency = words[1] == "latency";
    const std::size_t size = std::stoull(words[2]);
    const std::uint64_t count = std::stoull(words[3]);
    if (size == 0 || count == 0) {
      throw std::runtime_error("BYTES and COUNT must be above 0");
    }
    const Buffers buffers = allocate(size);
    if (words[0] == "flag" && latency && size <= Flag::kLargest) {
      return measure(Flag(buffers), buffers, latency, count);
    }
    if (words[0] == "direct") {
      return measure(Direct(buffers), buffers, latency, count);
    }
    if (words[0] == "ring") {
      return measure(Ring(buffers), buffers, latency, count);
    }
    if (words[0] == "socket") {
      return measure(Socket(buffers, latency), buffers, latency, count);
    }
  }
  std::cerr << "usage: bare direct|ring|socket latency|stream BYTES COUNT\n"
               "       bare flag latency BYTES COUNT, for up to 56 bytes\n";
  return 2;
}

}  // namespace
}  // namespace adverb::bench

int main(int argc, char** argv) try {
  return adverb::bench::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "bare: " << error.what() << '\n';
  return 1;
}
