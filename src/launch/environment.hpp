#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/job_ids.hpp"
#include "launch/nesting.hpp"
#include "launch/variables.hpp"

namespace adverb::launch {

inline constexpr std::uint32_t kMostRanks = 1U << 20;

/// What the environment says about this process's job.
struct Plan {
  Launcher launcher = Launcher::kNone;
  std::uint32_t rank = 0;
  std::uint32_t size = 1;        ///< 0 if only PMIx knows.
  std::string objection_to_one;  ///< The error, if PMIx should then give a size of 1.

  bool hosts_meeting = false;  ///< True for exactly one rank, nearly always rank 0.
  JobIds ids;
  std::vector<std::string> hosts;  ///< Names for the meeting's host, or for the store's.
  std::uint16_t port = 0;          ///< MASTER_PORT, or 0 if the ports follow from `port_seed`.
  std::uint64_t port_seed = 0;
  bool store = false;     ///< The port is that of torchrun's store.
  bool one_host = false;  ///< The launcher says that all ranks are on this host.
  std::string job_key;    ///< A random key that the launcher has given only to these ranks.

  int descriptor = -1;   ///< PMI's.
  bool by_srun = false;  ///< The PMIx server is Slurm's, so the job step is the same job.
};

/// See find_innermost for `ancestors`. Throws an os::Error (ADV_ERR_BAD_SETTING) for a bad value,
/// for launchers that contradict each other, or if there are processes and no way to meet them.
[[nodiscard]] Plan detect(const Variables& variables, std::span<const Variables> ancestors);
/// How the ranks of a PMIx launcher can meet without libpmix, if they can.
[[nodiscard]] std::optional<Plan> detect_without_pmix(const Variables& variables);

/// "n01" for "n[01-04,07],m2". Empty if `list` is malformed.
[[nodiscard]] std::string first_host(std::string_view list);

}  // namespace adverb::launch
