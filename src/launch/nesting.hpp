#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "launch/variables.hpp"

// Launchers nest, and a process inherits the variables of all of them. Its job is the innermost's.
namespace adverb::launch {

enum class Launcher : std::uint8_t { kNone, kTorchrun, kPmix, kPmi, kSlurm, kMpirun };

/// As in adv_group_info.
[[nodiscard]] const char* name_of(Launcher launcher) noexcept;

struct Innermost {
  Launcher launcher = Launcher::kNone;
  /// Why a group of one would be wrong: another launcher, which may be the innermost, has started
  /// several processes. Empty if there is none.
  std::string objection_to_one;
};

/// `ancestors` are the variables that this process's parent, its parent and so on started with.
[[nodiscard]] Innermost find_innermost(const Variables& own, std::span<const Variables> ancestors);

/// Those of torchrun's four variables that are not set, as "RANK, MASTER_PORT".
[[nodiscard]] std::string lacking_for_torchrun(const Variables& variables);
/// True under srun, but not in a batch script or the shell of salloc.
[[nodiscard]] bool in_job_step(const Variables& variables);
[[nodiscard]] bool has_slurms_pmix(const Variables& variables);

}  // namespace adverb::launch
