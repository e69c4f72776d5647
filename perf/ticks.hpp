#pragma once

#include <chrono>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace adverb::perf {

/// Times single operations by the cycle counter, as perftest does: the system's clock takes a fifth
/// of a round trip on shared memory to read. That clock serves where the counter's rate varies.
class Ticks {
 public:
  [[nodiscard]] std::uint64_t now() const {
#if defined(__x86_64__)
    if (invariant_) {
      return __builtin_ia32_rdtsc();
    }
#endif
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  }

  /// The rate since this was made. It waits until that is long enough for an error below 0.1%.
  [[nodiscard]] double per_microsecond() const {
    Moment end = moment();
    while (end.time - start_.time < std::chrono::milliseconds(2)) {
      end = moment();
    }
    return static_cast<double>(end.ticks - start_.ticks) /
           std::chrono::duration<double, std::micro>(end.time - start_.time).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Moment {
    Clock::time_point time;
    std::uint64_t ticks = 0;
  };

  static bool has_invariant_counter() {
#if defined(__x86_64__)
    constexpr unsigned kPowerLeaf = 0x8000'0007;
    constexpr unsigned kInvariant = 1U << 8;
    unsigned unused = 0;
    unsigned flags = 0;
    return __get_cpuid(kPowerLeaf, &unused, &unused, &unused, &flags) != 0 &&
           (flags & kInvariant) != 0;
#else
    return false;
#endif
  }

  // The closest of a few readings, since the thread may lose its core within one.
  [[nodiscard]] Moment moment() const {
    Moment best;
    auto shortest = Clock::duration::max();
    for (int tries = 0; tries < 4; ++tries) {
      const Moment one{Clock::now(), now()};
      if (const auto took = Clock::now() - one.time; took < shortest) {
        shortest = took;
        best = one;
      }
    }
    return best;
  }

  bool invariant_ = has_invariant_counter();
  Moment start_ = moment();
};

}  // namespace adverb::perf
