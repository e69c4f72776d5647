#include "perf/statistics.hpp"

#include <cmath>

namespace adverb::perf {

double Samples::percentile(std::uint64_t per_mille) const {
  const std::uint64_t rank = (count_ * per_mille + 999) / 1000;
  std::size_t bucket = 0;
  for (std::uint64_t seen = buckets_[0]; seen < rank;) {
    seen += buckets_[++bucket];
  }
  const std::uint64_t shift = std::max<std::uint64_t>(bucket / kPerOctave, 1) - 1;
  const std::uint64_t middle = ((bucket - shift * kPerOctave) << shift) + ((1ULL << shift) / 2);
  return static_cast<double>(std::clamp(middle, min_, max_));
}

Latency Samples::summary(double unit) const {
  if (count_ == 0) {
    return {};
  }
  const double mean = static_cast<double>(sum_) / static_cast<double>(count_);
  const double variance = std::max(0.0, squares_ / static_cast<double>(count_) - mean * mean);
  return {.min = static_cast<double>(min_) / unit,
          .max = static_cast<double>(max_) / unit,
          .mean = mean / unit,
          .stdev = std::sqrt(variance) / unit,
          .p50 = percentile(500) / unit,
          .p99 = percentile(990) / unit,
          .p999 = percentile(999) / unit};
}

double peak_rate(std::span<const Stamp> stamps, std::uint64_t least) {
  double best = 0;
  for (std::size_t first = 0; first < stamps.size(); ++first) {
    const Stamp& from = stamps[first];
    for (const Stamp& to : stamps.subspan(first + 1)) {
      if (to.ended >= from.posted + least && to.seconds > from.seconds) {
        best = std::max(best,
                        static_cast<double>(to.ended - from.posted) / (to.seconds - from.seconds));
      }
    }
  }
  return best;
}

}  // namespace adverb::perf
