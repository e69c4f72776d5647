#include "tests/model/cuda/world.hpp"

#include <pthread.h>

#include <cstdarg>
#include <cstdio>

namespace adverb::model::cuda {
namespace {

// A fault in a loop must not exhaust memory; nobody reads further than this.
constexpr size_t kMaxViolations = 10000;

World* make_world() {
  pthread_atfork([] { world().mutex.lock(); }, [] { world().mutex.unlock(); },
                 [] {
                   world().forked |= !world().gpus.empty();
                   world().mutex.unlock();
                 });
  return new World;
}

// The earliest handler locks last at a fork, and this mutex comes after the library's and the
// card's.
[[gnu::constructor]] void register_early() { world(); }

}  // namespace

World& world() {
  // Never destroyed: programs call the driver while they exit, and its threads may still run.
  static World* const instance = make_world();
  return *instance;
}

std::string_view unversioned(std::string_view function) {
  return function.substr(0, function.find("_v2"));
}

CUresult admit(std::string_view function, Needs needs) {
  ++world().counters.calls;
  auto& faults = world().faults;
  for (auto fault = faults.begin(); fault != faults.end(); ++fault) {
    if (fault->function == unversioned(function) && fault->skip-- == 0) {
      const CUresult error = fault->error;
      faults.erase(fault);
      return error;
    }
  }
  if (needs == Needs::nothing) {
    return CUDA_SUCCESS;
  }
  if (world().gpus.empty() || world().forked) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  if (on_worker()) {
    return CUDA_ERROR_NOT_PERMITTED;
  }
  return needs == Needs::context ? check_context() : CUDA_SUCCESS;
}

void report(Rule rule, const char* format, ...) {
  if (world().violations.size() < kMaxViolations) {
    std::array<char, 400> text{};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.data(), text.size(), format, arguments);
    va_end(arguments);
    world().violations.push_back({rule, std::string("CUDA: ") + text.data()});
  }
}

Counters tally() {
  Counters counters = world().counters;
  for (const Gpu& gpu : world().gpus) {
    counters.context_retains += gpu.retains;
    counters.bar_bytes += gpu.bar.size() * kGpuPage;
  }
  for (const auto& [base, allocation] : world().allocations) {
    counters.imports += allocation->imported ? 1 : 0;
  }
  counters.allocations = world().allocations.size();
  counters.reservations = world().reservations.size();
  counters.handles = world().handles.size();
  counters.pools = world().pools.size() - world().gpus.size();
  counters.streams = world().streams.size();
  counters.events = world().events.size();
  counters.modules = world().modules.size();
  return counters;
}

}  // namespace adverb::model::cuda
