#pragma once

#include <valgrind/callgrind.h>

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <thread>

namespace adverb::bench {

/// Passes `count` messages through `pair`. Under `callgrind --collect-atstart=no`, only this
/// thread's instructions in `post`, `finish` and this loop are counted.
template <class Pair>
void count_instructions(Pair& pair, std::uint64_t count) {
  constexpr std::uint64_t kWarmUp = 200;
  // Long enough for a message to arrive in the lab, so that no empty poll is counted.
  constexpr std::chrono::milliseconds kPause(5);

  std::uint64_t received = 0;
  for (std::uint64_t sent = 1; sent <= kWarmUp; ++sent) {
    pair.post(sent, received);
    std::this_thread::sleep_for(kPause);
    pair.finish();
  }
  for (std::uint64_t sent = 1; sent <= count; ++sent) {
    CALLGRIND_TOGGLE_COLLECT;
    pair.post(sent, received);
    CALLGRIND_TOGGLE_COLLECT;
    std::this_thread::sleep_for(kPause);
    CALLGRIND_TOGGLE_COLLECT;
    pair.finish();
    CALLGRIND_TOGGLE_COLLECT;
    if (received != sent) {
      throw std::runtime_error("a message arrived with the wrong value");
    }
  }
}

}  // namespace adverb::bench
