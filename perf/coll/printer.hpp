#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "perf/coll/plan.hpp"

namespace adverb::perf::coll {

struct Timing {
  std::uint64_t count = 0;
  std::uint64_t iterations = 0;
  // Each rank has a mean for one call. These are their mean and the greatest, in microseconds.
  double mean = 0;
  double slowest = 0;
  std::string algorithm;
};

/// Rank 0's report: the table as it grows, or the JSON document at the end.
class Printer {
 public:
  explicit Printer(const Plan& plan) : plan_(plan) {}

  void begin(const adv_group_info& job, std::string gpu, std::vector<std::string> notes);
  void add(const Timing& timing);
  /// For each path, as "verbs mlx5_0:1", the peers that all ranks together reach by it.
  void used(std::map<std::string, std::uint64_t> paths) { paths_ = std::move(paths); }
  /// Only the first call counts. `error` is empty after a success.
  void end(const std::string& error);

 private:
  [[nodiscard]] double gigabytes_per_s(const Timing& timing) const;
  void print_document(const std::string& error) const;

  const Plan& plan_;
  adv_group_info job_{};
  std::string gpu_;
  std::vector<std::string> notes_;
  std::vector<Timing> timings_;
  std::map<std::string, std::uint64_t> paths_;
  bool ended_ = false;
};

}  // namespace adverb::perf::coll
