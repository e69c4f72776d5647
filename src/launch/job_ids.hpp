#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "launch/variables.hpp"

namespace adverb::launch {

/// The ids that launchers and schedulers have given a process's job, by the names of their
/// variables. Two processes are of different jobs if a name that both have has different values.
using JobIds = std::map<std::string, std::string>;

/// Those of `names` that are set.
[[nodiscard]] JobIds read_ids(const Variables& variables, std::initializer_list<const char*> names);
/// The ids of ranks that meet at MASTER_ADDR and MASTER_PORT, which many jobs may have in common.
[[nodiscard]] JobIds torchrun_ids(const Variables& variables);

/// As `SLURM_JOB_ID is "7" here and "8" there`, or empty if the two may be one job.
[[nodiscard]] std::string difference(const JobIds& here, const JobIds& there);

/// One word, and its reverse.
[[nodiscard]] std::string write_ids(const JobIds& ids);
[[nodiscard]] std::optional<JobIds> parse_ids(std::string_view word);

}  // namespace adverb::launch
