#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace adverb::launch {

enum class Launcher : std::uint8_t { kNone, kTorchrun, kPmix, kPmi, kSlurm };

/// As in adv_group_info.
[[nodiscard]] const char* name_of(Launcher launcher) noexcept;

inline constexpr std::uint32_t kMostRanks = 1U << 20;

/// What the environment says about this process's job.
struct Plan {
  Launcher launcher = Launcher::kNone;
  std::uint32_t rank = 0;
  std::uint32_t size = 1;  ///< 0 if only PMIx knows.

  std::string token;                 ///< Tells this job from others.
  std::string host;                  ///< Rank 0's, or the store's.
  std::vector<std::uint16_t> ports;  ///< Rank 0 takes the first that is free.
  bool store = false;                ///< The port is that of torchrun's store.

  int descriptor = -1;   ///< PMI's.
  bool by_srun = false;  ///< The PMIx server is Slurm's, so the job step is the same job.
};

/// `environment` is a list like `environ`. Throws an os::Error (ADV_ERR_BAD_SETTING) for a bad
/// value, or if there are several processes and no way to meet them.
[[nodiscard]] Plan detect(const char* const* environment);
/// The same without torchrun, PMIx and PMI.
[[nodiscard]] Plan detect_job_step(const char* const* environment);

/// "n01" for "n[01-04,07],m2". Empty if `list` is malformed.
[[nodiscard]] std::string first_host(std::string_view list);

}  // namespace adverb::launch
