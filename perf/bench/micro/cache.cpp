#include <benchmark/benchmark.h>
#include <unistd.h>

#include <utility>

#include "memory/registration_cache.hpp"
#include "os/mapping.hpp"

namespace adverb::memory {
namespace {

// Registering costs nothing here, so the times are the cache's own.
struct FreeDomain final : Domain {
  std::unique_ptr<Registration> add(const void* /*data*/, std::size_t /*size*/,
                                    unsigned /*access*/) override {
    return std::make_unique<Registration>();
  }
  [[nodiscard]] std::uint32_t id() const noexcept override { return 1; }
  [[nodiscard]] bool has_atomics() const noexcept override { return false; }
};

// Uses `buffers` pages in turn, with room for `entries`. Without userfaultfd nothing is kept, and
// the row's label says so.
void cycle(benchmark::State& state, std::size_t buffers, std::size_t entries) {
  const std::size_t page = getpagesize();
  const os::Mapping memory(buffers * page);
  FreeDomain domain;
  bool on = true;
  RegistrationCache cache({.bytes = entries * page, .on_off = [&](const std::string& reason) {
                             on = false;
                             state.SetLabel("off: " + reason);
                           }});
  std::uint64_t registrations = 0;
  std::size_t next = 0;
  const auto use = [&] {
    benchmark::DoNotOptimize(
        cache.pin(domain, memory.data() + next * page, page, kRemoteRead, registrations));
    next = next + 1 == buffers ? 0 : next + 1;
  };
  for (std::size_t count = 0; count < buffers; ++count) {
    use();
  }
  registrations = 0;
  for ([[maybe_unused]] auto turn : state) {
    use();
  }
  state.SetItemsProcessed(state.iterations());
  if (std::cmp_not_equal(registrations, on && buffers <= entries ? 0 : state.iterations())) {
    state.SkipWithError("hits and misses were mixed");
  }
}

void cache_hit(benchmark::State& state) { cycle(state, state.range(0), state.range(0)); }

// Each use evicts the buffer whose turn is next.
void cache_miss(benchmark::State& state) { cycle(state, state.range(0) + 1, state.range(0)); }

void cache_off(benchmark::State& state) { cycle(state, 1, 0); }

BENCHMARK(cache_hit)->ArgName("entries")->Arg(1)->Arg(32)->Arg(1024);
BENCHMARK(cache_miss)->ArgName("entries")->Arg(1)->Arg(32)->Arg(1024);
BENCHMARK(cache_off);

}  // namespace
}  // namespace adverb::memory
