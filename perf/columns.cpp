#include "perf/columns.hpp"

namespace adverb::perf {
namespace {

// Below this many Gb/s, perftest prints six decimals.
constexpr double kSlowGigabits = 0.1;

}  // namespace

std::vector<Column> columns_of(const Options& options, const Row& row) {
  const Latency& us = row.latency;
  if (options.test.latency && options.duration) {
    return {{"t_avg[usec]", "t_avg", us.mean, 16},
            {"tps average", "tps_average", row.messages_per_s(), 16}};
  }
  if (options.test.latency) {
    return {{"t_min", "t_min", us.min, 6},           {"t_max", "t_max", us.max, 8},
            {"t_typical", "t_typical", us.p50, 9},   {"t_avg", "t_avg", us.mean, 7},
            {"t_stdev", "t_stdev", us.stdev, 7},     {"99%", "percentile_99", us.p99, 7},
            {"99.9%", "percentile_99.9", us.p999, 7}};
  }
  const bool gigabits = options.gigabits;
  const double peak = row.bandwidth(options.peak ? row.peak_per_s : 0, gigabits);
  const double average = row.bandwidth(row.messages_per_s(), gigabits);
  const int decimals = gigabits && average < kSlowGigabits ? 6 : 2;
  return {{gigabits ? "BW peak[Gb/sec]" : "BW peak[MiB/sec]", "BW_peak", peak, 18, decimals},
          {gigabits ? "BW average[Gb/sec]" : "BW average[MiB/sec]", "BW_average", average, 21,
           decimals},
          {"MsgRate[Mpps]", "MsgRate", row.messages_per_s() / 1e6, 16, 6}};
}

Column chosen_column(const Options& options, const Row& row) {
  if (options.output == Output::kLatency) {
    return {"", "avg_lat", row.latency.mean, 0};
  }
  if (options.output == Output::kMessageRate) {
    return {"", "msgRate_avg", row.messages_per_s() / 1e6, 0};
  }
  return {"", "bw_avg", row.bandwidth(row.messages_per_s(), options.gigabits), 0};
}

}  // namespace adverb::perf
