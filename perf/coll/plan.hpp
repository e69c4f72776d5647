// The command line of `adverb coll`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "perf/coll/operation.hpp"
#include "perf/options.hpp"

namespace adverb::perf::coll {

struct Plan {
  /// The count for each row. Throws UsageError if the plan does not fit so many ranks.
  [[nodiscard]] std::vector<std::uint64_t> counts(std::uint64_t ranks) const;
  [[nodiscard]] std::uint64_t iterations_for(std::uint64_t size) const;

  Work work;
  std::vector<std::uint64_t> sizes;
  std::optional<std::uint64_t> iterations;
  bool check = false;
  bool json = false;

  int local_ranks = 0;  ///< 0 under a launcher.
  std::vector<int> cpus;

  bool gpu_by_rank = false;
  Options shared;  ///< The settings and the GPU, as in the other commands that measure.
};

[[nodiscard]] CommandLine read_line(std::span<const char* const> arguments);
/// Throws UsageError.
[[nodiscard]] Plan read_plan(const CommandLine& line);
[[nodiscard]] std::string help();

}  // namespace adverb::perf::coll
