// Moves 64 MiB of a GPU's memory between two processes, by IPC and by staging, each time beside the
// driver's own copy. See docs/measuring.md.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <string_view>
#include <thread>
#include <vector>

#include "adverb/adverb.hpp"
#include "perf/gpu.hpp"
#include "perf/pattern.hpp"
#include "perf/peers/two_sides.hpp"

namespace adverb::bench {
namespace {

using namespace std::chrono_literals;
// On Linux all processes share it.
using Clock = std::chrono::steady_clock;
using perf::Gpu;

constexpr std::size_t kSize = 64 << 20;
constexpr Tag kDataTag = 0;
constexpr Tag kTalkTag = 1;
// Odd, so that the median is one of them.
constexpr int kPairs = 21;
// Enough to take both orders.
constexpr int kPairsOnModel = 2;
constexpr int kWrongUsage = 2;
// What test drivers take for a skip.
constexpr int kNoGpu = 77;

// Whatever is timed comes right after the same untimed, so that neither a switch between the
// processes' contexts nor an idle GPU counts. The two messages differ, so a lost one shows.
constexpr std::uint8_t kUntimed = 0;
constexpr std::uint8_t kTimed = 1;
constexpr std::uint8_t kNoMore = 2;

struct Way {
  const char* name;
  bool ipc;
  const char* counter;
  const char* baseline;
  double target;
};

constexpr std::array<Way, 2> kWays{{
    {"IPC", true, "gpu_ipc_bytes", "device-to-device copy", 0.9},
    {"Staging", false, "gpu_staged_bytes", "slower pinned copy", 0.8},
}};

using Port = std::atomic<std::uint16_t>;

Engine engine_for(const Way& way) {
  return Engine(Config{{"TRANSPORT", "shm"}, {"GPU_IPC", way.ipc ? "on" : "off"}});
}

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void send_on_request(const Gpu& gpu, const Way& way, Port& port) {
  std::array<Gpu::Memory, 2> messages;
  std::vector<std::byte> pattern(kSize);
  for (const std::uint8_t which : {kUntimed, kTimed}) {
    messages[which] = gpu.allocate(perf::GpuMemory::kDevice, kSize);
    perf::fill_pattern(pattern, which, perf::Side::kServer);
    gpu.copy(messages[which].get(), pattern.data(), kSize);
  }
  const Engine engine = engine_for(way);
  const Listener listener = engine.listen("127.0.0.1:0");
  port = listener.port();
  const Endpoint peer = listener.accept().wait();
  while (true) {
    std::uint8_t which = 0;
    peer.recv(kTalkTag, std::span(&which, 1)).wait();
    if (which == kNoMore) {
      break;
    }
    const Clock::time_point start = Clock::now();
    peer.send(kDataTag, {messages.at(which).get(), kSize}).wait();
    peer.send(kTalkTag, std::span(&start, 1)).wait();
  }
  const std::string why = peer.path({messages[kTimed].get(), kSize}).why;
  peer.send(kTalkTag, why).wait();
  (void)peer.close().try_wait();
}

/// The side that measures.
class Receiver {
 public:
  Receiver(const Gpu& gpu, const Way& way, std::uint16_t port)
      : gpu_(gpu),
        way_(way),
        engine_(engine_for(way)),
        peer_(engine_.connect(fmt::format("127.0.0.1:{}", port)).wait()) {}

  /// Prints the figures, or returns why another way carried the messages.
  [[nodiscard]] std::string compare(int pairs) const {
    std::vector<double> ours;
    std::vector<double> drivers;
    std::vector<double> ratios;
    for (int pair = 0; pair < pairs; ++pair) {
      if (pair % 2 == 0) {
        ours.push_back(time_adverb());
        drivers.push_back(time_driver());
      } else {
        drivers.push_back(time_driver());
        ours.push_back(time_adverb());
      }
      ratios.push_back(drivers.back() / ours.back());
    }
    if (std::string why = part(static_cast<std::uint64_t>(pairs) * 2 * kSize); !why.empty()) {
      return why;
    }
    const double ratio = median(ratios);
    const char* verdict = ratio >= way_.target ? "met" : "missed";
    fmt::print("{}: {:.2f} GB/s; {}: {:.2f} GB/s\n", way_.name, kSize / median(ours) / 1e9,
               way_.baseline, kSize / median(drivers) / 1e9);
    fmt::print("  ratio {:.3f} ({:.3f} to {:.3f}), target {}: {}\n", ratio,
               std::ranges::min(ratios), std::ranges::max(ratios), way_.target,
               gpu_.is_model() ? "not judged" : verdict);
    std::fflush(stdout);
    return "";
  }

 private:
  [[nodiscard]] double time_adverb() const {
    double seconds = 0;
    for (const std::uint8_t which : {kUntimed, kTimed}) {
      Request arrival = peer_.recv(kDataTag, {target_.get(), kSize});
      peer_.send(kTalkTag, std::span(&which, 1)).wait();
      arrival.wait();
      const Clock::time_point end = Clock::now();
      Clock::time_point start;
      peer_.recv(kTalkTag, std::span(&start, 1)).wait();
      seconds = seconds_between(start, end);
    }
    gpu_.copy(pinned_.get(), target_.get(), kSize);
    if (const auto wrong =
            perf::find_mismatch({pinned_.get(), kSize}, kTimed, perf::Side::kServer)) {
      throw std::runtime_error(fmt::format("{}: {}", way_.name, *wrong));
    }
    return seconds;
  }

  [[nodiscard]] double time_driver() const {
    return way_.ipc ? time_copy(target_, other_)
                    : std::max(time_copy(pinned_, other_), time_copy(target_, pinned_));
  }

  [[nodiscard]] double time_copy(const Gpu::Memory& to, const Gpu::Memory& from) const {
    gpu_.copy(to.get(), from.get(), kSize);
    const Clock::time_point start = Clock::now();
    gpu_.copy(to.get(), from.get(), kSize);
    return seconds_between(start, Clock::now());
  }

  // A fallback must not be timed under the name of the way that failed.
  [[nodiscard]] std::string part(std::uint64_t bytes) const {
    const std::uint64_t counted = peer_.counters().at(way_.counter);
    const std::string own_why = peer_.path().why;
    peer_.send(kTalkTag, std::span(&kNoMore, 1)).wait();
    std::string why(4096, '\0');
    why.resize(peer_.recv(kTalkTag, why).wait().size);
    (void)peer_.close().try_wait();
    return counted >= bytes ? ""
                            : fmt::format("{} carried only {} of {} bytes.\n{}{}", way_.name,
                                          counted, bytes, why, own_why);
  }

  const Gpu& gpu_;
  const Way& way_;
  Gpu::Memory target_ = gpu_.allocate(perf::GpuMemory::kDevice, kSize);
  Gpu::Memory other_ = gpu_.allocate(perf::GpuMemory::kDevice, kSize);
  Gpu::Memory pinned_ = gpu_.allocate_pinned(kSize);
  Engine engine_;
  Endpoint peer_;
};

void introduce(const Gpu& gpu, int pairs) {
  fmt::print("64 MiB between two processes on {}: medians of {} pairs, every byte checked.\n",
             gpu.name(), pairs);
  if (gpu.is_model()) {
    fmt::print("This driver is a model, so the times mean nothing.\n");
  }
  std::fflush(stdout);
}

// With `pairs` 0, as many as suit the driver.
int compare_ways(int pairs) {
  auto& ports = shared<std::array<Port, kWays.size()>>();
  return on_two_sides([&](int side) {
    const std::unique_ptr<Gpu> gpu = perf::open_gpu(0);
    if (pairs == 0) {
      pairs = gpu->is_model() ? kPairsOnModel : kPairs;
    }
    if (side == kClient) {
      introduce(*gpu, pairs);
    }
    std::string fallbacks;
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      if (side == kServer) {
        send_on_request(*gpu, kWays[way], ports[way]);
        continue;
      }
      while (ports[way] == 0) {
        std::this_thread::sleep_for(1ms);
      }
      fallbacks += Receiver(*gpu, kWays[way], ports[way]).compare(pairs);
    }
    if (!fallbacks.empty()) {
      throw std::runtime_error(fallbacks);
    }
  });
}

int run(std::span<char*> arguments) {
  if (arguments.empty()) {
    return compare_ways(0);
  }
  const std::string_view word = arguments.size() == 1 ? arguments.front() : "";
  if (word == "--list") {
    for (const std::string& line : perf::list_gpus()) {
      fmt::print("{}\n", line);
    }
    return 0;
  }
  int pairs = 0;
  if (std::from_chars(word.begin(), word.end(), pairs).ptr != word.end() || pairs < 1) {
    fmt::print(stderr, "usage: bench_gpu_copy [PAIRS | --list]\n");
    return kWrongUsage;
  }
  return compare_ways(pairs);
}

}  // namespace
}  // namespace adverb::bench

int main(int argc, char** argv) {
  try {
    return adverb::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "bench_gpu_copy: {}\n", error.what());
    const bool absent = dynamic_cast<const adverb::perf::NoGpu*>(&error) != nullptr;
    return absent ? adverb::bench::kNoGpu : 1;
  }
}
