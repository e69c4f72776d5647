#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace adverb::perf {

/// In microseconds.
struct Latency {
  double min = 0;
  double max = 0;
  double mean = 0;
  double stdev = 0;
  double p50 = 0;
  double p99 = 0;
  double p999 = 0;
};

/// Summarises any number of times in fixed memory, so that a timed loop never allocates.
/// Percentiles are by nearest rank, exact up to 2,048 ticks and within 0.05% above.
class Samples {
 public:
  Samples() : buckets_(bucket_of(std::numeric_limits<std::uint64_t>::max()) + 1) {}

  void add(std::uint64_t value) {
    ++buckets_[bucket_of(value)];
    ++count_;
    min_ = std::min(min_, value);
    max_ = std::max(max_, value);
    sum_ += value;
    squares_ += static_cast<double>(value) * static_cast<double>(value);
  }

  /// Each sample is divided by `unit`, the ticks in a microsecond. All zero without samples.
  [[nodiscard]] Latency summary(double unit) const;

 private:
  // The leading bits of a time that pick its bucket.
  static constexpr int kPrecision = 11;
  static constexpr std::uint64_t kPerOctave = 1U << (kPrecision - 1);

  static std::size_t bucket_of(std::uint64_t value) {
    const auto shift = std::bit_width(value >> kPrecision);
    return shift * kPerOctave + (value >> shift);
  }
  [[nodiscard]] double percentile(std::uint64_t per_mille) const;

  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  std::uint64_t min_ = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t max_ = 0;
  std::uint64_t sum_ = 0;
  double squares_ = 0;
};

/// How far a run had got at one moment.
struct Stamp {
  double seconds = 0;
  std::uint64_t posted = 0;
  std::uint64_t ended = 0;
};

/// The highest rate of operations that were both posted and ended between two of the `stamps`,
/// which are in order. Stretches with fewer than `least` do not count.
[[nodiscard]] double peak_rate(std::span<const Stamp> stamps, std::uint64_t least);

}  // namespace adverb::perf
