#include <benchmark/benchmark.h>

#include <vector>

#include "memory/block_cache.hpp"

namespace adverb::memory {
namespace {

// What the cache must beat.
struct Heap {
  static void* allocate(std::size_t size) { return ::operator new(size); }
  static void free(void* block, std::size_t /*size*/) { ::operator delete(block); }
};

// Takes a burst of blocks, then gives them all back.
template <class Pool>
void pools_burst(benchmark::State& state) {
  const std::size_t size = state.range(0);
  std::vector<void*> blocks(state.range(1));
  Pool pool;
  for ([[maybe_unused]] auto turn : state) {
    for (void*& block : blocks) {
      block = pool.allocate(size);
    }
    benchmark::DoNotOptimize(blocks.data());
    for (void* block : blocks) {
      pool.free(block, size);
    }
  }
  state.SetItemsProcessed(state.iterations() * state.range(1));
}

void bursts(benchmark::internal::Benchmark* suite) {
  suite->ArgNames({"bytes", "blocks"})->ArgsProduct({{256, 4096}, {1, 128}});
}
BENCHMARK(pools_burst<BlockCache>)->Apply(bursts);
BENCHMARK(pools_burst<Heap>)->Apply(bursts);

}  // namespace
}  // namespace adverb::memory
